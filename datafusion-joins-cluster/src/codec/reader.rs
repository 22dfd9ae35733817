//! Makes a plan of a [`Parcel`].

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_distributed::DistributedCodec;
use datafusion_joins_common::depth::with_spare_stack;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalPlanNode};
use prost::Message;

use super::Decoder;
use super::parcel::{Node, Parcel, expression_at, node_at};
use crate::Plan;
use crate::portable::functions::check_replaced;

pub(super) fn open(bytes: &[u8], task: &TaskContext) -> Result<Plan> {
    let parcel = Parcel::decode(bytes).map_err(|error| internal_datafusion_err!("{error}"))?;
    let mut nodes = Vec::new();
    read(&parcel, task, &mut nodes)?;
    nodes
        .pop()
        .ok_or_else(|| internal_datafusion_err!("a plan arrived empty"))
}

/// Decodes the nodes of `parcel` into `nodes`. After an error, that holds those before the culprit.
pub(super) fn read(parcel: &Parcel, task: &TaskContext, nodes: &mut Vec<Plan>) -> Result<()> {
    check_replaced(task, &parcel.replaced)?;
    let codec = DistributedCodec::new_combined_with_user(task.session_config());
    let filters = RefCell::default();
    for node in &parcel.nodes {
        let reader = Reader {
            parcel,
            nodes,
            filters: &filters,
        };
        let node =
            with_spare_stack(|| reader.node(node, PhysicalPlanDecodeContext::new(task, &codec)))?;
        nodes.push(node);
    }
    Ok(())
}

struct Reader<'a> {
    parcel: &'a Parcel,
    nodes: &'a [Plan],
    /// The dynamic filters by id. A join and a scan must get the same one.
    filters: &'a RefCell<HashMap<u64, PhysicalExprRef>>,
}

impl Reader<'_> {
    fn node(&self, node: &Node, context: PhysicalPlanDecodeContext) -> Result<Plan> {
        let task = context.task_ctx();
        if let Some(window) = &node.window {
            let decoder = Decoder {
                task,
                context,
                converter: self,
            };
            return window.to_node(&decoder);
        }
        let plan = self.default_proto_to_execution_plan(&node.stock, &context)?;
        if let Some(scan) = &node.scan {
            return scan.restore(&plan, self.parcel.is_remote, task);
        }
        let Some((schema, projection)) =
            (node.schema.as_ref()).zip(plan.downcast_ref::<ProjectionExec>())
        else {
            return Ok(plan);
        };
        let schema = Schema::try_from(schema)?;
        if schema == *plan.schema() {
            return Ok(plan);
        }
        Ok(Arc::new(ProjectionExec::try_new_with_schema_metadata(
            projection.expr().to_vec(),
            projection.input().clone(),
            &schema,
        )?))
    }
}

impl PhysicalProtoConverterExtension for Reader<'_> {
    fn proto_to_execution_plan(
        &self,
        reference: &PhysicalPlanNode,
        _: &PhysicalPlanDecodeContext,
    ) -> Result<Plan> {
        node_at(reference, self.nodes).cloned()
    }

    fn proto_to_physical_expr(
        &self,
        reference: &PhysicalExprNode,
        input: &Schema,
        context: &PhysicalPlanDecodeContext,
    ) -> Result<PhysicalExprRef> {
        with_spare_stack(|| {
            let expression = expression_at(reference, &self.parcel.expressions)?;
            let part = self.default_proto_to_physical_expr(&expression.stock, input, context)?;
            let part = expression.restore(part, context.task_ctx())?;
            let Some(id) = expression.stock.expr_id else {
                return Ok(part);
            };
            match self.filters.borrow_mut().entry(id) {
                Entry::Vacant(entry) => Ok(entry.insert(part).clone()),
                Entry::Occupied(first) => {
                    let columns = part.children().into_iter().cloned().collect();
                    first.get().clone().with_new_children(columns)
                }
            }
        })
    }

    fn execution_plan_to_proto(
        &self,
        _: &Plan,
        _: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalPlanNode> {
        internal_err!("a reader does not encode")
    }

    fn physical_expr_to_proto(
        &self,
        _: &PhysicalExprRef,
        _: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalExprNode> {
        internal_err!("a reader does not encode")
    }
}
