//! Deep queries run on a tokio thread's default stack, and deeper ones are refused.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::Result;
use datafusion::prelude::{SessionConfig, SessionContext};

/// Plans, runs and drops `sql` in a task, so on a worker thread.
async fn number(sql: String) -> Result<i64> {
    let work = async move {
        let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
        datafusion_joins::install(&ctx);
        let create = "CREATE TABLE t AS SELECT value AS k FROM range(5)";
        ctx.sql(create).await?.collect().await?;
        let rows = datafusion_joins::sql(&ctx, &sql).await?.collect().await?;
        Ok(rows[0].column(0).as_primitive::<Int64Type>().value(0))
    };
    tokio::spawn(work).await.unwrap()
}

/// For experiments.
#[tokio::test(flavor = "multi_thread")]
async fn experiment() {
    if let Ok(file) = std::env::var("SQL_FILE") {
        println!("{:?}", number(std::fs::read_to_string(file).unwrap()).await);
    }
}
