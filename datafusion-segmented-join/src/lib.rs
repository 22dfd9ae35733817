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
//!
//! [`install`] adds rules that put a [`SegmentedHashJoinExec`] in place of each hash join, nested
//! loop and cross join, as
//! [`SegmentedJoinConfig`] says, and a [`RuntimeFilterExec`] above the scans that it probes. It also
//! adds the join order and the right answers of `datafusion-join-optimizer`. The three modules are for
//! crates that build on the operator, as bucket joins and replicated reads do.

mod condition;
mod config;
mod deep_plans;
mod exec;
mod float_bounds;
mod gather;
mod hardware;
mod install;
mod join;
mod memory;
mod operators;
pub mod overlay;
pub mod planning;
mod runtime_filter;
mod scan;
pub mod scatter;
mod spill;
mod table;
pub mod table_cache;
mod tasks;
mod testing;

pub use config::SegmentedJoinConfig;
pub use exec::{BucketPairing, Guarantees, JoinIndex, JoinMode, SegmentedHashJoinExec};
pub use install::{install, install_on};
pub use runtime_filter::RuntimeFilterExec;
#[doc(hidden)]
pub use testing::{ProcessLimit, SegmentedColumn, TestMode};
