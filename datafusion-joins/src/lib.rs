//! Warehouse joins for [Apache DataFusion](https://datafusion.apache.org), installed with one call.
//!
//! ```
//! use datafusion::prelude::SessionContext;
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! let ctx = SessionContext::new();
//! datafusion_joins::install(&ctx);
//!
//! let sql = "SELECT * FROM range(10) a JOIN range(5, 20) b USING (value)";
//! assert_eq!(datafusion_joins::sql(&ctx, sql).await?.count().await?, 5);
//! # Ok(())
//! # }
//! ```
//!
//! Plain `ctx.sql` and `DataFrame`s get the same joins. [`sql()`] adds what needs a statement's syntax.
//!
//! Each feature is a crate that also installs alone, and is re-exported here as a module.
//! [`report`] says how each join of a query runs, and why.

pub mod report;

mod sql;

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;

pub use datafusion_bucket_join as bucket_join;
pub use datafusion_join_optimizer::AsOfJoin;
pub use datafusion_join_watchdog as join_watchdog;
pub use datafusion_joins_lake as lake;
pub use datafusion_replicated_read as replicated_read;
pub use datafusion_segmented_join as segmented_join;
pub use sql::{sql, statement_to_plan};

/// Installs every feature on an existing context.
///
/// The context keeps its tables, functions, rules and settings, but not its prepared statements.
/// Installing again changes nothing, and keeps those too.
pub fn install(ctx: &SessionContext) {
    datafusion_joins_common::install(ctx, install_on);
    // Given the context, the watchdog follows the optimizer rules that it gains and loses later.
    join_watchdog::install(ctx);
}

/// Installs every feature on a session that is being built.
///
/// Call it after `with_config` and the calls that replace whole rule lists, which would drop
/// what it adds.
///
/// ```
/// use datafusion::execution::SessionStateBuilder;
/// use datafusion::prelude::SessionContext;
///
/// let builder = SessionStateBuilder::new().with_default_features();
/// let ctx = SessionContext::from(datafusion_joins::install_on(builder).build());
/// ```
pub fn install_on(builder: SessionStateBuilder) -> SessionStateBuilder {
    let builder = replicated_read::install_on(builder);
    let builder = bucket_join::install_on(builder);
    let builder = segmented_join::install_on(builder);
    let builder = lake::install_on(builder);
    // Last, since it optimizes a copy of each plan with the rules that the others have added.
    join_watchdog::install_on(builder)
}
