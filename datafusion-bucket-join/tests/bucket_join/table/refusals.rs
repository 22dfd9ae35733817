//! Wrong declarations, and folders that are no bucketed tables.

use datafusion::physical_plan::collect;
use std::sync::Arc;

use super::lake::*;

#[tokio::test]
async fn wrong_declarations_are_refused_with_their_cause() {
    let lake = Lake::new();
    lake.copy("tables/dim_b8", "t");
    let misplaced = ["c000.snappy.parquet", "expected bucket", "found bucket"];
    for (clauses, causes) in [
        (options("k", 16, "spark"), &misplaced[..]),
        (options("k", 8, "hive-v1"), &misplaced),
        (options("id", 8, "spark"), &misplaced),
        (options("k, g", 8, "spark"), &misplaced),
        (
            format!("(k INT) {}", options("k", 8, "spark")),
            &["c000.snappy.parquet"],
        ),
        (
            options("k", 4, "spark"),
            &["_00004.c000", "bucket 4", "bucket.count is 4"],
        ),
        (options("nope", 8, "spark"), &["'nope'", "k, id, g, v"]),
        (options("", 8, "spark"), &["at least one column"]),
        (options("k", 0, "spark"), &["from 1 to 100000"]),
        (options("k", 100_001, "spark"), &["from 1 to 100000"]),
        (options("k", -1, "spark"), &["from 1 to 100000"]),
        (options("k", 8, "md5"), &["'md5'", "hive-v2"]),
        (
            "OPTIONS ('bucket.columns' 'k', 'bucket.count' '8')".into(),
            &["bucket.hash is missing"],
        ),
        (
            "OPTIONS ('bucket.size' '8')".into(),
            &["no option bucket.size"],
        ),
        (
            format!("PARTITIONED BY (k) {}", options("k", 8, "spark")),
            &["both a partition"],
        ),
        (
            format!("PARTITIONED BY (p) {}", options("k", 8, "spark")),
            &["no folder", "'p'"],
        ),
        (
            format!("WITH ORDER (nope) {}", options("k", 8, "spark")),
            &["nope"],
        ),
    ] {
        assert_mentions(&lake.refusal("t", &clauses).await, causes);
    }
}

#[tokio::test]
async fn folders_that_are_no_bucketed_tables_are_refused() {
    let lake = Lake::new();
    let (spark, iceberg) = (options("k", 8, "spark"), options("k", 8, "iceberg"));
    lake.copy("tables/plain_k", "plain");
    assert_mentions(
        &lake.refusal("plain", &spark).await,
        &["-c000.snappy", "no bucket number"],
    );
    assert_mentions(&lake.refusal("missing", &spark).await, &["no data file"]);
    assert_mentions(&lake.refusal("pl*", &spark).await, &["not a pattern"]);
    let file = format!("plain/{}", lake.data_files("plain")[0]);
    let sql = lake.create_sql("t", &file, &format!("(k BIGINT) {spark}"));
    assert_mentions(
        &lake.error(&sql.replace("parquet/", "parquet")).await,
        &["not a file"],
    );

    lake.copy("tables/dim_b8", "delta");
    lake.put("delta/_delta_log/00000000000000000000.json", b"{}");
    assert_mentions(
        &lake.refusal("delta", &spark).await,
        &["Delta", "deleted rows"],
    );
    lake.copy("tables/iceberg_a_b8", "iceberg");
    lake.put("iceberg/metadata/v1.metadata.json", b"{}");
    assert_mentions(
        &lake.refusal("iceberg", &iceberg).await,
        &["Iceberg", "deleted rows"],
    );
    lake.copy(
        "tables/iceberg_a_b8/data/k_bucket=0",
        "evolved/k_bucket_16=0",
    );
    assert_mentions(
        &lake.refusal("evolved", &iceberg).await,
        &["one of 16 buckets"],
    );
    lake.copy("tables/iceberg_a_b8/data/k_bucket=0", "past/k_bucket=8");
    assert_mentions(
        &lake.refusal("past", &iceberg).await,
        &["bucket.count is 8"],
    );

    lake.put("text/000001_0", b"1,2,3 and no Parquet");
    assert_mentions(
        &lake.refusal("text", &spark).await,
        &["000001_0 as Parquet"],
    );

    lake.copy("tables/dim_b8", "nested/HIVE_UNION_SUBDIR_1");
    assert_mentions(&lake.refusal("nested", &spark).await, &["is no partition"]);
    lake.rows("SET datafusion.execution.listing_table_ignore_subdirectory = false")
        .await;
    lake.create("t", "nested", &spark).await;
    assert_eq!(lake.row("SELECT count(*) FROM t").await, "600");
}

/// One file of `rows` in the even bucket, whose last row is odd. Hive's first hash of an INT is the INT.
async fn file_with_a_stray_last_row(lake: &Lake, rows: usize, path: &str) {
    let select = format!(
        "SELECT CAST(value * 2 + CAST(value = {rows} AS INT) AS INT) AS k FROM generate_series(1, {rows}) ORDER BY k"
    );
    lake.write_file(path, &select).await;
}

#[tokio::test]
async fn a_stray_row_deep_in_a_file_is_found_before_pruning_or_by_a_full_check() {
    let lake = Lake::new();
    file_with_a_stray_last_row(&lake, 20_000, "t/000000_0").await;
    let hive = options("k", 2, "hive-v1");
    lake.create("t", "t", &hive).await;

    let causes = [
        "t/000000_0",
        "expected bucket 0",
        "found bucket 1",
        "k = 40001",
    ];
    // Pruning would skip the file.
    assert_mentions(
        &lake.error("SELECT * FROM t WHERE k = 40001").await,
        &causes,
    );
    lake.rows("SET bucket_join.verify = 'full'").await;
    assert_mentions(&lake.refusal("t", &hive).await, &causes);
}

#[tokio::test]
async fn a_file_that_comes_later_is_checked_before_its_bucket_is_relied_on() {
    let lake = Lake::new();
    lake.create("t", "t", &format!("(k INT) {}", options("k", 2, "hive-v1")))
        .await;
    file_with_a_stray_last_row(&lake, 10, "t/000000_0").await;
    let causes = ["t/000000_0", "expected bucket 0", "found bucket 1"];

    assert_eq!(lake.rows("SELECT * FROM t").await.len(), 10);
    assert_mentions(&lake.error("SELECT * FROM t WHERE k = 21").await, &causes);
    assert_mentions(&lake.error("INSERT INTO t VALUES (1)").await, &causes);

    // A filter does not hide the row from the check.
    lake.rows("SET datafusion.execution.parquet.pushdown_filters = true")
        .await;
    let scan = lake.scan("SELECT k FROM t WHERE k < 5").await;
    let pinned = Arc::new(scan.pinned(vec![vec![0], vec![1]]).unwrap());
    let error = collect(pinned.clone(), lake.ctx.task_ctx())
        .await
        .unwrap_err();
    assert_mentions(&error.to_string(), &causes);

    lake.rows("SET bucket_join.verify = 'off'").await;
    assert_eq!(
        lines(&collect(pinned, lake.ctx.task_ctx()).await.unwrap()),
        ["2", "4"]
    );
}
