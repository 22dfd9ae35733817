//! Keeps DataFusion from pushing a filter down to the wrong one of two columns of one name.
//!
//! Its `FilterPushdown` finds a filter's columns in each input by name. Above a self join, or a join
//! of two tables that both have an `id`, a dynamic filter can then prune the wrong table and lose
//! rows. While that rule runs, a guard stands on each node that has such columns, and turns away
//! the filters that read them.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterDescription, FilterDescription, FilterPushdownPhase,
};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_joins_common::Plan;
use datafusion_joins_common::rules::{Physical, wrap_rule};

/// Wraps both of DataFusion's `FilterPushdown` rules.
pub fn install_on(builder: &mut SessionStateBuilder) {
    for stock in [
        FilterPushdown::new(),
        FilterPushdown::new_post_optimization(),
    ] {
        wrap_rule::<Physical, _>(builder, Arc::new(stock), |rule| {
            Arc::new(GuardedPushdown(rule))
        });
    }
}

#[derive(Debug)]
struct GuardedPushdown(Physical);

impl PhysicalOptimizerRule for GuardedPushdown {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let mut options = options.clone();
        if plan.exists(|node| Ok(has_partial_bounds(node)))? {
            options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
        }
        let guarded = plan.transform_up(|node| {
            let schema = node.schema();
            Ok(
                match uniquely_named(&schema).len() < schema.fields().len() {
                    true => Transformed::yes(Arc::new(Guard(node))),
                    false => Transformed::no(node),
                },
            )
        })?;
        let pushed = self.0.optimize(guarded.data, &options)?;
        let unguarded = pushed.transform_up(|node| {
            Ok(match node.downcast_ref::<Guard>() {
                Some(guard) => Transformed::yes(guard.0.clone()),
                None => Transformed::no(node),
            })
        });
        Ok(unguarded?.data)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

/// DataFusion bounds a scan by an ungrouped aggregate's `min` and `max` so far, but leaves out those
/// of expressions and those that are still NULL. That loses rows unless all read the same values.
fn has_partial_bounds(node: &Plan) -> bool {
    node.downcast_ref::<AggregateExec>()
        .is_some_and(|aggregate| {
            let functions = aggregate.aggr_expr();
            let is_filtered = aggregate.filter_expr().iter().any(Option::is_some);
            aggregate.group_expr().is_empty()
                && (functions.windows(2))
                    .any(|pair| is_filtered || pair[0].expressions() != pair[1].expressions())
        })
}

fn uniquely_named(schema: &Schema) -> HashSet<usize> {
    let mut columns = HashMap::with_capacity(schema.fields().len());
    for (index, field) in schema.fields().iter().enumerate() {
        let column = columns.entry(field.name());
        column.and_modify(|it| *it = None).or_insert(Some(index));
    }
    columns.into_values().flatten().collect()
}

#[derive(Debug)]
struct Guard(Plan);

impl DisplayAs for Guard {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Guard {
    fn name(&self) -> &'static str {
        "DuplicateColumnNameGuard"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self(children.swap_remove(0))))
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
        let allowed = uniquely_named(&self.schema());
        let passed =
            ChildFilterDescription::from_child_with_allowed_indices(&filters, allowed, &self.0)?;
        Ok(FilterDescription::new().with_child(passed))
    }
}
