//! Sees to it that a task's failure reaches the coordinator.
//!
//! After a panic, the engine would end the task's stream as if it were complete, and the query would
//! return part of its answer. An error that does not fit in a header would arrive without its text.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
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

/// Of a longer error, the start and the end are kept.
const MAX_ERROR_BYTES: usize = 1 << 20;

pub(super) fn guard(event: WorkerPlanRewriteEvent) -> Result<WorkerPlanRewriteEventResponse> {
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

fn shortened(error: DataFusionError) -> DataFusionError {
    let text = error.to_string();
    if text.len() <= MAX_ERROR_BYTES {
        return error;
    }
    let start = text.floor_char_boundary(MAX_ERROR_BYTES / 4);
    let end = text.ceil_char_boundary(text.len() - MAX_ERROR_BYTES / 4);
    let left_out = end - start;
    exec_datafusion_err!(
        "{} [{left_out} more bytes] {}",
        &text[..start],
        &text[end..]
    )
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
        let batches =
            AssertUnwindSafe(self.0.execute(partition, task).map_err(shortened)?).catch_unwind();
        let batches = batches.map(|next| {
            next.unwrap_or_else(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let message = text.or(panic.downcast_ref::<&str>().copied());
                exec_err!(
                    "a task panicked on a worker: {}",
                    message.unwrap_or("no message")
                )
            })
            .map_err(shortened)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}
