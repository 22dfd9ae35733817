//! The receiving end of a bucket shuffle.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExprRef};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use datafusion_distributed::DistributedTaskContext;
use futures::StreamExt;

use super::Routing;
use crate::Plan;

/// Drops the label of [`BucketSendExec`](super::BucketSendExec), and hashes each row again. A row in
/// the wrong task would silently match nothing, so it is an error.
#[derive(Debug)]
pub(crate) struct BucketReceiveExec {
    input: Plan,
    pub routing: Arc<Routing>,
    /// All of the input's but the label.
    columns: Vec<usize>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl BucketReceiveExec {
    pub fn try_new(input: Plan, routing: Arc<Routing>) -> Result<Self> {
        let columns: Vec<_> = (0..input.schema().fields().len().saturating_sub(1)).collect();
        Ok(Self {
            properties: Arc::new(PlanProperties::new(
                EquivalenceProperties::new(Arc::new(input.schema().project(&columns)?)),
                Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
                input.pipeline_behavior(),
                input.boundedness(),
            )),
            input,
            routing,
            columns,
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }
}

impl DisplayAs for BucketReceiveExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for BucketReceiveExec {
    fn name(&self) -> &'static str {
        "BucketReceiveExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        datafusion::physical_plan::apply_expression_roots(&self.routing.route.keys, visit)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        let [input] = take_function_args(self.name(), inputs)?;
        Ok(Arc::new(Self::try_new(input, self.routing.clone())?))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let DistributedTaskContext {
            task_index,
            task_count,
        } = *DistributedTaskContext::from_ctx(&task);
        let (routing, columns) = (self.routing.clone(), self.columns.clone());
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches = self.input.execute(partition, task)?.map(move |batch| {
            let (batch, _timer) = (batch?.project(&columns)?, metrics.elapsed_compute().timer());
            if !routing.tasks(&batch, task_count)?.all(|task| task == Some(task_index)) {
                return exec_err!(
                    "in a shuffle to {}, a row reached task {task_index} of {task_count}, which does not have its bucket; set bucket_join.enabled to false to run the query",
                    routing.route.spec
                );
            }
            Ok(batch.record_output(&metrics))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}
