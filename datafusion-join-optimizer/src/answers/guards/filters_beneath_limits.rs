//! Keeps dynamic filters from applying beneath a limit, where they change which rows it keeps.
//!
//! DataFusion's `LimitPushdown` folds a limit into the `fetch` of a scan, filter, join or merge, as it
//! does with a top-N over sorted files. The later `FilterPushdown` passes filters into those nodes all
//! the same: only `SortExec` looks at its `fetch`.

use std::collections::HashSet;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion_joins_common::Plan;
use datafusion_joins_common::rules::Physical;

use super::barrier::optimize_with_barriers;
use super::wrappers::guard_physical;

pub fn install_on(builder: &mut SessionStateBuilder) {
    guard_physical(builder, FilterPushdown::new_post_optimization(), push_down);
}

fn push_down(rule: &Physical, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    optimize_with_barriers(rule, plan, options, |node| {
        node.fetch().map(|_| HashSet::new())
    })
}
