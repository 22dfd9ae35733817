//! The segmented join on the wire.

use std::sync::Arc;

use datafusion::common::{Result, internal_err, not_impl_err};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion_joins::segmented_join::{JoinMode, SegmentedHashJoinExec};
use datafusion_proto::protobuf::PhysicalPlanNode;
use prost::Message;

use super::{Decoder, Encoder};
use crate::Plan;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Join {
    /// The stock join over empty inputs. The real ones travel beside this message.
    #[prost(message, required, tag = "1")]
    definition: PhysicalPlanNode,
    #[prost(bool, tag = "2")]
    is_shared: bool,
    #[prost(bool, tag = "3")]
    keeps_order: bool,
    #[prost(bool, tag = "4")]
    keeps_partition: bool,
}

impl Join {
    pub fn new(join: &SegmentedHashJoinExec, encoder: &Encoder) -> Result<Self> {
        if join.pairing().is_some() {
            return not_impl_err!("a bucket join for one machine cannot be sent to workers");
        }
        let empty = |input: &Plan| Arc::new(EmptyExec::new(input.schema())) as Plan;
        let inputs = join.children().into_iter().map(empty).collect();
        let definition = join
            .definition()
            .builder()
            .with_new_children(inputs)?
            .build()?;
        let (keeps_order, keeps_partition) = join.promises();
        Ok(Self {
            definition: encoder.plan(&(Arc::new(definition) as Plan))?,
            is_shared: join.mode() == JoinMode::Shared,
            keeps_order,
            keeps_partition,
        })
    }

    pub fn into_node(self, inputs: &[Plan], decoder: &Decoder) -> Result<SegmentedHashJoinExec> {
        let definition = decoder.plan(&self.definition)?;
        let Some(definition) = definition.downcast_ref::<HashJoinExec>() else {
            return internal_err!("a join arrived as a {}", definition.name());
        };
        let definition = definition
            .builder()
            .with_new_children(inputs.to_vec())?
            .build()?;
        let join = match self.is_shared {
            true => SegmentedHashJoinExec::shared(&definition)?,
            false => SegmentedHashJoinExec::partitioned(&definition)?,
        };
        join.promising_only(self.keeps_order, self.keeps_partition)
    }
}
