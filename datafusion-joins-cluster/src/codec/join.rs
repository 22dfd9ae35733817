//! The segmented join on the wire.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::{Result, internal_err, not_impl_datafusion_err};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion_joins::segmented_join::{
    BucketPairing, Guarantees, JoinMode, SegmentedHashJoinExec,
};
use datafusion_proto::protobuf::PhysicalPlanNode;
use prost::Message;

use super::buckets::Pairing;
use super::{Decoder, Encoder};
use crate::Plan;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Join {
    #[prost(message, required, tag = "1")]
    definition: PhysicalPlanNode,
    #[prost(bool, tag = "2")]
    is_shared: bool,
    #[prost(bool, tag = "3")]
    keeps_order: bool,
    #[prost(bool, tag = "4")]
    keeps_partition: bool,
    #[prost(message, optional, tag = "5")]
    pairing: Option<Pairing>,
}

impl Join {
    pub fn new(join: &SegmentedHashJoinExec, encoder: &Encoder) -> Result<Self> {
        let pairing = |pairing: &Arc<dyn BucketPairing>| {
            let ours = (pairing.as_ref() as &dyn Any).downcast_ref();
            ours.map(Pairing::new)
                .ok_or_else(|| not_impl_datafusion_err!("no codec knows the pairing {pairing}"))
        };
        let guarantees = join.output_guarantees();
        Ok(Self {
            definition: encoder.without_inputs(Arc::new(join.definition().builder().build()?))?,
            is_shared: join.mode() == JoinMode::Shared,
            keeps_order: guarantees.order,
            keeps_partition: guarantees.partitioning,
            pairing: join.pairing().map(pairing).transpose()?,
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
        let join = match self.pairing {
            Some(pairing) => SegmentedHashJoinExec::bucketed(
                &definition,
                Arc::new(pairing.into_pairing(decoder)?),
            )?,
            None if self.is_shared => SegmentedHashJoinExec::shared(&definition)?,
            None => SegmentedHashJoinExec::partitioned(&definition)?,
        };
        join.with_output_guarantees(Guarantees {
            order: self.keeps_order,
            partitioning: self.keeps_partition,
        })
    }
}
