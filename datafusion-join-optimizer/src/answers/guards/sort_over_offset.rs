//! Keeps a sort above the `OFFSET` that it follows.
//!
//! DataFusion's `pushdown_sorts` takes a `GlobalLimitExec` for a plain `fetch`. It moves the sort
//! beneath it, which changes the rows that are skipped, and has it keep `fetch` rows where
//! `skip + fetch` are needed.

use std::collections::HashSet;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion_joins_common::Plan;
use datafusion_joins_common::rules::Physical;

use super::barrier::optimize_with_barriers;
use super::wrappers::guard_physical;

pub fn install_on(builder: &mut SessionStateBuilder) {
    guard_physical(builder, EnsureRequirements::new(), place_sorts);
}

fn place_sorts(rule: &Physical, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    optimize_with_barriers(rule, plan, options, |node| {
        let limit = node.downcast_ref::<GlobalLimitExec>()?;
        (limit.skip() > 0).then(HashSet::new)
    })
}
