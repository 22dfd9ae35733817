//! Bucketed copies of TPC-H's two large tables.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_bucket_join::hash::{BucketHash, Spark};
use datafusion_bucket_join::{BucketSpec, BucketedTable};

/// Joins the tables that are registered as `l` and `o`.
pub const JOIN: &str = "SELECT count(*), sum(l_extendedprice), sum(o_totalprice) FROM l JOIN o ON l_orderkey = o_orderkey";

/// Some columns of a table, the first of which is the bucket key.
#[derive(Clone, Copy)]
pub struct Source {
    name: &'static str,
    query: &'static str,
}

impl Source {
    /// The line items.
    pub const LINEITEM: Self = Self {
        name: "lineitem",
        query: "SELECT l_orderkey, l_quantity, l_extendedprice, l_shipdate FROM lineitem",
    };
    /// The line items, every other one of which belongs to the first order.
    pub const SKEWED_LINEITEM: Self = Self {
        name: "skewed_lineitem",
        query: "SELECT CASE WHEN l_partkey % 2 = 0 THEN 1 ELSE l_orderkey END AS l_orderkey,
                       l_quantity, l_extendedprice, l_shipdate FROM lineitem",
    };
    /// The orders.
    pub const ORDERS: Self = Self {
        name: "orders",
        query: "SELECT o_orderkey, o_custkey, o_totalprice, o_orderdate FROM orders",
    };

    /// The folder of a copy in `buckets` buckets by Spark's hash, which is written if it is missing.
    /// `dir` holds the TPC-H tables.
    pub async fn copy(self, dir: &Path, buckets: u32) -> Result<PathBuf> {
        self.copy_by(dir, buckets, Arc::new(Spark)).await
    }

    /// [`Self::copy`] by any `hash`.
    pub async fn copy_by(
        self,
        dir: &Path,
        buckets: u32,
        hash: Arc<dyn BucketHash>,
    ) -> Result<PathBuf> {
        let whole = dir.join(format!("_bucketed/{}_{buckets}_{}", self.name, hash.name()));
        if whole.exists() {
            return Ok(whole);
        }
        let ctx = SessionContext::new();
        for table in ["lineitem", "orders"] {
            let file = dir.join(format!("{table}.parquet"));
            ctx.register_parquet(table, file.to_string_lossy(), Default::default())
                .await?;
        }
        let rows = ctx.sql(self.query).await?;
        let schema = rows.schema().inner().clone();
        // The folder gets its name only when it is whole.
        let partial = whole.with_extension(format!("{}.partial", std::process::id()));
        let table = BucketedTable::builder(location(&partial))
            .with_spec(BucketSpec::try_new(
                [schema.field(0).name()],
                buckets,
                hash,
            )?)
            .with_schema(schema);
        ctx.register_table("copy", Arc::new(table.open(&ctx.state()).await?))?;
        rows.write_table("copy", Default::default()).await?;
        fs::rename(partial, &whole)?;
        Ok(whole)
    }
}

/// Registers `path` as `name`: a bucketed copy if `is_bucketed`, or else as plain Parquet.
pub async fn register(
    ctx: &SessionContext,
    name: &str,
    path: &Path,
    is_bucketed: bool,
) -> Result<()> {
    ctx.deregister_table(name)?;
    if !is_bucketed {
        return ctx
            .register_parquet(name, location(path), Default::default())
            .await;
    }
    let table = BucketedTable::builder(location(path))
        .open(&ctx.state())
        .await?;
    ctx.register_table(name, Arc::new(table)).map(drop)
}

fn location(path: &Path) -> String {
    format!(
        "{}{}",
        path.display(),
        if path.is_file() { "" } else { "/" }
    )
}
