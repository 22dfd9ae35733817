//! The manifest, and the stored formats of each version.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion::prelude::lit;
use datafusion_bucket_join::hash::Spark;
use datafusion_bucket_join::{BucketSpec, BucketedTable};

use super::faulty_store::FaultyStore;
use super::lake::*;

const INSERT: &str = "INSERT INTO t SELECT * FROM range(100)";
const COUNT: &str = "SELECT count(k) FROM t WHERE k >= 0";

/// Opens the table from Rust, which stores no manifest before the first write.
async fn open(store: &FaultyStore, count: u32) -> Lake {
    let lake = store.session();
    let rows = lake.ctx.sql("SELECT nullif(1, 0) AS k").await.unwrap();
    let table = BucketedTable::builder("s3://lake/t")
        .with_spec(BucketSpec::try_new(["k"], count, Arc::new(Spark)).unwrap())
        .with_schema(rows.schema().inner().clone());
    let table = table.open(&lake.ctx.state()).await.unwrap();
    lake.ctx.register_table("t", Arc::new(table)).unwrap();
    lake
}

#[tokio::test]
async fn a_query_that_fails_midway_adds_nothing() {
    let lake = open(&FaultyStore::default(), 4).await;
    lake.rows(INSERT).await;
    let error = lake
        .error("INSERT INTO t SELECT 1 / (50000 - value) FROM range(60000)")
        .await;
    assert_mentions(&error, &["Divide by zero"]);
    assert_eq!(lake.row(COUNT).await, "100");
}

#[tokio::test]
async fn an_unreadable_manifest_is_an_error_only_if_it_exists() {
    let store = FaultyStore::default();
    let lake = open(&store, 4).await;
    lake.rows(INSERT).await;
    *store.forbids_manifests.lock() = true;
    let create = "CREATE EXTERNAL TABLE u (k BIGINT) STORED AS PARQUET LOCATION";
    let error = lake.error(&format!("{create} 's3://lake/t/'")).await;
    assert_mentions(&error, &["the injected fault"]);
    lake.rows(&format!("{create} 's3://lake/plain/'")).await;
}

#[tokio::test]
async fn of_two_first_writers_with_different_layouts_one_is_refused() {
    for step in 0.. {
        let store = FaultyStore::default();
        let (slow, quick) = (open(&store, 4).await, open(&store.client(), 8).await);
        let both = store.pause(step, slow.try_rows(INSERT), quick.try_rows(INSERT));
        let Some(outcomes) = both.await else { break };
        let (error, winner) = match outcomes {
            (Err(error), Ok(_)) => (error, quick),
            (Ok(_), Err(error)) => (error, slow),
            both => panic!("{step}: {both:?}"),
        };
        assert_mentions(&error.to_string(), &["bucket"]);
        assert_eq!(winner.row(COUNT).await, "100");
    }
}

#[tokio::test]
async fn files_that_are_copied_without_their_log_are_as_good_as_any_engines() {
    let lake = Lake::new();
    let clauses = format!("(k BIGINT) {}", options("k", 4, "hive-v2"));
    lake.create("t", "t", &clauses).await;
    lake.rows(INSERT).await;
    fs::remove_dir_all(lake.path("t/_bucket")).unwrap();
    lake.create("t", "t", &clauses).await;
    lake.rows(INSERT).await;
    assert_eq!(lake.row(COUNT).await, "200");
}

