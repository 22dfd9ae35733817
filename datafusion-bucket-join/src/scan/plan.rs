//! Hands each of DataFusion's requests to the stock scan, and wraps what comes back.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, ReplaceChildrenOptions,
    SortOrderPushdownResult, StatisticsArgs,
};
use datafusion_joins_common::Plan;

use super::BucketScanExec;

impl DisplayAs for BucketScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let spec = self.spec();
        let bytes = self.bucket_bytes();
        let (numbered, null) = bytes.split_at(spec.count() as usize);
        let read = numbered.iter().filter(|&&bytes| bytes > 0).count();
        let mut entries = vec![
            format!("buckets={read}/{}", spec.count()),
            format!("hash={}", spec.hash().name()),
            format!("key=[{}]", spec.columns().join(", ")),
        ];
        if null.iter().any(|&bytes| bytes > 0) {
            entries.push("null_bucket=read".to_owned());
        }
        entries.extend(
            self.unused_layout()
                .map(|reason| format!("layout_unused={reason}")),
        );
        if format == DisplayFormatType::TreeRender {
            writeln!(f, "{}", entries.join("\n"))?;
        } else {
            write!(f, "{}: {}, ", self.name(), entries.join(", "))?;
        }
        self.inner.data_source().fmt_as(format, f)
    }
}

impl ExecutionPlan for BucketScanExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.inner.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn replace_children(self: Arc<Self>, _: Vec<Plan>, _: ReplaceChildrenOptions) -> Result<Plan> {
        Ok(self)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.inner.apply_expressions(f)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let rows = self.inner.execute(partition, context.clone())?;
        Ok(self.checked(rows, partition, context))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.inner.metrics()
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.inner.statistics_from_inputs(inputs, args)
    }

    fn repartitioned(&self, partitions: usize, config: &ConfigOptions) -> Result<Option<Plan>> {
        let scan = self.inner.repartitioned(partitions, config)?;
        scan.map(|scan| self.with_stock_scan(scan)).transpose()
    }

    fn fetch(&self) -> Option<usize> {
        self.inner.fetch()
    }

    fn with_fetch(&self, limit: Option<usize>) -> Option<Plan> {
        self.with_stock_scan(self.inner.with_fetch(limit)?).ok()
    }

    fn with_preserve_order(&self, preserve_order: bool) -> Option<Plan> {
        let scan = self.inner.with_preserve_order(preserve_order)?;
        self.with_stock_scan(scan).ok()
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> Result<Option<Plan>> {
        let scan = self.inner.try_swapping_with_projection(projection)?;
        scan.map(|scan| self.with_stock_scan(scan)).transpose()
    }

    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        pushed: ChildPushdownResult,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Plan>> {
        let mut result = (self.inner).handle_child_pushdown_result(phase, pushed, config)?;
        let scan = result.updated_node.map(|scan| self.with_stock_scan(scan));
        result.updated_node = scan.transpose()?;
        Ok(result)
    }

    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
    ) -> Result<SortOrderPushdownResult<Plan>> {
        let result = self.inner.try_pushdown_sort(order)?;
        result.try_map(|scan| self.with_stock_scan(scan))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        self.with_stock_scan(Arc::new(self.inner.clone()).reset_state()?)
    }
}
