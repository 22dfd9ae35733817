//! The plan node that applies runtime filters.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext, async_try_stream};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties,
    ReplaceChildrenOptions, StatisticsArgs,
};
use datafusion_joins_common::node::{NodeProperties, RowFlow};
use futures::StreamExt;

use super::evaluator::FilterEvaluator;
use super::{Filter, Publisher, parquet};
use crate::join::{Coalescer, Limits};
use crate::tasks::cooperate;

/// Rows wait for a full batch through at most this many input batches, for the sake of a `LIMIT`.
const MAX_WAITING_BATCHES: usize = 32;

/// Drops rows that a join above will not match. It keeps the order and partitioning of the rest.
#[derive(Debug)]
pub struct RuntimeFilterExec {
    input: Arc<dyn ExecutionPlan>,
    filters: Arc<[Filter]>,
    metrics: ExecutionPlanMetricsSet,
}

impl RuntimeFilterExec {
    pub(crate) fn new(input: Arc<dyn ExecutionPlan>, filters: Vec<Filter>) -> Self {
        Self {
            input,
            filters: filters.into(),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    pub(crate) fn filters(&self) -> Arc<[Filter]> {
        self.filters.clone()
    }
}

impl NodeProperties for RuntimeFilterExec {
    fn row_flow(&self) -> RowFlow {
        RowFlow::PassThrough
    }
}

impl DisplayAs for RuntimeFilterExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let schema = self.input.schema();
        let describe = |it: &Filter| format!("{} {}", schema.field(it.column).name(), it.test);
        let filters: Vec<_> = self.filters.iter().map(describe).collect();
        match format {
            DisplayFormatType::TreeRender => writeln!(f, "keys={}", filters.join(", ")),
            _ => write!(f, "{}: keys=[{}]", self.name(), filters.join(", ")),
        }
    }
}

impl ExecutionPlan for RuntimeFilterExec {
    fn name(&self) -> &'static str {
        "RuntimeFilterExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn replace_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
        _: ReplaceChildrenOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = datafusion::common::utils::take_function_args(self.name(), children)?;
        Ok(Arc::new(Self::new(input, self.filters.to_vec())))
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = datafusion::common::utils::take_function_args(self.name(), children)?;
        Ok(Arc::new(Self::new(input, self.filters.to_vec())))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (input, filters) = (self.input.clone(), self.filters.clone());
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let rejected = MetricBuilder::new(&self.metrics).counter("rows_rejected", partition);
        // The input is opened at the first poll, when the joins above have built.
        let batches = async_try_stream(move |mut out| async move {
            let joins = Publisher::nearest(&task);
            let scan = joins.as_ref().map_or(input.clone(), |joins| {
                let node = Arc::as_ptr(&filters).addr();
                joins.get_or_init_scan(&input, node, || {
                    let pruned = parquet::pruned(&input, &filters, joins);
                    parquet::filtered(pruned.as_ref().unwrap_or(&input), &filters, joins).or(pruned)
                })
            });
            let mut coalescer = Coalescer::new(Limits::for_batches(&task));
            let (mut evaluator, mut batches) = (
                FilterEvaluator::new(&filters),
                scan.execute(partition, task)?,
            );
            for number in 1.. {
                let batch = batches.next().await.transpose()?;
                let is_last = batch.is_none();
                let timer = baseline.elapsed_compute().timer();
                let mut ready = Vec::new();
                if let Some(mut batch) = batch {
                    let rows = batch.num_rows();
                    if let Some(joins) = &joins {
                        batch = evaluator.apply(batch, joins)?;
                    }
                    rejected.add(rows - batch.num_rows());
                    ready = coalescer.push(batch)?;
                }
                if is_last || number % MAX_WAITING_BATCHES == 0 {
                    ready.extend(coalescer.flush()?);
                }
                timer.done();
                for batch in ready {
                    out.emit(batch.record_output(&baseline)).await;
                }
                if is_last {
                    break;
                }
                cooperate().await;
            }
            Ok(())
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::clone(&inputs[0]).to_inexact()))
    }
}
