//! Output streams that are dropped, left unpolled, or read one after another.

use std::sync::Arc;
use std::time::Duration;

use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream};
use datafusion_segmented_join::{SegmentedHashJoinExec, TestMode};
use futures::{StreamExt, TryStreamExt};

use crate::session::{
    Plan, assert_all_released, config, execute, installed, installed_on, limited, metric, plan,
};

fn join_in(mut plan: Plan) -> Plan {
    while !plan.is::<SegmentedHashJoinExec>() {
        plan = plan.children()[0].clone();
    }
    plan
}

/// On one thread, the timeout can fire only if the join yields.
#[tokio::test]
async fn a_cancelled_join_stops_and_frees_everything() {
    let endless = "range(1000000000000)";
    for partitions in [1, 3] {
        for tables in [
            format!("{endless} a JOIN range(10) b ON a.value = b.value"),
            format!("range(100000) a LEFT JOIN {endless} b ON a.value = b.value"),
            format!("range(10) a JOIN {endless} b ON a.value = -1 - b.value"),
            "range(20000) a JOIN range(10000000) b ON a.value / 20000 = b.value / 10000000 AND a.value + b.value < 0".to_owned(),
        ] {
            let ctx = installed_on(config(partitions).with_batch_size(512), limited(4 << 20));
            let plan = plan(&ctx, &format!("SELECT count(*) FROM {tables}")).await;
            let mut stream = execute_stream(plan, ctx.task_ctx()).unwrap();
            assert!(tokio::time::timeout(Duration::from_millis(150), stream.next()).await.is_err());
            drop(stream);
            assert_all_released(&ctx.runtime_env()).await;
        }
    }
}

#[tokio::test]
async fn small_tables_are_built_before_a_poll_unless_memory_is_short() {
    for (runtime, built_early) in [(Arc::default(), 30), (limited(16 << 20), 0)] {
        let ctx = installed_on(config(1), runtime);
        execute(&ctx, "CREATE TABLE a AS SELECT value AS x FROM range(10); CREATE TABLE b AS SELECT value AS y FROM range(20)").await;
        let sql = "SELECT * FROM a JOIN (SELECT * FROM b JOIN range(100) ON y = value % 50) p ON x = value / 2";
        let plan = plan(&ctx, sql).await;
        let stream = execute_stream(plan.clone(), ctx.task_ctx()).unwrap();
        // The runtime has one thread, so every task that is ready runs meanwhile.
        tokio::time::sleep(Duration::from_millis(20)).await;
        let built = metric(&plan, "SegmentedHashJoinExec", "build_input_rows");
        assert_eq!(built, built_early);
        let batches: Vec<_> = stream.try_collect().await.unwrap();
        assert_eq!(batches.iter().map(|it| it.num_rows()).sum::<usize>(), 20);
    }
}

#[tokio::test]
async fn no_partition_waits_for_a_sibling() {
    for mode in [
        TestMode::default(),
        TestMode::default().with_forced_spill(1 << 20),
    ] {
        let ctx = installed(config(3).with_batch_size(50).with_extension(Arc::new(mode)));
        execute(&ctx, "CREATE TABLE a AS SELECT value AS x FROM range(1000); CREATE TABLE b AS SELECT value AS y FROM range(400, 2000)").await;
        for (join, expected) in [
            ("JOIN", 600),
            ("LEFT JOIN", 1000),
            ("FULL JOIN", 2000),
            ("LEFT ANTI JOIN", 400),
        ] {
            let join = join_in(plan(&ctx, &format!("SELECT * FROM a {join} b ON x = y")).await);
            assert_eq!(join.output_partitioning().partition_count(), 3);
            let mut rows = 0;
            for partition in 0..3 {
                let batches: Vec<_> = join
                    .execute(partition, ctx.task_ctx())
                    .unwrap()
                    .try_collect()
                    .await
                    .unwrap();
                rows += batches.iter().map(|batch| batch.num_rows()).sum::<usize>();
            }
            assert_eq!(rows, expected);
            assert_all_released(&ctx.runtime_env()).await;
        }
    }
}

#[tokio::test]
async fn a_partition_dropped_during_the_build_takes_no_rows_with_it() {
    let ctx = installed(config(2).with_batch_size(50));
    let join = join_in(
        plan(
            &ctx,
            "SELECT * FROM range(50000) a LEFT ANTI JOIN range(10) b ON a.value = b.value",
        )
        .await,
    );
    let mut first = join.execute(0, ctx.task_ctx()).unwrap();
    assert!(futures::poll!(first.next()).is_pending());
    drop(first);
    tokio::task::yield_now().await;
    let batches: Vec<_> = join
        .execute(1, ctx.task_ctx())
        .unwrap()
        .try_collect()
        .await
        .unwrap();
    assert_eq!(
        batches.iter().map(|batch| batch.num_rows()).sum::<usize>(),
        49990
    );
}
