//! Makes a plan join fewer rows, by choosing the order of its joins and the side that each builds on.
//!
//! The rule runs after DataFusion's `JoinSelection`, which would undo its choices, and before
//! exchanges, sorts and dynamic filters are placed. It makes only DataFusion's own nodes, so the
//! rules that follow need not know of it. Where statistics are missing, nothing changes.

mod as_of;
mod build_side;
mod cost;
mod early_aggregate;
mod not_in;
mod reorder;
mod speculation;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion_joins_common::Plan;
use datafusion_joins_common::estimate::{Estimator, JoinShape};

pub use as_of::stream_as_of_joins;
pub use cost::can_collect;
pub use speculation::is_safe_to_speculate;

/// The rewrites that [`order_joins`] may make.
#[derive(Clone, Copy, Debug)]
pub struct JoinOrderOptions {
    /// Reorder inner and outer joins.
    pub reorder_joins: bool,
    /// Move semi and anti joins to where they cost least.
    pub move_semi_joins: bool,
    /// Start an aggregate beneath inner joins.
    pub aggregate_early: bool,
    /// Build on the input that is estimated to be the smaller.
    pub choose_build_side: bool,
    /// Build `NOT IN` on its list, if that is short.
    pub stream_not_in: bool,
}

/// Rewrites the joins of `plan` where estimates show a clear gain.
pub fn order_joins(
    mut plan: Plan,
    config: JoinOrderOptions,
    options: &ConfigOptions,
) -> Result<Plan> {
    if !options.optimizer.join_reordering || !has_movable_joins(&plan)? {
        return Ok(plan);
    }
    let mut optimizer = JoinOptimizer {
        config,
        options,
        estimator: Estimator::new(options),
        has_keyless_joins: plan
            .exists(|node| Ok(JoinShape::of(node.as_ref()).is_some_and(|it| it.keys.is_empty())))?,
    };
    if config.reorder_joins || config.move_semi_joins {
        plan = optimizer.reorder(plan)?.data;
    }
    if config.aggregate_early {
        plan = rewrite_each(plan, |node| optimizer.aggregate_early(node))?;
    }
    if config.choose_build_side {
        plan = rewrite_each(plan, |node| optimizer.choose_build_side(node))?;
    }
    if config.stream_not_in {
        plan = rewrite_each(plan, |node| optimizer.stream_not_in(node))?;
    }
    Ok(plan)
}

struct JoinOptimizer<'a> {
    config: JoinOrderOptions,
    options: &'a ConfigOptions,
    estimator: Estimator,
    has_keyless_joins: bool,
}

/// Whether `plan` has joins, and DataFusion has not yet pushed a dynamic filter out of one or a
/// limit into one. Either would tie a join to its place.
fn has_movable_joins(plan: &Plan) -> Result<bool> {
    let is_tied =
        |node: &Plan| !node.dynamic_expressions_produced().is_empty() || node.fetch().is_some();
    Ok(
        plan.exists(|node| Ok(JoinShape::of(node.as_ref()).is_some()))?
            && !plan.exists(|node| Ok(node.is::<HashJoinExec>() && is_tied(node)))?,
    )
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
