//! Keeps `min(a), max(b + 1)` from skipping rows by `a` alone.
//!
//! DataFusion's `AggregateExec::init_dynamic_filter` bounds a scan by an ungrouped aggregate's `min`
//! and `max` so far, but leaves out those of expressions and those that are still NULL. That loses
//! rows unless all read the same values.

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion_joins_common::Plan;
use datafusion_joins_common::rules::Physical;

use super::wrappers::guard_physical;

pub fn install_on(builder: &mut SessionStateBuilder) {
    guard_physical(builder, FilterPushdown::new_post_optimization(), push_down);
}

fn push_down(rule: &Physical, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    if !plan.exists(|node| Ok(node.downcast_ref().is_some_and(has_partial_bounds)))? {
        return rule.optimize(plan, options);
    }
    let mut options = options.clone();
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    rule.optimize(plan, &options)
}

fn has_partial_bounds(aggregate: &AggregateExec) -> bool {
    let is_filtered = aggregate.filter_expr().iter().any(Option::is_some);
    let mut pairs = aggregate.aggr_expr().windows(2);
    aggregate.group_expr().is_empty()
        && pairs.any(|pair| is_filtered || pair[0].expressions() != pair[1].expressions())
}
