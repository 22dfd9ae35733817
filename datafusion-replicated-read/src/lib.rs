//! Replicated reads for Apache DataFusion, with a dimension cache that is never stale.
//!
//! Each process reads a join's small tables straight from object storage, all at the same time, and
//! keeps both their bytes and the hash tables built from them. Every query checks the files' versions
//! first.
//!
//! ```
//! use std::sync::Arc;
//!
//! use datafusion::prelude::SessionContext;
//! use datafusion_replicated_read::DimensionCache;
//! use object_store::memory::InMemory;
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! let ctx = SessionContext::new().enable_url_table();
//! datafusion_replicated_read::install(&ctx);
//! ctx.register_object_store(&"s3://lake".parse().unwrap(), Arc::new(InMemory::new()));
//! let copy = "COPY (SELECT * FROM range(100)) TO 's3://lake/dimension.parquet'";
//! ctx.sql(copy).await?.collect().await?;
//!
//! let sql = "SELECT * FROM 's3://lake/dimension.parquet' JOIN range(50, 5000) USING (value)";
//! assert_eq!(ctx.sql(sql).await?.count().await?, 50);
//! assert!(!DimensionCache::global().entries().is_empty());
//! # Ok(())
//! # }
//! ```

mod cache;
mod config;
mod exec;
mod functions;
mod install;
mod metrics;
mod not_replicated;
mod pinning;
mod planning;
mod storage;

pub use cache::{CacheEntry, CacheLayer, CacheMemoryExec, DimensionCache, DimensionCacheBuilder};
pub use config::ReplicatedReadConfig;
pub use exec::{PinnedFile, ReplicatedReadExec};
pub use install::{install, install_on};
pub use not_replicated::NotReplicated;
pub use pinning::{pin_scan, pinned_files};
pub use planning::{
    JoinVerdict, replica_for_workers, replicate_for_workers, replication_verdicts,
    use_replicated_reads,
};
pub use storage::register_store;
