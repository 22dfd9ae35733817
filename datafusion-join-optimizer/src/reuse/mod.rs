//! Computes a subplan once, where a query reads it more than once.
//!
//! DataFusion copies a CTE or a view to each place that names it. The copies of a volatile CTE then
//! differ, and those of a costly one waste time.
//!
//! | When | File | What happens |
//! |---|---|---|
//! | SQL planning | `volatile_ctes` | A reference to a volatile CTE is marked with the CTE's identity |
//! | Analysis | `repeated` | The copies become scans of one `SharedTable` |
//! | Optimization | | DataFusion gives each scan its columns and filters |
//! | Before physical planning | `readers`, `bind` | The subplan is planned once, for what all its scans need |
//! | Execution | `exec`, `rows` | Whichever scan is polled first runs it, into memory or a file |

mod bind;
mod exec;
mod readers;
mod repeated;
mod rows;
mod table;
mod volatile_ctes;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;
use datafusion_joins_common::node::NodeRegistry;
use datafusion_joins_common::rules::{Analyzer, Step};

pub use bind::plan_shared_subplans;
pub use repeated::share_subplans;
pub(crate) use table::{SharedTable, Sharing};
pub(crate) use volatile_ctes::{has_volatile_cte, mark_volatile_cte};

pub(crate) fn install_on(builder: &mut SessionStateBuilder) {
    NodeRegistry::register::<exec::SharedScanExec>(builder);
    Step::VolatileCtes.install::<Analyzer>(builder, Arc::new(VolatileCtes));
    let step = Step::ShowSharedPlans;
    step.install(builder, step.physical_rule(exec::show_shared_plans));
}

#[derive(Debug)]
struct VolatileCtes;

impl AnalyzerRule for VolatileCtes {
    fn name(&self) -> &str {
        Step::VolatileCtes.name()
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        repeated::share_volatile_ctes(plan)
    }
}
