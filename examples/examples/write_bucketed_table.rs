//! Writes a bucketed and partitioned table from Rust, and reopens it from SQL.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_joins::bucket_join::hash::Spark;
use datafusion_joins::bucket_join::{BucketSpec, BucketedTable};

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new();
    datafusion_joins::install(&ctx);
    let folder = tempfile::tempdir()?;
    let location = folder.path().display().to_string();

    let sales =
        "SELECT value % 500 AS customer, value AS amount, value % 2 AS shop FROM range(10000)";
    let sales = ctx.sql(sales).await?;
    let table = BucketedTable::builder(&location)
        .with_spec(BucketSpec::try_new(["customer"], 16, Arc::new(Spark))?)
        .with_schema(sales.schema().inner().clone())
        .with_partition_columns(["shop"])
        .open(&ctx.state())
        .await?;
    println!("wrote {} rows", table.append(sales).await?);

    // The folder records its layout, so it needs no options. The filter reads one bucket of 16.
    let create = format!("CREATE EXTERNAL TABLE sales STORED AS PARQUET LOCATION '{location}'");
    ctx.sql(&create).await?;
    let query = "SELECT sum(amount) FROM sales WHERE customer = 42";
    ctx.sql(&format!("EXPLAIN FORMAT TREE {query}"))
        .await?
        .show()
        .await?;
    ctx.sql(query).await?.show().await
}
