//! A fast hash join for Apache DataFusion that never dies of its size.
//!
//! The build side stays in segments, so it is never copied whole and never overflows an offset. All
//! partitions build one table together, so that neither input is repartitioned. When memory is
//! short, the join spills.
//!
//! ```
//! use datafusion::prelude::SessionContext;
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! let ctx = SessionContext::new();
//! datafusion_segmented_join::install(&ctx);
//!
//! let sql = "SELECT * FROM range(100) a JOIN range(50, 200) b ON a.value = b.value";
//! assert_eq!(ctx.sql(sql).await?.count().await?, 50);
//! # Ok(())
//! # }
//! ```

mod config;
mod exec;
mod gather;
mod hardware;
mod join;
mod memory;
mod ordering;
#[doc(hidden)]
pub mod planning;
mod runtime_filter;
mod spill;
mod table;
#[doc(hidden)]
pub mod table_cache;
mod tasks;
mod testing;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::prelude::SessionContext;

pub use config::SegmentedJoinConfig;
#[doc(hidden)]
pub use exec::BucketPairing;
pub use exec::{JoinMode, SegmentedHashJoinExec};
#[doc(hidden)]
pub use ordering::estimated_size;
use planning::rule::SegmentedJoinRule;
#[doc(hidden)]
pub use planning::rule::use_segmented_joins;
#[doc(hidden)]
pub use runtime_filter::{RuntimeFilterExec, add_runtime_filters};
#[doc(hidden)]
pub use spill::scatter;
#[doc(hidden)]
pub use tasks::in_parallel;
#[doc(hidden)]
pub use testing::{SegmentedColumn, TestMode};

/// Runs the hash joins of `ctx` on [`SegmentedHashJoinExec`] from now on.
///
/// All that is registered is kept, except prepared statements. Installing again does nothing.
pub fn install(ctx: &SessionContext) {
    let rule = SegmentedJoinRule;
    let is_ours = |name: &str| name == rule.name();
    if !ctx
        .state_ref()
        .read()
        .physical_optimizers()
        .iter()
        .any(|present| is_ours(present.name()))
    {
        planning::rebuild_context(ctx, install_on);
    }
}

/// Adds the rules and their settings to `builder`. Call it after `with_config` and
/// `with_physical_optimizer_rules`, which replace what is there.
pub fn install_on(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let extensions = &mut builder
        .config()
        .get_or_insert_default()
        .options_mut()
        .extensions;
    if extensions.get::<SegmentedJoinConfig>().is_none() {
        extensions.insert(SegmentedJoinConfig::default());
    }
    let builder = ordering::install_on(builder);
    planning::insert_rule(builder, Arc::new(SegmentedJoinRule), &[])
}