#[tokio::test]
async fn a_table_of_format_version_1_opens_and_goes_on_to_version_2() {
    let lake = Lake::new();
    lake.copy("format_v1", "t");
    lake.rows("SET bucket_join.verify = 'full'").await;
    lake.create("t", "t", "").await;
    // The fixture also has the files of a write that never committed, with ids from 100.
    let sql = "SELECT count(*), max(id), max(day) + 1, max(price), max(at) FROM t WHERE name <> ''";
    let rest = "5|2024-01-03|1.50|2024-01-01T00:00:00";
    assert_eq!(lake.row(sql).await, format!("6|{rest}"));
    let manifest = || fs::read_to_string(lake.path("t/_bucket/manifest.json")).unwrap();
    let first = manifest();
    assert_mentions(&first, &[r#""version": 1"#]);

    lake.rows("INSERT INTO t SELECT * FROM t").await;
    assert_eq!(
        manifest(),
        first.replace(r#""version": 1"#, r#""version": 2"#)
    );
    lake.create("t", "t", "").await;
    let (table, state) = (lake.table("t").await, lake.ctx.state());
    assert_eq!(table.optimize(&state, lit(true)).await.unwrap(), 4);
    assert_eq!(lake.row(sql).await, format!("12|{rest}"));

    assert_eq!(table.vacuum(&state).await.unwrap(), 0);
    for file in lake.data_files("t") {
        let file = fs::File::options()
            .write(true)
            .open(lake.path("t").join(file));
        let last_week = SystemTime::now() - Duration::from_secs(7 * 24 * 3600);
        file.unwrap().set_modified(last_week).unwrap();
    }
    assert_eq!(table.vacuum(&state).await.unwrap(), 2);
    assert_eq!(lake.row(sql).await, format!("12|{rest}"));

    lake.copy("format_v1", "cut");
    let committed = lake.data_files("cut").pop().unwrap();
    lake.create("t", "cut", "").await;
    lake.put(&format!("cut/{committed}"), b"");
    assert_mentions(&lake.error(sql).await, &[&committed, "is empty"]);
}

#[tokio::test]
async fn a_table_of_format_version_2_opens_and_grows() {
    let lake = Lake::new();
    lake.copy("format_v2", "t");
    lake.rows("SET bucket_join.verify = 'full'").await;
    lake.create("t", "t", "").await;
    // The fixture has each kind of commit and a summary. Its last commit is not finished, and a dead
    // write has left a file with the id 100.
    let sql = "SELECT day, count(*), sum(id), max(name) FROM t GROUP BY day ORDER BY day";
    assert_eq!(lake.rows(sql).await, ["1|14|91|a", "2|2|41|c"]);
    assert_eq!(
        lake.table("t")
            .await
            .vacuum(&lake.ctx.state())
            .await
            .unwrap(),
        1
    );
    assert_eq!(lake.data_files("t").len(), 4);
    lake.rows("INSERT INTO t SELECT * FROM t").await;
    assert_eq!(lake.rows(sql).await, ["1|28|182|a", "2|4|82|c"]);
}

#[tokio::test]
async fn a_manifest_that_disagrees_or_cannot_be_understood_is_refused() {
    let lake = Lake::new();
    lake.create(
        "t",
        "t",
        &format!(
            "(k INT, p INT) PARTITIONED BY (p) {}",
            options("k", 4, "spark")
        ),
    )
    .await;
    lake.rows("INSERT INTO t SELECT * FROM t").await;
    for clauses in [
        format!("(k INT) {}", options("k", 8, "spark")),
        format!("(k INT) {}", options("k", 4, "doris")),
        format!("(k INT, j INT) {}", options("j", 4, "spark")),
        "(k BIGINT)".into(),
        "(k INT, q INT) PARTITIONED BY (q)".into(),
    ] {
        let recorded = "records the layout spark(k Int32) into 4 buckets, partitioned by p";
        assert_mentions(&lake.refusal("t", &clauses).await, &[recorded]);
    }
    lake.create("t", "t", "").await;
    let columns = ["k|Int32|YES", "p|Int32|YES"];
    assert_eq!(lake.rows("DESCRIBE t").await, columns);

    let valid = fs::read_to_string(lake.path("t/_bucket/manifest.json")).unwrap();
    for (json, cause) in [
        (r#"{"version": 3}"#.into(), "has version 3"),
        (String::new(), "not a valid manifest"),
        (valid[..40].into(), "not a valid manifest"),
        (valid.replace("Int32", "Int33"), "unknown type Int33"),
        (valid.replace("spark", "mine"), "'mine'"),
        (valid.replace("4", "0"), "from 1 to"),
    ] {
        lake.put("t/_bucket/manifest.json", json.as_bytes());
        assert_mentions(
            &lake.refusal("t", "(k INT)").await,
            &["manifest.json", cause],
        );
    }
}

#[tokio::test]
async fn a_write_in_other_types_or_to_one_partition_is_refused() {
    let lake = Lake::new();
    let layout = options("k", 4, "spark");
    lake.create(
        "t",
        "t",
        &format!("(k INT, v INT, p INT) PARTITIONED BY (p) {layout}"),
    )
    .await;
    lake.rows("INSERT INTO t VALUES (1, 1, 1)").await;
    for (table, columns, row, name) in [
        ("u", "v TEXT, p INT", "'x', 1", "'v'"),
        ("w", "v INT, p TEXT", "1, 'x'", "'p'"),
    ] {
        lake.create(
            table,
            "t",
            &format!("(k INT, {columns}) PARTITIONED BY (p)"),
        )
        .await;
        assert_mentions(
            &lake
                .error(&format!("INSERT INTO {table} VALUES (1, {row})"))
                .await,
            &[name, "Int32"],
        );
        assert_eq!(lake.row("SELECT k + v + p FROM t").await, "3");
    }
    assert_mentions(
        &lake.refusal("t/p=1", &layout).await,
        &["is a partition of"],
    );
}
