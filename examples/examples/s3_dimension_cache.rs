//! Joins tables on S3 through a dimension cache that outlasts the session, and is never stale.
//!
//! The program starts an S3 server of its own on loopback.

use std::path::Path;

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_joins::replicated_read::{DimensionCache, register_store};
use datafusion_joins_test_s3::{S3Server, bytes_fetched};

const REVENUE: &str = "SELECT sum(price) AS revenue
    FROM 's3://lake/sales.parquet' JOIN 's3://lake/prices.parquet' USING (item)";

/// What an application does when it starts.
fn start(server: &S3Server, cache_folder: &Path) -> Result<SessionContext> {
    let ctx = SessionContext::new().enable_url_table();
    DimensionCache::builder()
        .with_disk(cache_folder)
        .build()
        .install(&ctx);
    datafusion_joins::install(&ctx);
    // Any `ObjectStore` will do. Naming its endpoint is what lets the cache keep its files on disk.
    let url = "s3://lake".parse().expect("a URL");
    register_store(&ctx.runtime_env(), &url, server.store(), &server.endpoint())?;
    Ok(ctx)
}

async fn write(ctx: &SessionContext, table: &str, rows: &str) -> Result<()> {
    let copy = format!("COPY ({rows}) TO 's3://lake/{table}.parquet'");
    ctx.sql(&copy).await?.collect().await.map(drop)
}

/// Shows the revenue, and returns the bytes of the dimension that it fetched.
async fn report(when: &str, ctx: &SessionContext, server: &S3Server) -> Result<usize> {
    ctx.sql(REVENUE).await?.show().await?;
    let fetched = bytes_fetched(&server.take_requests(), "prices");
    println!("{when}: fetched {fetched} bytes of prices.parquet\n");
    Ok(fetched)
}

#[tokio::main]
async fn main() -> Result<()> {
    let (server, folder) = (S3Server::start(), tempfile::tempdir()?);
    let ctx = start(&server, folder.path())?;
    write(
        &ctx,
        "sales",
        "SELECT value % 100 AS item FROM range(10000)",
    )
    .await?;
    write(
        &ctx,
        "prices",
        "SELECT value AS item, 1 AS price FROM range(100)",
    )
    .await?;

    assert!(report("Cold", &ctx, &server).await? > 0);
    assert_eq!(report("Warm", &ctx, &server).await?, 0);

    let ctx = start(&server, folder.path())?;
    assert_eq!(report("After a restart", &ctx, &server).await?, 0);

    write(
        &ctx,
        "prices",
        "SELECT value AS item, 2 AS price FROM range(100)",
    )
    .await?;
    assert!(report("After the prices change", &ctx, &server).await? > 0);

    ctx.sql("SELECT * FROM replicated_read_cache()")
        .await?
        .show()
        .await
}
