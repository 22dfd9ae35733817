//! Files that are misplaced, damaged or gone give an error, never fewer rows.

use std::fs;

use super::lake::*;

/// Hive's first hash of an INT is the INT.
async fn keys(lake: &Lake, path: &str, values: &str) {
    lake.write_file(
        path,
        &format!("SELECT CAST(value AS INT) AS k FROM {values}"),
    )
    .await;
}

#[tokio::test]
async fn a_file_that_is_not_named_as_an_engine_names_it_is_refused() {
    let lake = Lake::new();
    let clauses = format!(
        "(k INT, day INT) PARTITIONED BY (day) {}",
        options("k", 4, "spark")
    );
    lake.create("t", "t", &clauses).await;
    lake.rows("INSERT INTO t SELECT value, value % 10 FROM range(400)")
        .await;
    for name in [
        "data_0.parquet",
        "export_00001.parquet",
        "2024_1.parquet",
        "part-0_1.parquet",
    ] {
        let path = format!("t/day=3/{name}");
        keys(&lake, &path, "range(5001, 5002)").await;
        assert_mentions(
            &lake.error("SELECT * FROM t WHERE k = 5001").await,
            &[name, "no bucket number"],
        );
        fs::remove_file(lake.path(&path)).unwrap();
    }
}

#[tokio::test]
async fn each_file_is_checked_before_pruning_skips_it() {
    let lake = Lake::new();
    for p in 10..30 {
        // One partition has two buckets, and the others four.
        let count = if p == 11 { 2 } else { 4 };
        for bucket in 0..count {
            keys(
                &lake,
                &format!("t/p={p}/00000{bucket}_0"),
                &format!("range({bucket}, 8, {count})"),
            )
            .await;
        }
    }
    lake.create("t", "t", &options("k", 4, "hive-v1")).await;
    for _ in 0..2 {
        assert_mentions(
            &lake.error("SELECT * FROM t WHERE k = 3").await,
            &["p=11/", "is not bucketed by"],
        );
    }
    assert_eq!(
        lake.rows("SELECT * FROM t WHERE k = 3 AND p <> '11'")
            .await
            .len(),
        19
    );
}

#[tokio::test]
async fn a_join_checks_the_rows_that_it_reads_and_the_files_that_it_skips() {
    let lake = Lake::new();
    lake.rows("SET bucket_join.force = true").await;
    let stray =
        "(SELECT value * 2 + CAST(value = 19999 AS INT) AS value FROM range(20000) ORDER BY 1)";
    keys(&lake, "t/000000_0", stray).await;
    keys(&lake, "t/000001_0", "range(1, 2)").await;
    let layout = options("k", 2, "hive-v1");
    // The second has nothing in bucket 0, which the join then does not read.
    for (other, values) in [("both", "(0), (39999)"), ("odd", "(39999)")] {
        lake.create("t", "t", &layout).await;
        lake.create(other, other, &format!("(k INT) {layout}"))
            .await;
        lake.rows(&format!("INSERT INTO {other} VALUES {values}"))
            .await;
        for condition in ["t.k = o.k", "CAST(t.k AS BIGINT) = o.k"] {
            let sql = format!("SELECT count(*) FROM {other} o JOIN t ON {condition}");
            assert_mentions(&lake.explain(&sql).await, &["mode=Colocated"]);
            assert_mentions(&lake.error(&sql).await, &["t/000000_0", "k = 39999"]);
        }
    }
}

#[tokio::test]
async fn a_committed_file_that_is_gone_or_has_another_size_is_named() {
    let lake = Lake::new();
    let clauses = format!(
        "(k INT, day INT) PARTITIONED BY (day) {}",
        options("k", 1, "spark")
    );
    lake.create("t", "t", &clauses).await;
    lake.rows("INSERT INTO t VALUES (1, 1), (2, 2), (3, 3), (4, 4)")
        .await;
    let files = lake.data_files("t");
    fs::remove_dir_all(lake.path("t/day=1")).unwrap();
    lake.put(&format!("t/{}", files[1]), b"");
    lake.put(&format!("t/{}", files[2]), b"PAR1");
    lake.create("t", "t", "").await;
    for (day, state) in [(1, "is missing"), (2, "has 0 bytes"), (3, "has 4 bytes")] {
        let error = lake
            .error(&format!("SELECT count(*) FROM t WHERE day = {day}"))
            .await;
        assert_mentions(&error, &[&files[day - 1], state]);
    }
    assert_eq!(lake.row("SELECT k FROM t WHERE day = 4").await, "4");

    lake.rows("INSERT OVERWRITE t VALUES (5, 1), (6, 2)").await;
    lake.rows("DELETE FROM t WHERE day = 3").await;
    assert_eq!(
        lake.rows("SELECT k FROM t ORDER BY k").await,
        ["4", "5", "6"]
    );

    fs::remove_file(lake.path("t/_bucket/log/00000000000000000002.json")).unwrap();
    lake.create("t", "t", "").await;
    assert_mentions(
        &lake.error("SELECT * FROM t").await,
        &["00002.json is missing"],
    );
}

#[tokio::test]
async fn a_table_that_was_moved_away_is_not_empty() {
    let lake = Lake::new();
    lake.open_fixture("dim_b4").await;
    let clauses = format!("(k INT) {}", options("k", 1, "spark"));
    lake.create("t", "t", &clauses).await;
    lake.rows("INSERT INTO t VALUES (1)").await;
    assert_eq!(lake.row("SELECT k FROM t").await, "1");
    for table in ["t", "dim_b4"] {
        fs::rename(lake.path(table), lake.path(&format!("{table}.moved"))).unwrap();
        assert_mentions(
            &lake.error(&format!("SELECT count(*) FROM {table}")).await,
            &[table, "is gone"],
        );
    }
    assert_mentions(&lake.error("INSERT INTO t VALUES (1)").await, &["is gone"]);

    // Another table in its place is not mixed up with it.
    lake.create("u", "t", &clauses).await;
    lake.rows("INSERT INTO u VALUES (2)").await;
    assert_eq!(lake.row("SELECT k FROM t").await, "2");
}
