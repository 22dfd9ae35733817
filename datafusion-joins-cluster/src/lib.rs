//! Runs [`datafusion_joins`] on a cluster, and moves only the bytes that must move.
//!
//! A [`Coordinator`] plans each query, and [`Worker`]s run its stages. Scheduling and transport are
//! [`datafusion_distributed`]'s. This crate adds colocated, bucket shuffle and replicated joins, a
//! shared token, TLS, and recovery from a lost worker.
//!
//! ```
//! use datafusion::prelude::SessionContext;
//! use datafusion_joins_cluster::{Coordinator, Security, Token, Worker};
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! let security = Security::new().with_token(Token::random());
//!
//! // In each worker process:
//! let server = Worker::new(security.clone()).bind(([127, 0, 0, 1], 0).into()).await?;
//! let url = server.url().clone();
//! tokio::spawn(server.serve());
//!
//! // In the application:
//! let ctx = SessionContext::new();
//! let coordinator = Coordinator::new([url], security)?;
//! coordinator.install(&ctx);
//! assert_eq!(coordinator.available_workers().await?.len(), 1);
//! # Ok(())
//! # }
//! ```

mod buckets;
mod codec;
mod coordinator;
mod link;
mod planning;
mod portable;
mod query;
mod roster;
mod scans;
mod security;
mod setup;
mod stores;
mod user_token;
mod worker;

pub use coordinator::Coordinator;
pub use security::{Security, Token};
pub use stores::StoreAccess;
pub use worker::{Server, Worker};

use datafusion_joins_common::Plan;

/// What a coordinator and its workers must agree on: plans are encoded for one version alone.
fn version() -> String {
    let (ours, theirs) = (env!("CARGO_PKG_VERSION"), datafusion::DATAFUSION_VERSION);
    format!("datafusion-joins {ours} on DataFusion {theirs}")
}
