//! Turns a panic in a task into an error. The engine would end the task's stream as if it were
//! complete, and the query would return part of its answer.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_distributed::{
    BroadcastExec, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse,
};
use futures::StreamExt;

use crate::Plan;

pub(super) fn report_as_errors(
    event: WorkerPlanRewriteEvent,
) -> Result<WorkerPlanRewriteEventResponse> {
    let root = event.plan;
    // The engine builds these two roots anew over their input.
    let plan = if root.is::<BroadcastExec>() || root.is::<RepartitionExec>() {
        let input = Arc::new(Guarded(root.children()[0].clone()));
        replace_children_if_necessary(root, vec![input])?
    } else {
        Arc::new(Guarded(root))
    };
    Ok(WorkerPlanRewriteEventResponse::new(plan))
}

/// Stands in for a node, and adds none: metrics are matched to nodes by position.
#[derive(Debug)]
struct Guarded(Plan);

impl DisplayAs for Guarded {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}

impl ExecutionPlan for Guarded {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.0.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.0.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self(replace_children_if_necessary(
            self.0.clone(),
            inputs,
        )?)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.0.metrics()
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let batches = AssertUnwindSafe(self.0.execute(partition, task)?).catch_unwind();
        let batches = batches.map(|next| {
            next.unwrap_or_else(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let message = text.or(panic.downcast_ref::<&str>().copied());
                exec_err!(
                    "a task panicked on a worker: {}",
                    message.unwrap_or("no message")
                )
            })
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}
