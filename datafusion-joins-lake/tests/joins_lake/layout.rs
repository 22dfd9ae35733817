//! Buckets, partitions and bounds from the metadata.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;

use crate::lake::Lake;

async fn files_read(lake: &Lake, sql: &str) -> usize {
    let plan = lake
        .ctx
        .sql(sql)
        .await
        .unwrap()
        .create_physical_plan()
        .await;
    let mut paths = std::collections::HashSet::new();
    let visited = plan.unwrap().apply(|node| {
        let source = node.downcast_ref().map(DataSourceExec::data_source);
        if let Some(scan) = source.and_then(|it| it.downcast_ref::<FileScanConfig>()) {
            let files = scan.file_groups.iter().flat_map(|it| it.iter());
            paths.extend(files.map(|it| it.path().clone()));
        }
        Ok(TreeNodeRecursion::Continue)
    });
    visited.map(|_| paths.len()).unwrap()
}

#[tokio::test]
async fn tables_with_one_transform_join_colocated_and_one_alone_by_shuffle() {
    let lake = Lake::new();
    lake.rows("SET bucket_join.force = true").await;
    let kept = lake.open("ice_bucketed").await.rows.len();
    for (other, mode) in [
        ("ice_positions", "mode=Colocated"),
        ("ice_renamed", "mode=Colocated"),
        ("delta_vectors", "mode=BucketShuffle"),
        // Only its newer files have buckets.
        ("ice_evolved", "mode=BucketShuffle"),
    ] {
        lake.open(other).await;
        let sql = format!("SELECT count(*) FROM ice_bucketed a JOIN {other} b ON a.k = b.k");
        let plan = lake.explain(&sql).await;
        assert!(plan.contains(mode), "{plan}");
        assert_eq!(lake.text(&sql).await, kept.to_string());
    }
}

#[tokio::test]
async fn a_filter_on_the_key_reads_one_bucket() {
    let lake = Lake::new();
    lake.open("ice_renamed").await;
    let sql = "SELECT v FROM ice_renamed WHERE k = 50";
    assert!(lake.explain(sql).await.contains("buckets=1/8"));
    assert_eq!(lake.text(sql).await, "49");
    let last = *lake.open("ice_evolved").await.rows.last().unwrap();
    let sql = format!(
        "SELECT v FROM ice_evolved WHERE k IN (5, {}) ORDER BY k",
        last.0
    );
    assert_eq!(
        lake.rows(&sql).await,
        ["NULL".into(), last.1.unwrap().to_string()]
    );
    assert_eq!(files_read(&lake, &sql).await, 2);
}

#[tokio::test]
async fn partitions_and_bounds_prune_files() {
    let lake = Lake::new();
    for (name, filter, files, first) in [
        ("ice_rich", "true", 6, "0"),
        ("ice_rich", "place = 'New York'", 2, "0"),
        (
            "ice_rich",
            "place IS NULL AND at >= '2026-01-02T00:00:00Z'",
            1,
            "5",
        ),
        ("delta_rich", "place IS NULL", 1, "2"),
        ("delta_rich", "k < 1", 1, "0"),
        ("delta_mapped", "k < 0", 0, ""),
        ("ice_nested", "k < 5", 1, "0"),
    ] {
        lake.open(name).await;
        let sql = format!("SELECT k FROM {name} WHERE {filter} ORDER BY k LIMIT 1");
        assert_eq!(files_read(&lake, &sql).await, files, "{sql}");
        assert_eq!(lake.text(&sql).await, first, "{sql}");
    }
}

#[tokio::test]
async fn a_joins_keys_keep_a_file_from_being_opened() {
    let lake = Lake::new();
    let table = lake.copy("ice_nested");
    (lake
        .create("t", "ICEBERG", &lake.path(&table.location), "")
        .await)
        .unwrap();
    let data = crate::lake::files_in(&lake.path(table.root()).join("data"));
    // The later file has the wider key, and the greater values.
    for file in data {
        let sql = format!(
            "CREATE OR REPLACE EXTERNAL TABLE f STORED AS PARQUET LOCATION '{}'",
            file.display()
        );
        lake.rows(&sql).await;
        if lake.text("SELECT min(k) FROM f").await != "0" {
            std::fs::remove_file(file).unwrap();
        }
    }
    assert!(lake.try_rows("SELECT sum(v) FROM t").await.is_err());
    let sql = "SELECT sum(v) FROM (VALUES (1), (2)) d(k) JOIN t ON d.k = t.k";
    assert_eq!(lake.text(sql).await, "9");
}

#[tokio::test]
async fn a_count_under_deletes_comes_from_the_metadata() {
    let lake = Lake::new();
    for name in ["ice_positions", "ice_vectors", "delta_vectors"] {
        let (table, sql) = (
            lake.open(name).await,
            format!("SELECT count(*) FROM {name}"),
        );
        assert!(lake.explain(&sql).await.contains("PlaceholderRowExec"));
        assert_eq!(lake.text(&sql).await, table.rows.len().to_string());
    }
}
