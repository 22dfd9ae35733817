//! Memory limits, and rows that are dropped early.

use std::sync::Arc;

use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::prelude::SessionContext;
use datafusion_bucket_join::BucketExchangeExec;
use datafusion_segmented_join::JoinMode::{BucketShuffle, Colocated};
use datafusion_segmented_join::SegmentedHashJoinExec;
use futures::StreamExt;

use super::pair::{Pair, Plan, set};
use crate::table::lake::assert_mentions;

const LIMIT: usize = 2 << 20;

fn metrics<Node: ExecutionPlan>(plan: &Plan) -> MetricsSet {
    plan.each(|node: &Node| node.metrics().unwrap()).remove(0)
}

/// Tables larger than the limit, which is set once they are written.
async fn under_limit(disk: DiskManagerMode) -> Pair {
    let mut pair = Pair::new().await;
    pair.keys("one", "spark 1 k", 170_000).await;
    pair.keys("many", "spark 64 k", 170_000).await;
    pair.keys("plain", "plain", 170_000).await;
    pair.keys("few", "spark 4 k", 100).await;
    set(&pair.lake, "datafusion.execution.batch_size", 1024).await;
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(GreedyMemoryPool::new(LIMIT)))
        .with_disk_manager_builder(DiskManagerBuilder::default().with_mode(disk));
    let state = pair.lake.ctx.clone().into_state_builder();
    pair.lake.ctx =
        SessionContext::from(state.with_runtime_env(runtime.build_arc().unwrap()).build());
    pair
}

fn sums(left: &str, right: &str) -> String {
    format!("SELECT count(*), sum(l.v), sum(r.v) FROM {left} l FULL JOIN {right} r ON l.k = r.k")
}

#[tokio::test(flavor = "multi_thread")]
async fn an_oversized_bucket_and_a_routed_side_spill() {
    let pair = under_limit(DiskManagerMode::OsTmpDirectory).await;
    let plan = pair.expect(&sums("one", "one"), &[Colocated]).await;
    assert!(metrics::<SegmentedHashJoinExec>(&plan).spilled_rows() > Some(0));
    for sql in [sums("many", "plain"), sums("plain", "many")] {
        let plan = pair.expect(&sql, &[BucketShuffle]).await;
        assert!(metrics::<BucketExchangeExec>(&plan).spilled_rows() > Some(0));
        assert_eq!(pair.lake.ctx.runtime_env().memory_pool.reserved(), 0);
    }
}

#[tokio::test]
async fn without_a_disk_the_routed_side_is_refused_by_name() {
    let pair = under_limit(DiskManagerMode::Disabled).await;
    // A larger build side could run out of memory first.
    let error = pair.lake.error(&sums("few", "plain")).await;
    assert_mentions(&error, &["Resources exhausted", "BucketExchange"]);
}

#[tokio::test]
async fn partitions_can_be_read_one_after_another() {
    let pair = Pair::new().await;
    pair.keys("a", "spark 16 k", 400).await;
    pair.keys("plain", "plain", 30_000).await;
    let sql = "SELECT * FROM a RIGHT JOIN plain p ON a.k = p.k";
    let plan = Plan(pair.lake.plan(sql).await);
    assert_eq!(plan.modes(), [BucketShuffle]);
    let mut rows = 0;
    for partition in 0..plan.0.properties().partitioning.partition_count() {
        let mut batches = plan.0.execute(partition, pair.lake.ctx.task_ctx()).unwrap();
        while let Some(batch) = batches.next().await {
            rows += batch.unwrap().num_rows();
        }
    }
    let count = format!("SELECT count(*) FROM ({})", sql.replace('*', "a.v"));
    pair.check(&count).await;
    assert_eq!(rows.to_string(), pair.lake.row(&count).await);
}

#[tokio::test]
async fn rows_for_an_empty_bucket_are_dropped_unless_they_are_emitted() {
    let pair = Pair::new().await;
    pair.table("a", "hive-v1 4 k", "SELECT value * 4 k FROM range(50)")
        .await;
    pair.table("plain", "plain", "SELECT value k FROM range(100)")
        .await;
    for (join, dropped) in [("INNER", 75), ("LEFT", 75), ("RIGHT", 0)] {
        let sql = format!("SELECT * FROM a {join} JOIN plain p ON a.k = p.k");
        let plan = pair.expect(&sql, &[BucketShuffle]).await;
        let metric = metrics::<BucketExchangeExec>(&plan).sum_by_name("dropped_rows");
        assert_eq!(metric.unwrap().as_usize(), dropped, "{join}");
    }
}
