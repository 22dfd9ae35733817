//! Makes a [`Parcel`] of a plan, and refuses whatever is not [portable].

use std::cell::{Cell, OnceCell, RefCell};

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{DataFusionError, Result, internal_err, not_impl_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::{HigherOrderFunctionExpr, PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_distributed::DistributedCodec;
use datafusion_joins::replicated_read::ReplicatedReadExec;
use datafusion_joins_common::depth::with_spare_stack;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr_with_converter;
use datafusion_proto::physical_plan::{
    ComposedPhysicalExtensionCodec, PhysicalExtensionCodec, PhysicalPlanDecodeContext,
    PhysicalPlanNodeExt, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalPlanNode};

use super::expression::Expression;
use super::parcel::{Node, Parcel, expression_reference, extension, node_reference};
use super::scan::FileScan;
use super::window::Window;
use crate::Plan;
use crate::portable::functions::{Function, is_replaced};
use crate::portable::{self, Obstacle};
use crate::scans::as_file_scan;

pub(super) struct Writer<'a> {
    pub task: &'a TaskContext,
    codec: ComposedPhysicalExtensionCodec,
    parcel: RefCell<Parcel>,
    /// What each node of the parcel was made from.
    originals: RefCell<Vec<Plan>>,
    /// The first one met. Codecs pass on no errors but their own.
    obstacle: OnceCell<Obstacle>,
    is_in_replica: Cell<bool>,
}

impl<'a> Writer<'a> {
    pub fn new(task: &'a TaskContext) -> Self {
        Self {
            task,
            codec: DistributedCodec::new_combined_with_user(task.session_config()),
            parcel: RefCell::default(),
            originals: RefCell::default(),
            obstacle: OnceCell::new(),
            is_in_replica: Cell::new(false),
        }
    }

    pub fn finish(self) -> (Parcel, Vec<Plan>) {
        (self.parcel.into_inner(), self.originals.into_inner())
    }

    pub fn obstacle(&self) -> Option<&Obstacle> {
        self.obstacle.get()
    }

    pub fn refuse(&self, obstacle: impl Into<Obstacle>) -> DataFusionError {
        let obstacle = self.obstacle.get_or_init(|| obstacle.into());
        not_impl_datafusion_err!("{}", portable::reason(obstacle))
    }

    /// Adds `plan` to the parcel, and returns what stands for it. Unoptimized, one step of DataFusion's
    /// encoder takes more stack than `#[recursive]` keeps spare.
    pub fn plan(&self, plan: &Plan) -> Result<PhysicalPlanNode> {
        with_spare_stack(|| {
            let node = match portable::nodes::check(plan) {
                Some(Ok(())) => self.listed(plan),
                Some(Err(obstacle)) => Err(self.refuse(obstacle)),
                None => self.by_codec(plan),
            };
            // DataFusion's own message prints the whole node, which may hold a secret.
            let node = node.map_err(|_| self.refuse(format!("its {}", plan.name())))?;
            self.originals.borrow_mut().push(plan.clone());
            let nodes = &mut self.parcel.borrow_mut().nodes;
            nodes.push(node);
            Ok(node_reference(nodes.len() - 1))
        })
    }

    fn listed(&self, plan: &Plan) -> Result<Node> {
        let mut node = Node {
            window: Window::of(plan, self)?,
            ..Node::default()
        };
        if node.window.is_some() {
            return Ok(node);
        }
        if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            for call in aggregate.aggr_expr() {
                self.function(Function::Aggregate(call.fun()))?;
            }
        }
        if plan.is::<ProjectionExec>() {
            node.schema = Some(plan.schema().as_ref().try_into()?);
        }
        node.scan = as_file_scan(plan).map(|scan| FileScan::new(scan, self.is_in_replica.get()));
        node.stock = PhysicalPlanNode::try_from_physical_plan_with_converter(
            plan.clone(),
            &self.codec,
            self,
        )?;
        Ok(node)
    }

    fn by_codec(&self, plan: &Plan) -> Result<Node> {
        let mut bytes = Vec::new();
        let was_in_replica = self.is_in_replica.get();
        self.is_in_replica
            .set(was_in_replica || plan.is::<ReplicatedReadExec>());
        self.codec.try_encode(plan.clone(), &mut bytes, self)?;
        self.is_in_replica.set(was_in_replica);
        let inputs = plan.children().into_iter().map(|input| self.plan(input));
        Ok(Node {
            stock: extension(bytes, inputs.collect::<Result<_>>()?),
            ..Node::default()
        })
    }

    /// Adds `part` to the parcel, and returns what stands for it.
    pub fn expression(&self, part: &PhysicalExprRef) -> Result<PhysicalExprNode> {
        with_spare_stack(|| {
            portable::expressions::check(part).map_err(|obstacle| self.refuse(obstacle))?;
            if let Some(call) = part.downcast_ref::<ScalarFunctionExpr>() {
                self.function(Function::Scalar(call.fun()))?;
            } else if let Some(call) = part.downcast_ref::<HigherOrderFunctionExpr>() {
                self.function(Function::HigherOrder(call.fun()))?;
            }
            let stock = serialize_physical_expr_with_converter(part, &self.codec, self)?;
            let expression = Expression::new(part, stock)?;
            let expressions = &mut self.parcel.borrow_mut().expressions;
            expressions.push(expression);
            Ok(expression_reference(expressions.len() - 1))
        })
    }

    /// Notes that `function` is called, and returns its name.
    pub fn function(&self, function: Function) -> Result<String> {
        let verdict = function.check(self.task);
        verdict.map_err(|obstacle| self.refuse(obstacle))?;
        let name = function.name();
        let replaced = &mut self.parcel.borrow_mut().replaced;
        replaced.insert(name.into(), is_replaced(self.task, name));
        Ok(name.into())
    }
}

impl PhysicalProtoConverterExtension for Writer<'_> {
    fn execution_plan_to_proto(
        &self,
        plan: &Plan,
        _: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalPlanNode> {
        self.plan(plan)
    }

    fn physical_expr_to_proto(
        &self,
        part: &PhysicalExprRef,
        _: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalExprNode> {
        self.expression(part)
    }

    fn proto_to_execution_plan(
        &self,
        _: &PhysicalPlanNode,
        _: &PhysicalPlanDecodeContext,
    ) -> Result<Plan> {
        internal_err!("a writer does not decode")
    }

    fn proto_to_physical_expr(
        &self,
        _: &PhysicalExprNode,
        _: &Schema,
        _: &PhysicalPlanDecodeContext,
    ) -> Result<PhysicalExprRef> {
        internal_err!("a writer does not decode")
    }
}
