//! What the scan keeps of DataFusion's own, and how it is pinned to buckets.

use std::sync::Arc;

use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, collect_partitioned};
use datafusion_bucket_join::BucketScanExec;

use super::lake::*;

#[tokio::test]
async fn plans_are_those_of_a_stock_table_with_another_leaf() {
    let lake = Lake::new();
    lake.open_fixture("fact_b8").await;
    lake.create("stock", "fact_b8", "").await;
    let shape = |plan: String| {
        let leaf = "BucketScanExec: buckets=8/8, hash=spark, key=[k], ";
        plan.replace(leaf, "DataSourceExec: ")
            .replace("stock.", "fact_b8.")
    };
    for pushdown in [false, true] {
        lake.rows(&format!(
            "SET datafusion.execution.parquet.pushdown_filters = {pushdown}"
        ))
        .await;
        for sql in [
            "SELECT v + 1 AS w, id FROM $ WHERE g = 2 AND v < 100 ORDER BY id",
            "SELECT id FROM $ ORDER BY id DESC LIMIT 3",
            "SELECT count(*), min(v), max(v) FROM $",
            "SELECT g, sum(v) FROM $ GROUP BY g ORDER BY g",
        ] {
            let [ours, stock] = ["fact_b8", "stock"].map(|table| sql.replace('$', table));
            assert_eq!(
                shape(lake.explain(&ours).await),
                shape(lake.explain(&stock).await)
            );
            assert_eq!(lake.rows(&ours).await, lake.rows(&stock).await);
        }
    }
    let limited = lake.scan("SELECT * FROM fact_b8 LIMIT 5").await;
    assert_eq!(
        (limited.fetch(), limited.parts().file_buckets.len()),
        (Some(5), 1)
    );
    assert!(limited.pinned(vec![vec![0]]).is_err());
    assert_eq!(
        lake.rows("SELECT * FROM fact_b8 LIMIT 1000").await.len(),
        1000
    );

    lake.rows("SET bucket_join.enabled = false").await;
    let join = "SELECT count(*) FROM (VALUES (1), (2)) d(g) JOIN fact_b8 USING (g)";
    assert_mentions(
        &lake.explain(join).await,
        &["BucketScanExec", "predicate=DynamicFilter"],
    );
}

#[tokio::test]
async fn the_key_is_followed_through_projections() {
    let lake = Lake::new();
    lake.open_fixture("pair_a_b8").await;
    for (select, key) in [
        ("b AS x, id, a", Some(vec![2, 0])),
        ("a + 1 AS a, b", None),
        ("id", None),
    ] {
        let scan = lake.scan(&format!("SELECT {select} FROM pair_a_b8")).await;
        assert_eq!(scan.key_columns(), key, "{select}");
    }
}

async fn rows_by_partition(lake: &Lake, scan: BucketScanExec) -> Vec<usize> {
    let partitions = collect_partitioned(Arc::new(scan), lake.ctx.task_ctx()).await;
    partitions
        .unwrap()
        .iter()
        .map(|it| lines(it).len())
        .collect()
}

#[tokio::test]
async fn a_scan_splits_files_for_all_cores_until_it_is_pinned() {
    let lake = Lake::new();
    lake.open_fixture("dim_b4").await;
    lake.rows("SET datafusion.execution.target_partitions = 7")
        .await;
    lake.rows("SET datafusion.optimizer.repartition_file_min_size = 1")
        .await;
    lake.rows("SET datafusion.execution.batch_size = 16").await;
    let scan = lake.scan("SELECT g, sum(k) FROM dim_b4 GROUP BY g").await;
    assert_eq!(scan.properties().partitioning.partition_count(), 7);

    // The buckets have 154, 128, 150 and 168 rows.
    let pinned = scan
        .pinned(vec![vec![3, 0], vec![], vec![1], vec![2]])
        .unwrap();
    let options = lake.ctx.copied_config();
    assert!(
        pinned
            .repartitioned(16, options.options())
            .unwrap()
            .is_none()
    );
    assert_eq!(pinned.bucket_bytes(), scan.bucket_bytes());
    assert_eq!(
        rows_by_partition(&lake, pinned.clone()).await,
        [322, 0, 128, 150]
    );

    let rebuilt = BucketScanExec::from_parts(pinned.stock_scan(), pinned.parts()).unwrap();
    assert_eq!(rebuilt.groups(), pinned.groups());
    let task = rebuilt.pinned(vec![vec![2], vec![0]]).unwrap();
    assert_eq!(rows_by_partition(&lake, task).await, [150, 154]);
}

#[tokio::test]
async fn a_declared_order_is_written_and_used_while_it_holds() {
    let lake = Lake::new();
    let clauses = format!("(k BIGINT) WITH ORDER (k) {}", options("k", 4, "spark"));
    lake.create("t", "t", &clauses).await;
    lake.rows("INSERT INTO t SELECT value * 7919 % 20000 FROM range(20000)")
        .await;
    let sql = "SELECT k FROM t ORDER BY k";
    assert!(!lake.explain(sql).await.contains("SortExec"));
    let sorted: Vec<_> = (0..20000).map(|k| k.to_string()).collect();
    assert!(lake.rows(sql).await == sorted);

    let scan = lake.scan(sql).await;
    let is_sorted = |groups| {
        let pinned: Arc<dyn ExecutionPlan> = Arc::new(scan.pinned(groups).unwrap());
        pinned.output_ordering().is_some()
    };
    assert!(is_sorted(vec![vec![0], vec![1], vec![2], vec![3]]));
    assert!(!is_sorted(vec![vec![0, 1], vec![2, 3]]));
}
