//! Tasks that fail, and queries that are cancelled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::datatypes::DataType;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion::physical_plan::collect;
use futures::StreamExt;

use crate::cluster::{Cluster, rows};

fn panicking() -> ScalarUDF {
    let body = |_: &[ColumnarValue]| panic!("boom");
    create_udf(
        "explode",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Volatile,
        Arc::new(body),
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_on_a_worker_is_an_error_and_not_a_short_answer() {
    let cluster = Cluster::with(2, |worker| {
        worker.with_session(|mut builder| {
            builder
                .scalar_functions()
                .get_or_insert_default()
                .push(Arc::new(panicking()));
            builder
        })
    })
    .await;
    cluster.fact_and_dim().await;
    cluster.ctx.register_udf(panicking());
    for sql in [
        "SELECT explode(id) FROM fact",
        "SELECT explode(id), count(*) FROM fact GROUP BY 1",
        "SELECT s FROM fact JOIN (SELECT explode(k) AS k FROM dim) d USING (k)",
    ] {
        let error = cluster.run(sql).await.unwrap_err().to_string();
        assert!(error.contains("boom"), "{sql}: {error}");
    }
    cluster.check_distributed("SELECT id FROM fact").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_query_frees_the_workers_memory() {
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_limit(1 << 30, 1.0)
        .build_arc()
        .unwrap();
    let cluster = Cluster::with(3, |worker| worker.with_runtime(runtime.clone())).await;
    cluster
        .table(
            "t",
            3,
            "SELECT value AS id, value % 3 AS k FROM range(30000)",
        )
        .await;
    for threshold in [1 << 30, 0] {
        for setting in ["threshold", "threshold_rows"] {
            cluster
                .set(&format!(
                    "datafusion.optimizer.hash_join_single_partition_{setting} = {threshold}"
                ))
                .await;
        }
        let endless = cluster
            .ctx
            .sql("SELECT a.id, b.id FROM t a JOIN t b USING (k)")
            .await
            .unwrap();
        let mut batches = endless.execute_stream().await.unwrap();
        batches.next().await.unwrap().unwrap();
        assert!(runtime.memory_pool.reserved() > 0);
        drop(batches);
        let started = Instant::now();
        while runtime.memory_pool.reserved() > 0 {
            assert!(
                started.elapsed() < Duration::from_secs(30),
                "{} bytes are held",
                runtime.memory_pool.reserved()
            );
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        cluster
            .check_distributed("SELECT k, count(*) FROM t GROUP BY k")
            .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_can_run_twice() {
    let cluster = Cluster::new(2).await;
    cluster.fact_and_dim().await;
    let sql = "SELECT id FROM fact ORDER BY id DESC LIMIT 10";
    let plan = cluster
        .ctx
        .sql(sql)
        .await
        .unwrap()
        .create_physical_plan()
        .await
        .unwrap();
    for _ in 0..2 {
        let batches = collect(plan.clone(), cluster.ctx.task_ctx()).await.unwrap();
        assert_eq!(
            batches.iter().map(|batch| batch.num_rows()).sum::<usize>(),
            10
        );
    }
    assert_eq!(rows(&cluster.ctx, sql).await.unwrap()[9], "3990");
}
