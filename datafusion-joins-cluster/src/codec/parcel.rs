//! A task's plan on the wire: a list of nodes and a list of expressions, which refer to each other by
//! position. Nested messages could not be decoded past 100 levels.
//!
//! The engine encodes whatever plan it is given in DataFusion's way. So it is given a [`ParcelExec`],
//! a leaf that only our codec can encode, and that is decoded as the plan within it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_proto::protobuf::physical_expr_node::ExprType;
use datafusion_proto::protobuf::physical_plan_node::PhysicalPlanType;
use datafusion_proto::protobuf::{
    PhysicalExprNode, PhysicalExtensionExprNode, PhysicalExtensionNode, PhysicalPlanNode, Schema,
};
use prost::Message;

use super::expression::Expression;
use super::scan::FileScan;
use super::window::Window;
use super::writer::Writer;
use crate::Plan;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Parcel {
    /// Each comes after those that it refers to, so the root is last.
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = "2")]
    pub expressions: Vec<Expression>,
    /// For each function that is called, whether the coordinator has replaced DataFusion's.
    #[prost(btree_map = "string, bool", tag = "3")]
    pub replaced: BTreeMap<String, bool>,
    /// Whether the worker may be on another machine than the coordinator.
    #[prost(bool, tag = "4")]
    pub is_remote: bool,
}

/// A window, or else DataFusion's encoding and what that leaves out.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Node {
    #[prost(message, optional, tag = "1")]
    pub window: Option<Window>,
    #[prost(message, required, tag = "2")]
    pub stock: PhysicalPlanNode,
    #[prost(message, optional, tag = "3")]
    pub scan: Option<FileScan>,
    /// The output of a projection, for its metadata.
    #[prost(message, optional, tag = "4")]
    pub schema: Option<Schema>,
}

pub(super) fn extension(node: Vec<u8>, inputs: Vec<PhysicalPlanNode>) -> PhysicalPlanNode {
    let node = PhysicalExtensionNode { node, inputs };
    PhysicalPlanNode {
        physical_plan_type: Some(PhysicalPlanType::Extension(node)),
    }
}

/// What stands for a node within another.
pub(super) fn node_reference(position: usize) -> PhysicalPlanNode {
    extension((position as u64).encode_to_vec(), Vec::new())
}

pub(super) fn expression_reference(position: usize) -> PhysicalExprNode {
    PhysicalExprNode {
        expr_id: None,
        expr_type: Some(ExprType::Extension(PhysicalExtensionExprNode {
            expr: (position as u64).encode_to_vec(),
            inputs: Vec::new(),
        })),
    }
}

pub(super) fn node_at<'a, T>(reference: &PhysicalPlanNode, list: &'a [T]) -> Result<&'a T> {
    match &reference.physical_plan_type {
        Some(PhysicalPlanType::Extension(it)) => at(&it.node, list),
        _ => internal_err!("a codec encoded a node without the converter that it was given"),
    }
}

pub(super) fn expression_at<'a, T>(reference: &PhysicalExprNode, list: &'a [T]) -> Result<&'a T> {
    match &reference.expr_type {
        Some(ExprType::Extension(it)) => at(&it.expr, list),
        _ => internal_err!("a codec encoded an expression without the converter that it was given"),
    }
}

fn at<'a, T>(position: &[u8], list: &'a [T]) -> Result<&'a T> {
    let found = u64::decode(position)
        .ok()
        .and_then(|it| list.get(it as usize));
    found.ok_or_else(|| internal_datafusion_err!("a plan arrived damaged"))
}

/// An encoded plan.
#[derive(Debug)]
pub(crate) struct ParcelExec {
    pub(super) bytes: Vec<u8>,
    properties: Arc<PlanProperties>,
}

impl ParcelExec {
    pub fn try_new(plan: &Plan, is_remote: bool, task: &TaskContext) -> Result<Self> {
        let writer = Writer::new(task);
        writer.plan(plan)?;
        let (parcel, _) = writer.finish();
        Ok(Self {
            bytes: Parcel {
                is_remote,
                ..parcel
            }
            .encode_to_vec(),
            properties: plan.properties().clone(),
        })
    }
}

impl DisplayAs for ParcelExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ParcelExec {
    fn name(&self) -> &'static str {
        "ParcelExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("{} is only for sending", self.name())
    }
}
