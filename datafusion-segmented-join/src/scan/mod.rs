//! Reads a local Parquet scan column by column: first those that filters test, and then the others, only
//! for the rows that are left.
//!
//! ```text
//! StagedFilterExec: l_shipmode = 'MAIL'
//!   RuntimeFilterExec: l_orderkey in o_orderkey
//!     SelectiveScanExec            drops rows that either would, and decodes the rest
//!       DataSourceExec: lineitem   gives the files and the metrics, and runs only for a file that needs it
//! ```
//!
//! The nodes above still test every row, so the scan may let any row pass.

mod decode;
mod file;
mod queue;
mod row_group;
mod terms;

use std::fmt;
use std::sync::{Arc, Weak};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::{SendableRecordBatchStream, TaskContext, async_try_stream};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    PlanProperties, StatisticsArgs,
};
use datafusion_joins_common::Plan;
use datafusion_joins_common::node::{NodeProperties, RowFlow};
use parking_lot::Mutex;

use crate::overlay::Overlay;
use crate::runtime_filter::{Filter, Publisher};
use decode::Layout;
use queue::Queue;

#[derive(Debug)]
pub struct SelectiveScanExec {
    input: Plan,
    /// The runtime filters on the scan's output.
    filters: Arc<[Filter]>,
    /// That of a top-k sort above, over the table's columns.
    threshold: Option<PhysicalExprRef>,
    run: Mutex<Run>,
}

/// The latest run, which some partitions may have yet to join.
#[derive(Debug, Default)]
struct Run {
    queue: Arc<Queue>,
    joined: Vec<bool>,
    /// The run of the nearest join above, if it publishes keys.
    join: Weak<Publisher>,
}

impl SelectiveScanExec {
    /// `node` beneath one of these, if it is a scan that one can read.
    pub fn above(node: Plan, filters: Arc<[Filter]>) -> Plan {
        match as_readable(&node) {
            None => node,
            Some(_) => Arc::new(Self {
                input: node,
                filters,
                threshold: None,
                run: Mutex::default(),
            }),
        }
    }

    /// This scan with the dynamic `threshold` of a sort, whose keys are columns of its output.
    pub fn with_threshold(&self, threshold: &PhysicalExprRef) -> Option<Plan> {
        let outputs = as_readable(&self.input)?.1.projection()?.as_ref();
        let keys = threshold.children().into_iter().map(|key| {
            let output = &outputs[key.downcast_ref::<Column>()?.index()].expr;
            output.is::<Column>().then(|| output.clone())
        });
        Some(Arc::new(Self {
            threshold: Some(
                threshold
                    .clone()
                    .with_new_children(keys.collect::<Option<_>>()?)
                    .ok()?,
            ),
            input: self.input.clone(),
            filters: self.filters.clone(),
            run: Mutex::default(),
        }))
    }

    /// Partitions share their work, unless it matters which rows each has.
    fn queue_for(&self, partition: usize, scan: &FileScanConfig, task: &TaskContext) -> Arc<Queue> {
        let options = &task.session_config().options().execution;
        if scan.preserve_order
            || scan.output_partitioning.is_some()
            || self.input.output_ordering().is_some()
            || !options.enable_file_stream_work_stealing
        {
            return Arc::new(Queue::of(&scan.file_groups[partition..=partition]));
        }
        let (mut run, join) = (self.run.lock(), Publisher::nearest(task));
        let join = join.as_ref().map(Arc::downgrade).unwrap_or_default();
        if run.joined.get(partition) != Some(&false) || !run.join.ptr_eq(&join) {
            *run = Run {
                queue: Arc::new(Queue::of(&scan.file_groups)),
                joined: vec![false; scan.file_groups.len()],
                join,
            };
        }
        run.joined[partition] = true;
        run.queue.clone()
    }
}

/// On an object store, the requests that DataFusion's page index saves are worth more than decoding.
fn as_readable(node: &Plan) -> Option<(&FileScanConfig, &ParquetSource)> {
    let scan = node.downcast_ref::<DataSourceExec>()?;
    let (scan, source) = scan.downcast_to_file_source::<ParquetSource>()?;
    let options = source.table_parquet_options();
    let reads_file_name = |part: &PhysicalExprRef| {
        Ok((part.downcast_ref::<ScalarFunctionExpr>()).is_some_and(|it| it.args().is_empty()))
    };
    let mut outputs = source.projection()?.as_ref().iter();
    let stored = source.table_schema().file_schema().fields();
    let mut read =
        (source.projection()?.column_indices().into_iter()).filter_map(|it| stored.get(it));
    let mut files = scan.file_groups.iter().flat_map(|group| group.iter());
    let is_plain = scan.object_store_url == ObjectStoreUrl::local_filesystem()
        && scan.limit.is_none()
        && scan.expr_adapter_factory.is_none()
        && scan.file_groups.len() == node.output_partitioning().partition_count()
        && source.table_schema().virtual_columns().is_empty()
        && !options.global.pushdown_filters
        && options.crypto == Default::default()
        && read.all(|field| Layout::exists_for(field.data_type()))
        && outputs.all(|it| matches!(it.expr.exists(reads_file_name), Ok(false)))
        && files.all(|file| !Overlay::has_other_extensions(file) && file.arrow_schema.is_none());
    is_plain.then_some((scan, source))
}

impl NodeProperties for SelectiveScanExec {
    fn row_flow(&self) -> RowFlow {
        RowFlow::PassThrough
    }
}

impl DisplayAs for SelectiveScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => Ok(()),
            _ => f.write_str(self.name()),
        }
    }
}

impl ExecutionPlan for SelectiveScanExec {
    fn name(&self) -> &'static str {
        "SelectiveScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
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

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        let [input] = datafusion::common::utils::take_function_args(self.name(), inputs)?;
        Ok(Self::above(input, self.filters.clone()))
    }

    /// The sort above starts a new threshold, and this one would keep the last run's.
    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(Self::above(self.input.clone(), self.filters.clone()))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let scan = as_readable(&self.input).filter(|it| partition < it.0.file_groups.len());
        let Some((scan, source)) = scan else {
            return self.input.execute(partition, task);
        };
        let queue = self.queue_for(partition, scan, &task);
        let reader = queue::Reader {
            scan: scan.clone(),
            source: source.clone(),
            schema: self.schema(),
            filters: self.filters.clone(),
            threshold: self.threshold.clone(),
            partition,
            task,
        };
        let batches = async_try_stream(move |out| reader.read(queue, out));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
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
