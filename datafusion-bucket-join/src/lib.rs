//! Bucketed tables for Apache DataFusion, and joins that leave them where they are.
//!
//! It reads Parquet tables that Spark, Hive, Trino or Iceberg bucketed, and writes them too. Two
//! tables that are bucketed alike are joined a few buckets at a time, with no exchange. If only one
//! is bucketed by the join key, it stays, and the other is routed to its buckets.
//!
//! ```
//! use datafusion::physical_plan::displayable;
//! use datafusion::prelude::SessionContext;
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! # let folder = tempfile::tempdir()?;
//! # let lake = folder.path().display();
//! let ctx = SessionContext::new();
//! datafusion_bucket_join::install(&ctx);
//! for table in ["a", "b"] {
//!     ctx.sql(&format!(
//!         "CREATE EXTERNAL TABLE {table} (k BIGINT) STORED AS PARQUET LOCATION '{lake}/{table}/'
//!          OPTIONS ('bucket.columns' 'k', 'bucket.count' '8', 'bucket.hash' 'spark')"
//!     )).await?;
//!     ctx.sql(&format!("INSERT INTO {table} SELECT * FROM range(100)")).await?.collect().await?;
//! }
//!
//! // Tables this small would get the plain join.
//! ctx.sql("SET bucket_join.force = true").await?;
//! let join = ctx.sql("SELECT * FROM a JOIN b USING (k)").await?;
//! let plan = join.clone().create_physical_plan().await?;
//! assert!(displayable(plan.as_ref()).indent(false).to_string().contains("mode=Colocated"));
//! assert_eq!(join.count().await?, 100);
//! # Ok(())
//! # }
//! ```

mod config;
mod format;
pub mod hash;
mod join;
mod provider;
mod scan;
mod spec;
mod table;
mod write;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::optimizer::AnalyzerRule;
use datafusion::prelude::SessionContext;
use datafusion_joins_common::node::NodeRegistry;
use datafusion_joins_common::rules::Step;

pub use config::{BucketJoinConfig, Verify};
pub use format::staging::wait_for_writes;
pub use join::{BucketAggregateExec, BucketExchangeExec};
pub use provider::{BucketedProvider, with_buckets};
pub use scan::{BucketScanExec, UnusedLayout};
pub use spec::BucketSpec;
pub use table::{BucketCatalog, BucketFile, BucketedTable, BucketedTableBuilder};

/// The rules as plain functions, and the parts of the nodes that they make. They are for a crate
/// that adds syntax, plans for several machines, or sends these nodes to them.
pub mod planning {
    pub use crate::join::{
        BucketRoute, Pairing, Placement, Replicator, Side, use_bucket_joins,
        use_bucket_joins_across,
    };
    pub use crate::scan::{BucketScanParts, UnreadFile};
    pub use crate::table::Maintenance;
    pub use crate::table::prune::selected_buckets;
}

/// Lets `ctx` read, write and join bucketed tables.
///
/// All that is registered is kept, except prepared statements. Installing again does nothing.
pub fn install(ctx: &SessionContext) {
    datafusion_joins_common::install(ctx, install_on);
}

/// Adds bucketed tables, the rule and their settings to `builder`. Call it after `with_config`,
/// `with_default_features` and `with_physical_optimizer_rules`, which replace what is there.
pub fn install_on(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let config = builder.config().get_or_insert_default();
    let extensions = &mut config.options_mut().extensions;
    if extensions.get::<BucketJoinConfig>().is_none() {
        extensions.insert(BucketJoinConfig::default());
    }
    datafusion_segmented_join::planning::register_nodes(&mut builder);
    NodeRegistry::register::<BucketScanExec>(&mut builder);
    NodeRegistry::register::<provider::ProviderScanExec>(&mut builder);
    NodeRegistry::register::<BucketExchangeExec>(&mut builder);
    NodeRegistry::register::<BucketAggregateExec>(&mut builder);
    let rule = Step::BucketJoin.physical_rule(planning::use_bucket_joins);
    Step::BucketJoin.install(&mut builder, rule);
    let statements: Arc<dyn AnalyzerRule + Send + Sync> = Arc::new(table::BucketedStatements);
    Step::BucketedStatements.install(&mut builder, statements);
    table::install_function(&mut builder);
    table::install_factory(builder)
}
