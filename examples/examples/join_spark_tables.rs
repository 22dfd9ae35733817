//! Joins tables that Spark wrote with `bucketBy(8, "k")`, with no exchange.
//!
//! Run it with `cargo run --example join_spark_tables`.

use datafusion::error::Result;
use datafusion::prelude::SessionContext;

const LAKE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../datafusion-bucket-join/tests/bucket_join/data/tables"
);

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new();
    datafusion_joins::install(&ctx);

    // Spark keeps the layout in its metastore, so it has to be declared here.
    for (table, folder) in [("fact", "fact_b8"), ("dim", "dim_b8")] {
        ctx.sql(&format!(
            "CREATE EXTERNAL TABLE {table} STORED AS PARQUET LOCATION '{LAKE}/{folder}/'
             OPTIONS ('bucket.columns' 'k', 'bucket.count' '8', 'bucket.hash' 'spark')"
        ))
        .await?;
    }

    // Tables this small would get the plain join, and EXPLAIN would say so.
    ctx.sql("SET bucket_join.force = true").await?;
    ctx.sql("SET datafusion.explain.format = 'tree'").await?;

    let sql = "
        SELECT fact.k, count(*) AS pairs, sum(fact.v * dim.v) AS total
        FROM fact JOIN dim ON fact.k = dim.k
        GROUP BY fact.k ORDER BY total DESC LIMIT 5";
    ctx.sql(&format!("EXPLAIN {sql}")).await?.show().await?;
    ctx.sql(sql).await?.show().await
}
