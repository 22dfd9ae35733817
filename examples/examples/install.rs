//! Installs the joins on a context, then runs a join that is larger than the memory limit.
//!
//! Run it with `cargo run --release --example install`.

use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};

#[tokio::main]
async fn main() -> Result<()> {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(12 << 20, 1.0);
    let config = SessionConfig::new().with_target_partitions(2);
    let ctx = SessionContext::new_with_config_rt(config, runtime.build_arc()?);

    datafusion_joins::install(&ctx);

    // The customers alone take 16 MB, so plain DataFusion stops with "Resources exhausted".
    let sql = "
        WITH customers AS (SELECT value AS id, value % 5 AS discount FROM range(1000000)),
             orders AS (SELECT value / 2 AS customer_id FROM range(2000000))
        SELECT count(*) AS orders, sum(discount) AS discounts
        FROM customers JOIN orders ON id = customer_id";
    let query = ctx.sql(sql).await?;
    query.clone().explain(false, false)?.show().await?;
    query.show().await
}
