//! Reads Apache Iceberg and Delta Lake tables in Apache DataFusion, for the joins of `datafusion-joins`.
//!
//! The formats' own libraries parse the metadata. The data files are read by the session's Parquet scan,
//! through its object stores. Each format is a cargo feature: `iceberg` and `delta`.
//!
//! ```no_run
//! use datafusion::prelude::SessionContext;
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! let ctx = SessionContext::new();
//! datafusion_joins_lake::install(&ctx);
//! ctx.sql("CREATE EXTERNAL TABLE orders STORED AS DELTA LOCATION 'lake/orders'").await?;
//! ctx.sql("SELECT count(*) FROM orders").await?.show().await?;
//! # Ok(())
//! # }
//! ```
//!
//! A [`LakeTable`] is the same table from Rust. With the `iceberg` feature, `IcebergCatalog` gives all
//! the tables of a REST catalog.

// What the formats share has parts that only one of them needs.
#![cfg_attr(not(all(feature = "iceberg", feature = "delta")), allow(unused))]

#[cfg(feature = "delta")]
mod delta;
mod factory;
#[cfg(feature = "iceberg")]
mod iceberg;
mod location;
mod plain_folders;
mod planner;
mod scan;
mod snapshot;
mod table;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use datafusion_joins_common::planner::take_planner;

#[cfg(feature = "iceberg")]
pub use self::iceberg::IcebergCatalog;
pub use datafusion_joins_common::table_format::TableFormat;
use plain_folders::PlainFolders;
pub use table::{AsOf, LakeTable};

/// Lets `ctx` open lake tables, and stops it from reading their folders as plain Parquet.
///
/// All that is registered is kept, except prepared statements. Installing again does nothing.
pub fn install(ctx: &SessionContext) {
    datafusion_joins_common::install(ctx, install_on);
}

/// [`install`] for a session that is being built. Call it after `with_config`, `with_default_features`
/// and `with_query_planner`, which replace what is there.
pub fn install_on(builder: SessionStateBuilder) -> SessionStateBuilder {
    let mut builder = datafusion_bucket_join::install_on(builder);
    let config = builder.config().get_or_insert_default();
    if config.get_extension::<PlainFolders>().is_some() {
        return builder;
    }
    let folders = Arc::new(PlainFolders::default());
    config.set_extension(folders.clone());
    factory::install(&mut builder, folders.clone());
    let inner = take_planner(&mut builder);
    builder.with_query_planner(Arc::new(planner::LakePlanner { inner, folders }))
}
