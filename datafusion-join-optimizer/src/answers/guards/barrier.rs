//! A plan node that stands in the way of a physical rule, for as long as that rule runs.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, Statistics, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterDescription, FilterDescription, FilterPushdownPhase,
};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};
use datafusion_joins_common::Plan;
use datafusion_joins_common::rules::Physical;

/// Runs `rule` with a barrier above each node for which `open_columns` gives a set. No sort passes a
/// barrier, and a filter passes only if the set holds all its columns.
pub fn optimize_with_barriers(
    rule: &Physical,
    plan: Plan,
    options: &ConfigOptions,
    open_columns: impl Fn(&Plan) -> Option<HashSet<usize>>,
) -> Result<Plan> {
    let barred = plan.transform_up(|input| {
        Ok(match open_columns(&input) {
            Some(open) => Transformed::yes(Arc::new(Barrier { input, open })),
            None => Transformed::no(input),
        })
    })?;
    let optimized = rule.optimize(barred.data, options)?;
    if !barred.transformed {
        return Ok(optimized);
    }
    let cleared = optimized.transform_up(|node| {
        Ok(match node.downcast_ref::<Barrier>() {
            Some(barrier) => Transformed::yes(barrier.input.clone()),
            None => Transformed::no(node),
        })
    });
    Ok(cleared?.data)
}

#[derive(Debug)]
struct Barrier {
    input: Plan,
    open: HashSet<usize>,
}

impl DisplayAs for Barrier {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Barrier {
    fn name(&self) -> &'static str {
        "Barrier"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(inputs[0].clone())
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self {
            input: children.swap_remove(0),
            open: self.open.clone(),
        }))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("{} was left in a plan", self.name())
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<PhysicalExprRef>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let open = self.open.clone();
        let passed =
            ChildFilterDescription::from_child_with_allowed_indices(&filters, open, &self.input)?;
        Ok(FilterDescription::new().with_child(passed))
    }
}
