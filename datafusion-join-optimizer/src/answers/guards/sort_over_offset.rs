//! Keeps the sorts before and after an `OFFSET` in their places.
//!
//! DataFusion's `pushdown_sorts` takes a `GlobalLimitExec` for a plain `fetch`. It moves the sort
//! beneath it, which changes the rows that are skipped, and has it keep `fetch` rows where
//! `skip + fetch` are needed. `ensure_sorting` removes the sort beneath an `OFFSET` that has no `LIMIT`,
//! if a projection between them drops the sort key.

use std::collections::HashSet;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_optimizer::output_requirements::OutputRequirements;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion_joins_common::Plan;
use datafusion_joins_common::rules::Physical;

use super::barrier::optimize_with_barriers;
use super::wrappers::guard_physical;

pub fn install_on(builder: &mut SessionStateBuilder) {
    guard_physical(builder, EnsureRequirements::new(), place_sorts);
}

fn place_sorts(rule: &Physical, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    let has_offset =
        |node: &Plan| (node.downcast_ref::<GlobalLimitExec>()).is_some_and(|it| it.skip() > 0);
    // The mark that keeps a query's final sort. DataFusion removes every such mark later.
    let marked = plan.transform_up(|node| {
        if !has_offset(&node) || node.fetch().is_some() {
            return Ok(Transformed::no(node));
        }
        let marked = OutputRequirements::new_add_mode().optimize(node, options);
        marked.map(Transformed::yes)
    })?;
    optimize_with_barriers(rule, marked.data, options, |node| {
        has_offset(node).then(HashSet::new)
    })
}
