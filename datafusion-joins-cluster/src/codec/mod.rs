//! Encodes plans for the way to a worker. Both ends are of one version.
//!
//! A task's plan travels as a [`parcel`], which [`writer`] makes and [`reader`] opens. They leave our
//! own nodes to [`JoinsCodec`].

mod buckets;
mod expression;
mod join;
mod overlay;
mod parcel;
mod reader;
mod rehearsal;
mod replica;
mod scan;
mod window;
mod writer;

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, internal_datafusion_err, internal_err, not_impl_err};
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion_distributed::{DistributedCodec, DistributedExt};
use datafusion_joins::bucket_join::BucketExchangeExec;
use datafusion_joins_common::node::NodeRegistry;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalPlanNode};
use prost::{Message, Oneof};

use crate::Plan;
use crate::buckets::BucketReceiveExec;
pub(crate) use parcel::ParcelExec;
pub(crate) use rehearsal::rehearse;
pub(crate) use window::WindowFilters;

#[derive(Clone, PartialEq, Message)]
struct Envelope {
    #[prost(oneof = "Node", tags = "1, 2, 3, 4, 5, 6, 7, 15")]
    node: Option<Node>,
}

#[derive(Clone, PartialEq, Oneof)]
enum Node {
    #[prost(message, tag = "1")]
    Join(join::Join),
    #[prost(message, tag = "2")]
    Replica(replica::Replica),
    #[prost(message, tag = "3")]
    Scan(buckets::Scan),
    #[prost(message, tag = "4")]
    Aggregate(buckets::Aggregate),
    #[prost(message, tag = "5")]
    Exchange(buckets::Routing),
    #[prost(message, tag = "6")]
    Sender(buckets::Sender),
    #[prost(message, tag = "7")]
    Receiver(buckets::Routing),
    #[prost(bytes, tag = "15")]
    Parcel(Vec<u8>),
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
        let encoder = &Encoder { converter };
        let node = if let Some(join) = node.downcast_ref() {
            Node::Join(join::Join::new(join, encoder)?)
        } else if let Some(read) = node.downcast_ref() {
            Node::Replica(replica::Replica::new(read, encoder)?)
        } else if let Some(scan) = node.downcast_ref() {
            Node::Scan(buckets::Scan::new(scan, encoder)?)
        } else if let Some(aggregate) = node.downcast_ref() {
            Node::Aggregate(buckets::Aggregate::new(aggregate, encoder)?)
        } else if let Some(exchange) = node.downcast_ref::<BucketExchangeExec>() {
            Node::Exchange(buckets::Routing::new(
                exchange.route(),
                exchange.placement(),
                encoder,
            )?)
        } else if let Some(send) = node.downcast_ref() {
            Node::Sender(buckets::Sender::new(send, encoder)?)
        } else if let Some(BucketReceiveExec { routing, .. }) = node.downcast_ref() {
            Node::Receiver(buckets::Routing::new(
                &routing.route,
                &routing.placement,
                encoder,
            )?)
        } else if let Some(parcel) = node.downcast_ref::<ParcelExec>() {
            Node::Parcel(parcel.bytes.clone())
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
        let decoder = &Decoder {
            task,
            context: PhysicalPlanDecodeContext::new(task, &codec),
            converter,
        };
        Ok(match (envelope.node, inputs) {
            (Some(Node::Join(join)), [_, _]) => Arc::new(join.into_node(inputs, decoder)?),
            (Some(Node::Replica(read)), []) => Arc::new(read.into_node(decoder)?),
            (Some(Node::Scan(scan)), []) => Arc::new(scan.into_node(decoder)?),
            (Some(Node::Aggregate(aggregate)), [input]) => {
                Arc::new(aggregate.into_node(input, decoder)?)
            }
            (Some(Node::Exchange(routing)), [input]) => {
                let routing = routing.into_routing(&input.schema(), decoder)?;
                Arc::new(BucketExchangeExec::try_new(
                    input.clone(),
                    routing.route,
                    routing.placement,
                )?)
            }
            (Some(Node::Sender(send)), [input]) => Arc::new(send.into_node(input, decoder)?),
            (Some(Node::Receiver(routing)), [input]) => {
                let routing = routing.into_routing(&input.schema(), decoder)?;
                Arc::new(BucketReceiveExec::try_new(
                    input.clone(),
                    Arc::new(routing),
                )?)
            }
            (Some(Node::Parcel(bytes)), []) => reader::open(&bytes, task)?,
            _ => return internal_err!("a plan node arrived damaged"),
        })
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

    /// The stock `node` that one of ours is defined by. The real inputs travel beside our node.
    fn without_inputs(&self, node: Plan) -> Result<PhysicalPlanNode> {
        let empty = |input: &Plan| Arc::new(EmptyExec::new(input.schema())) as Plan;
        let inputs = node.children().into_iter().map(empty).collect();
        self.plan(&replace_children_if_necessary(node, inputs)?)
    }

    fn expression(&self, expression: &PhysicalExprRef) -> Result<PhysicalExprNode> {
        self.converter
            .physical_expr_to_proto(expression, &JoinsCodec)
    }
}

struct Decoder<'a> {
    task: &'a TaskContext,
    context: PhysicalPlanDecodeContext<'a>,
    converter: &'a dyn PhysicalProtoConverterExtension,
}

impl Decoder<'_> {
    fn nodes(&self) -> NodeRegistry {
        NodeRegistry::of(self.task.session_config().options()).clone()
    }

    fn plan(&self, plan: &PhysicalPlanNode) -> Result<Plan> {
        self.converter.proto_to_execution_plan(plan, &self.context)
    }

    fn expression(&self, expression: &PhysicalExprNode, input: &Schema) -> Result<PhysicalExprRef> {
        self.converter
            .proto_to_physical_expr(expression, input, &self.context)
    }
}
