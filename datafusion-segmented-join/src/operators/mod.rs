//! Faster ways to run the filters and aggregates around a join.
//!
//! As with the join, a stock node is the *definition*: it gives the properties, and is never executed.

mod aggregate;
mod filter;

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::{OrderingRequirements, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput, Time,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements,
    PlanProperties, StatisticsArgs,
};
use datafusion_joins_common::Plan;
use datafusion_joins_common::node::{NodeProperties, NodeRegistry, RowFlow};
use futures::{StreamExt, TryStreamExt};

use crate::join::Batches;
use aggregate::PackedAggregate;
use filter::StagedFilter;

/// One partition's run of an operator.
struct Run {
    input: Batches,
    task: Arc<TaskContext>,
    time: Time,
    metrics: ExecutionPlanMetricsSet,
}

#[derive(Clone, Debug)]
enum Operator {
    Aggregate(Arc<PackedAggregate>),
    Filter(Arc<StagedFilter>),
}

/// Runs a stock filter or aggregate on an operator of ours.
#[derive(Debug)]
pub struct OperatorExec {
    definition: Plan,
    input_rows: f64,
    operator: Operator,
    metrics: ExecutionPlanMetricsSet,
}

impl OperatorExec {
    /// `node` on an operator of ours, or as it is if none can run it. `input_rows` is an estimate.
    pub fn replacing(node: Plan, input_rows: f64) -> Result<Plan> {
        let operator = if let Some(aggregate) = node.downcast_ref() {
            PackedAggregate::new(aggregate, input_rows)?
                .map(Arc::new)
                .map(Operator::Aggregate)
        } else if let Some(filter) = node.downcast_ref() {
            StagedFilter::new(filter)?
                .map(Arc::new)
                .map(Operator::Filter)
        } else {
            None
        };
        Ok(match operator {
            None => node,
            Some(operator) => Arc::new(Self {
                definition: node,
                input_rows,
                operator,
                metrics: ExecutionPlanMetricsSet::new(),
            }),
        })
    }
}

impl NodeProperties for OperatorExec {
    fn row_flow(&self) -> RowFlow {
        NodeRegistry::default().row_flow(self.definition.as_ref())
    }

    fn input_expr(&self, column: usize) -> Option<PhysicalExprRef> {
        let exprs = NodeRegistry::default().input_exprs(self.definition.as_ref());
        exprs?.into_iter().nth(column)
    }

    fn wrapped_plan(&self) -> Option<Plan> {
        Some(self.definition.clone())
    }
}

impl DisplayAs for OperatorExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            f.write_str(self.name().trim_end_matches(self.definition.name()))?;
        }
        self.definition.fmt_as(format, f)
    }
}

impl ExecutionPlan for OperatorExec {
    fn name(&self) -> &'static str {
        match self.operator {
            Operator::Aggregate(_) => "PackedAggregateExec",
            Operator::Filter(_) => "StagedFilterExec",
        }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.definition.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.definition.children()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.definition.input_distribution_requirements()
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        self.definition.required_input_ordering()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        self.definition.maintains_input_order()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.definition.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        let definition = replace_children_if_necessary(self.definition.clone(), inputs)?;
        Self::replacing(definition, self.input_rows)
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        match self.definition.downcast_ref::<FilterExec>() {
            // The sort above starts a new threshold, and this one would keep the last run's.
            Some(it) if it.predicate().is::<DynamicFilterPhysicalExpr>() => Ok(it.input().clone()),
            _ => Self::replacing(self.definition.clone(), self.input_rows),
        }
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let run = Run {
            input: self.children()[0].execute(partition, task.clone())?.boxed(),
            task,
            time: baseline.elapsed_compute().clone(),
            metrics: self.metrics.clone(),
        };
        let batches = match self.operator.clone() {
            Operator::Aggregate(aggregate) => aggregate.run(run),
            Operator::Filter(filter) => filter.run(run),
        };
        let batches = batches.map_ok(move |batch| batch.record_output(&baseline));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.definition.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.definition.statistics_from_inputs(inputs, args)
    }
}
