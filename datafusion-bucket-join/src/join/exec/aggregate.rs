//! Groups rows by their bucket key, with no exchange.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, Statistics, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::{InvariantLevel, check_default_invariants};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties,
    ReplaceChildrenOptions, StatisticsArgs,
};
use datafusion_joins_common::Plan;
use datafusion_joins_common::node::{NodeProperties, NodeRegistry};
use futures::{StreamExt, TryStreamExt, stream};

use super::{check, rearranged};

/// Runs a `GROUP BY` on the bucket key a few buckets at a time, in one pass and with no exchange.
///
/// The work is done by a stock aggregate, which outside this node would ask for a hash exchange.
#[derive(Debug)]
pub struct BucketAggregateExec {
    aggregate: Arc<AggregateExec>,
    schedule: Vec<Vec<usize>>,
    nodes: NodeRegistry,
    properties: Arc<PlanProperties>,
}

impl BucketAggregateExec {
    /// Computes all of `aggregate`, which takes raw rows, over `input`. Output partition `i` does the
    /// input partitions in `schedule[i]`. The layout is followed through `nodes` when the plan is checked.
    pub fn try_new(
        aggregate: &AggregateExec,
        input: Plan,
        schedule: Vec<Vec<usize>>,
        nodes: NodeRegistry,
    ) -> Result<Self> {
        let aggregate = AggregateExec::try_new(
            AggregateMode::SinglePartitioned,
            aggregate.group_expr().clone(),
            aggregate.aggr_expr().to_vec(),
            aggregate.filter_expr().to_vec(),
            input,
            aggregate.input_schema(),
        )?
        .with_limit_options(aggregate.limit_options());
        Ok(Self {
            properties: Arc::new(rearranged(aggregate.properties(), schedule.len())),
            aggregate: Arc::new(aggregate),
            schedule,
            nodes,
        })
    }

    /// The stock aggregate that does the work.
    pub fn definition(&self) -> &AggregateExec {
        &self.aggregate
    }

    /// For each output partition, the input partitions that it aggregates.
    pub fn schedule(&self) -> &[Vec<usize>] {
        &self.schedule
    }

    fn over(&self, children: Vec<Plan>) -> Result<Plan> {
        let [input] = take_function_args(self.name(), children)?;
        Ok(Arc::new(Self::try_new(
            &self.aggregate,
            input,
            self.schedule.clone(),
            self.nodes.clone(),
        )?))
    }
}

impl NodeProperties for BucketAggregateExec {
    fn wrapped_plan(&self) -> Option<Plan> {
        Some(self.aggregate.clone())
    }
}

impl DisplayAs for BucketAggregateExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            // The stock line goes on with "AggregateExec".
            f.write_str("Bucket")?;
        }
        self.aggregate.fmt_as(format, f)
    }
}

impl ExecutionPlan for BucketAggregateExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.aggregate.children()
    }

    fn check_invariants(&self, level: InvariantLevel) -> Result<()> {
        check_default_invariants(self, level)?;
        match level {
            InvariantLevel::Executable => check::grouped(&self.aggregate, &self.nodes).map(drop),
            InvariantLevel::Always => Ok(()),
        }
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.aggregate.apply_expressions(visit)
    }

    fn replace_children(
        self: Arc<Self>,
        children: Vec<Plan>,
        _: ReplaceChildrenOptions,
    ) -> Result<Plan> {
        self.over(children)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        self.over(children)
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let parts = self.schedule.get(partition).cloned().ok_or_else(|| {
            internal_datafusion_err!("a bucket aggregate has no partition {partition}")
        })?;
        let aggregate = self.aggregate.clone();
        let batches = stream::iter(parts).map(move |part| aggregate.execute(part, task.clone()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches.try_flatten(),
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.aggregate.metrics()
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        self.aggregate.child_stats_requests(None)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        match args.partition() {
            None => self.aggregate.statistics_from_inputs(inputs, args),
            Some(_) => Ok(Arc::new(Statistics::new_unknown(&self.schema()))),
        }
    }
}
