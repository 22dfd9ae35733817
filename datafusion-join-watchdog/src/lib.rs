//! Finds dangerous joins while Apache DataFusion plans a query, and warns or refuses.
//!
//! ```
//! use datafusion::prelude::SessionContext;
//! use datafusion_join_watchdog::{Finding, Reason};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> datafusion::error::Result<()> {
//! let ctx = SessionContext::new();
//! datafusion_join_watchdog::install(&ctx);
//! ctx.sql("SET join_watchdog.action = 'reject'").await?;
//!
//! let product = ctx.sql("SELECT * FROM range(100000) a, range(100000) b").await?;
//! let error = product.create_physical_plan().await.unwrap_err();
//! assert_eq!(Finding::from_error(&error).unwrap().reason, Reason::Cartesian);
//! # Ok(())
//! # }
//! ```
//!
//! Two checks share the estimator of `datafusion-joins-common` and one policy. The analyzer rule knows the sizes that
//! table providers report, and can refuse a query before any table is asked for a scan. The
//! physical check also knows the sizes of files, and the operator and build side that DataFusion
//! chooses for each join. Neither changes the plan.
//!
//! [`Watchdog`] adds listeners and counters, and [`JoinWatchdogConfig`] holds the settings.

mod analyzer;
mod config;
mod describe;
mod finding;
mod guard;
mod install;
mod join;
mod physical;
mod planner;
mod policy;
mod scope;
mod watchdog;

pub use config::{Action, JoinWatchdogConfig};
pub use finding::{Finding, Reason};
pub use install::{install, install_on};
pub use scope::{review, with_statement};
pub use watchdog::{Counters, LOG_TARGET, Watchdog};
