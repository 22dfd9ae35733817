//! TPC-H on worker processes, against stock DataFusion on one machine.

use std::path::Path;

use datafusion::physical_plan::displayable;
use datafusion_joins_cli::workload::{Engines, Side, tpch};

use crate::dfjoin::Dfjoin;
use crate::workers::{WorkerProcess, urls};

const SCALE: f64 = 0.01;

/// Checks all queries on 1, 2, 3 and 5 workers, and returns the plans.
async fn check_queries(dir: &Path, setting: &str) -> String {
    let dfjoin = Dfjoin::new();
    let workers = WorkerProcess::several(&dfjoin, 5, &[]);
    let mut plans = String::new();
    for count in [1, 2, 3, 5] {
        let engines = Engines::open_with(dir, &["--workers", &urls(&workers[..count])])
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
