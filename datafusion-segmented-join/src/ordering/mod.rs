//! Makes a plan join fewer rows, by choosing the order of its joins and the side that each builds on.
//!
//! The rule runs after DataFusion's `JoinSelection`, which would undo its choices, and before
//! exchanges, sorts and dynamic filters are placed. It makes only DataFusion's own nodes, so the
//! rules that follow need not know of it. Where statistics are missing, nothing changes.

pub(crate) mod buckets;
mod build_side;
mod cost;
mod early_aggregate;
mod estimate;
mod harmless;
mod not_in;
mod reorder;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;

pub use cost::can_collect;
use estimate::Estimator;

use crate::SegmentedJoinConfig;
use crate::planning::{insert_rule, namesakes};

type Plan = Arc<dyn ExecutionPlan>;

/// DataFusion's rules after `join_selection`.
const LATER_RULES: [&str; 3] = [
    "LimitedDistinctAggregation",
    "FilterPushdown",
    "EnsureRequirements",
];

/// Adds the rule, unless it is there, or `builder` has no rule to lay out the inputs of new joins.
pub fn install_on(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let rules = &builder.physical_optimizers().get_or_insert_default().rules;
    let has = |name| rules.iter().any(|rule| rule.name() == name);
    if has(JoinOrderRule.name()) || !has("EnsureRequirements") {
        return builder;
    }
    // A new order sends dynamic filters down new paths.
    namesakes::guard_filter_pushdown(&mut builder);
    insert_rule(builder, Arc::new(JoinOrderRule), &LATER_RULES)
}

#[derive(Debug)]
struct JoinOrderRule;

impl PhysicalOptimizerRule for JoinOrderRule {
    fn optimize(&self, mut plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let config = SegmentedJoinConfig::of(options);
        if !config.enabled || !options.optimizer.join_reordering || !is_open_to_change(&plan)? {
            return Ok(plan);
        }
        let mut planner = Planner {
            config: config.clone(),
            options,
            estimator: Estimator::default(),
        };
        if config.reorder_joins || config.move_semi_joins {
            plan = planner.reorder(plan)?.data;
        }
        if config.aggregate_early {
            plan = rewrite_each(plan, |node| planner.aggregate_early(node))?;
        }
        if config.choose_build_side {
            plan = rewrite_each(plan, |node| planner.choose_build_side(node))?;
        }
        if config.stream_not_in {
            plan = rewrite_each(plan, |node| planner.stream_not_in(node))?;
        }
        Ok(plan)
    }

    fn name(&self) -> &str {
        "join_order"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

struct Planner<'a> {
    config: SegmentedJoinConfig,
    options: &'a ConfigOptions,
    estimator: Estimator,
}

/// Whether `plan` has a hash join, and has not been through the later rules, which tie joins to
/// scans by dynamic filters and give them limits.
fn is_open_to_change(plan: &Plan) -> Result<bool> {
    let is_tied =
        |node: &Plan| !node.dynamic_expressions_produced().is_empty() || node.fetch().is_some();
    Ok(plan.exists(|node| Ok(node.is::<HashJoinExec>()))?
        && !plan.exists(|node| Ok(node.is::<HashJoinExec>() && is_tied(node)))?)
}

/// Offers each node to `rewrite`, from the bottom up.
fn rewrite_each(
    plan: Plan,
    mut rewrite: impl FnMut(&Plan) -> Result<Option<Plan>>,
) -> Result<Plan> {
    let rewritten = plan
        .transform_up(|node| Ok(rewrite(&node)?.map_or(Transformed::no(node), Transformed::yes)));
    Ok(rewritten?.data)
}

/// The rows and bytes that `plan` is estimated to give, before runtime filters.
pub fn estimated_size(plan: &Arc<dyn ExecutionPlan>) -> Option<(usize, usize)> {
    let size = Estimator::default().of(plan)?.size();
    Some((size.rows as usize, (size.rows * size.width) as usize))
}
