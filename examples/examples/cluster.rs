//! Runs a join on three workers, and shows its stages and the bytes that it moved.
//!
//! The workers run in this process here. In a cluster, each is a process on a machine of its own.
//! Run it with `cargo run --release --example cluster`.

use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_joins_cluster::{Coordinator, Security, Token, Worker};

#[tokio::main]
async fn main() -> Result<()> {
    let security = Security::new().with_token(Token::random());
    let mut urls = Vec::new();
    for _ in 0..3 {
        let server = Worker::new(security.clone())
            .bind(([127, 0, 0, 1], 0).into())
            .await?;
        urls.push(server.url().clone());
        tokio::spawn(server.serve());
    }

    let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
    Coordinator::new(urls, security)?.install(&ctx);

    let folder = tempfile::tempdir()?;
    for (table, rows) in [
        ("orders", "range(20000)"),
        ("customers", "range(0, 20000, 10)"),
    ] {
        let file = folder.path().join(format!("{table}.parquet"));
        let file = file.to_string_lossy();
        ctx.sql(&format!("COPY (SELECT value AS k FROM {rows}) TO '{file}'"))
            .await?
            .collect()
            .await?;
        ctx.register_parquet(table, file, Default::default())
            .await?;
    }

    // Tables this small would otherwise be joined on the coordinator.
    ctx.sql("SET distributed.file_scan_config_bytes_per_partition = 1")
        .await?;
    let query = ctx
        .sql("SELECT count(*) FROM orders JOIN customers USING (k)")
        .await?;
    query.clone().explain(false, true)?.show().await?;
    query.show().await
}
