//! TPC-H on worker processes, against stock DataFusion on one machine.

use std::path::Path;
use std::sync::Arc;

use datafusion::physical_plan::displayable;
use datafusion::prelude::SessionContext;
use datafusion_joins::bucket_join::hash::Spark;
use datafusion_joins::bucket_join::{BucketSpec, BucketedTable};
use datafusion_joins_workloads::{Side, tpch};

use crate::dfjoin::Dfjoin;
use crate::workers::{WorkerProcess, urls};

const SCALE: f64 = 0.01;

/// Checks all queries on 1, 2, 3 and 5 workers, and returns the plans.
async fn check_queries(dir: &Path, setting: &str) -> String {
    let dfjoin = Dfjoin::new();
    let workers = WorkerProcess::several(&dfjoin, 5, &[]);
    // The coordinator is this process, whose home folder is not that of the workers.
    let token = dfjoin.dir().join(".dfjoin_token").display().to_string();
    let mut plans = String::new();
    for count in [1, 2, 3, 5] {
        let engines = datafusion_joins_cli::engines_with_tables(
            dir,
            &[
                "--workers",
                &urls(&workers[..count]),
                "--token-file",
                &token,
            ],
        )
        .await
        .unwrap();
        engines
            .prepare("SET datafusion.execution.target_partitions = 2")
            .await
            .unwrap();
        engines.run(Side::Ours, setting).await.unwrap();
        if count % 2 == 1 {
            // At this scale, the engine would broadcast nearly every build side.
            for limit in ["threshold = 4096", "threshold_rows = 200"] {
                engines
                    .run(
                        Side::Ours,
                        &format!("SET datafusion.optimizer.hash_join_single_partition_{limit}"),
                    )
                    .await
                    .unwrap();
            }
        }
        for (number, sql) in tpch::queries(SCALE) {
            let comparison = engines.compare(&sql, 1).await.unwrap();
            assert_eq!(comparison.fault, None, "q{number} on {count}");
            let query = engines.contexts()[1].sql(&sql).await.unwrap();
            let plan = query.create_physical_plan().await.unwrap();
            let plan = displayable(plan.as_ref()).indent(true).to_string();
            assert!(
                plan.starts_with("ClusterExec"),
                "q{number} on {count}: {plan}"
            );
            plans += &plan;
        }
    }
    plans
}

#[tokio::test(flavor = "multi_thread")]
async fn plain_tables_give_single_machine_rows() {
    let dir = tempfile::tempdir().unwrap();
    tpch::dataset(SCALE).write(dir.path()).unwrap();
    let plans = check_queries(dir.path(), crate::workers::SPREAD).await;
    assert!(plans.contains("mode=Shared") && plans.contains("mode=Partitioned"));
}

#[tokio::test(flavor = "multi_thread")]
async fn bucketed_tables_give_single_machine_rows() {
    let dfjoin = Dfjoin::new();
    tpch::dataset(SCALE)
        .write(&dfjoin.dir().join("plain"))
        .unwrap();
    let ctx = SessionContext::new();
    for (table, key, count) in [
        ("lineitem", "l_orderkey", 16),
        ("orders", "o_orderkey", 8),
        ("customer", "c_custkey", 5),
        ("part", "p_partkey", 6),
        ("partsupp", "ps_partkey", 6),
        ("supplier", "s_suppkey", 3),
        ("nation", "n_nationkey", 2),
        ("region", "r_regionkey", 1),
    ] {
        let file = format!("{}/plain/{table}.parquet", dfjoin.dir().display());
        let rows = ctx.read_parquet(file, Default::default()).await.unwrap();
        let copy = BucketedTable::builder(format!("{}/bucketed/{table}/", dfjoin.dir().display()))
            .with_spec(BucketSpec::try_new([key], count, Arc::new(Spark)).unwrap())
            .with_schema(rows.schema().inner().clone());
        ctx.register_table(table, Arc::new(copy.open(&ctx.state()).await.unwrap()))
            .unwrap();
        rows.write_table(table, Default::default()).await.unwrap();
    }
    let plans = check_queries(
        &dfjoin.dir().join("bucketed"),
        "SET bucket_join.force = true",
    )
    .await;
    assert!(plans.contains("mode=Colocated") && plans.contains("BucketSendExec"));
}
