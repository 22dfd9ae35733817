//! Encodes our plan nodes for the way to a worker. Both ends are of one version.

mod join;

use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err, internal_err, not_impl_err};
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion_distributed::{DistributedCodec, DistributedExt};
use datafusion_joins::segmented_join::SegmentedHashJoinExec;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::PhysicalPlanNode;
use prost::{Message, Oneof};

use crate::Plan;

#[derive(Clone, PartialEq, Message)]
struct Envelope {
    #[prost(oneof = "Node", tags = "1")]
    node: Option<Node>,
}

#[derive(Clone, PartialEq, Oneof)]
enum Node {
    #[prost(message, tag = "1")]
    Join(join::Join),
}

#[derive(Debug)]
pub(crate) struct JoinsCodec;

impl JoinsCodec {
    /// Codecs are found by their position, so an application's must come after this one at both ends.
    pub fn install_on(builder: SessionStateBuilder) -> SessionStateBuilder {
        builder.with_distributed_user_codec(Self)
    }
}

impl PhysicalExtensionCodec for JoinsCodec {
    fn try_encode(
        &self,
        node: Plan,
        buf: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let encoder = Encoder { converter };
        let node = if let Some(join) = node.downcast_ref::<SegmentedHashJoinExec>() {
            Node::Join(join::Join::new(join, &encoder)?)
        } else {
            return not_impl_err!("no codec knows {}", node.name());
        };
        buf.extend(Envelope { node: Some(node) }.encode_to_vec());
        Ok(())
    }

    fn try_decode(
        &self,
        buf: &[u8],
        inputs: &[Plan],
        task: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let envelope =
            Envelope::decode(buf).map_err(|error| internal_datafusion_err!("{error}"))?;
        let codec = DistributedCodec::new_combined_with_user(task.session_config());
        let decoder = Decoder {
            context: PhysicalPlanDecodeContext::new(task, &codec),
            converter,
        };
        match envelope.node {
            Some(Node::Join(join)) => Ok(Arc::new(join.into_node(inputs, &decoder)?)),
            None => internal_err!("a plan node arrived empty"),
        }
    }
}

/// Encodes the stock parts of a node. Only the converter that the caller passed in keeps a join and
/// a scan on the same dynamic filter.
struct Encoder<'a> {
    converter: &'a dyn PhysicalProtoConverterExtension,
}

impl Encoder<'_> {
    fn plan(&self, plan: &Plan) -> Result<PhysicalPlanNode> {
        self.converter.execution_plan_to_proto(plan, &JoinsCodec)
    }
}

struct Decoder<'a> {
    context: PhysicalPlanDecodeContext<'a>,
    converter: &'a dyn PhysicalProtoConverterExtension,
}

impl Decoder<'_> {
    fn plan(&self, plan: &PhysicalPlanNode) -> Result<Plan> {
        self.converter.proto_to_execution_plan(plan, &self.context)
    }
}
