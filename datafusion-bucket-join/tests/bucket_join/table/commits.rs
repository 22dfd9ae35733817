//! The manifest, and writes that fail, die or overlap.

use std::fs;
use std::sync::Arc;

use futures::TryStreamExt;
use object_store::ObjectStore;
use tokio::sync::Notify;

use super::faulty_store::{Fault, FaultyStore};
use super::lake::*;

/// Makes a manifest, a start marker, four files and a commit marker, in seven puts.
const INSERT: &str = "INSERT INTO t SELECT * FROM range(100)";
const COUNT: &str = "SELECT count(k) FROM t WHERE k >= 0";

async fn open(store: &Arc<FaultyStore>, count: u32) -> Lake {
    let lake = Lake::new();
    let url = "s3://lake".parse().unwrap();
    lake.ctx.register_object_store(&url, store.clone());
    let table = "CREATE EXTERNAL TABLE t (k BIGINT) STORED AS PARQUET LOCATION 's3://lake/t'";
    lake.rows(&format!("{table} {}", options("k", count, "spark")))
        .await;
    lake
}

async fn data_files(store: &FaultyStore) -> usize {
    let objects: Vec<_> = store.objects.list(None).try_collect().await.unwrap();
    let is_data = |path: &object_store::path::Path| path.extension() == Some("parquet");
    objects.iter().filter(|it| is_data(&it.location)).count()
}

#[tokio::test]
async fn a_fault_at_any_put_leaves_all_rows_or_none() {
    for fault in [Fault::Refuse, Fault::LoseReply, Fault::Die] {
        for put in 0..7 {
            let store = Arc::new(FaultyStore::default());
            let lake = open(&store, 4).await;
            *store.fault.lock() = Some((fault, put));
            let outcome = lake.try_rows(INSERT).await;
            *store.is_dead.lock() = false;

            let case = format!("{fault:?} at put {put}");
            let survives = fault == Fault::LoseReply && (put == 0 || put == 6);
            assert_eq!(outcome.is_ok(), survives, "{case}");
            if let Err(error) = outcome {
                assert_mentions(&error.to_string(), &["the injected fault"]);
            }
            let rows = if survives { 100 } else { 0 };
            assert_eq!(lake.row(COUNT).await, rows.to_string(), "{case}");
            if fault != Fault::Die && (1..6).contains(&put) {
                assert_eq!(data_files(&store).await, 0, "{case}");
            }
            lake.rows(INSERT).await;
            assert_eq!(
                open(&store, 4).await.row(COUNT).await,
                (rows + 100).to_string(),
                "{case}"
            );
        }
    }
}

#[tokio::test]
async fn a_query_that_fails_midway_adds_nothing() {
    let lake = open(&Arc::default(), 4).await;
    lake.rows(INSERT).await;
    let error = lake
        .error("INSERT INTO t SELECT 1 / (50000 - value) FROM range(60000)")
        .await;
    assert_mentions(&error, &["Divide by zero"]);
    assert_eq!(lake.row(COUNT).await, "100");
}

#[tokio::test]
async fn an_unreadable_manifest_is_an_error_only_if_it_exists() {
    let store = Arc::new(FaultyStore::default());
    let lake = open(&store, 4).await;
    lake.rows(INSERT).await;
    *store.forbids_manifests.lock() = true;
    let create = "CREATE EXTERNAL TABLE u (k BIGINT) STORED AS PARQUET LOCATION";
    let error = lake.error(&format!("{create} 's3://lake/t/'")).await;
    assert_mentions(&error, &["the injected fault"]);
    lake.rows(&format!("{create} 's3://lake/plain/'")).await;
}

#[tokio::test]
async fn a_cancelled_write_deletes_its_files() {
    let store = Arc::new(FaultyStore::default());
    let lake = open(&store, 4).await;
    *store.fault.lock() = Some((Fault::Stall, 5));
    tokio::select! {
        _ = lake.rows(INSERT) => unreachable!(),
        () = store.stalled.notified() => assert_eq!(data_files(&store).await, 3),
    }
    assert_eq!(lake.row(COUNT).await, "0");
    for _ in 0..100 {
        tokio::task::yield_now().await;
    }
    assert_eq!(data_files(&store).await, 0);
}

/// Runs `other` while the INSERT of `lake` stands still before its put number `put`.
async fn insert_around(
    lake: &Lake,
    store: &FaultyStore,
    put: usize,
    other: impl Future,
) -> datafusion::error::Result<Vec<String>> {
    *store.fault.lock() = Some((Fault::Stall, put));
    let meanwhile = async {
        store.stalled.notified().await;
        other.await;
        store.resume.notify_one();
    };
    tokio::join!(lake.try_rows(INSERT), meanwhile).0
}

#[tokio::test]
async fn two_writers_lose_nothing_wherever_they_overlap() {
    for put in 0..7 {
        let store = Arc::new(FaultyStore::default());
        let (slow, quick) = (open(&store, 4).await, open(&store, 4).await);
        let other = async {
            quick.rows(INSERT).await;
            assert_eq!(quick.row(COUNT).await, "100", "put {put}");
        };
        insert_around(&slow, &store, put, other).await.unwrap();
        assert_eq!(quick.row(COUNT).await, "200", "put {put}");
    }
}

#[tokio::test]
async fn of_two_first_writers_with_different_layouts_one_is_refused() {
    let store = Arc::new(FaultyStore::default());
    let (slow, quick) = (open(&store, 4).await, open(&store, 8).await);
    let error = insert_around(&slow, &store, 0, quick.rows(INSERT))
        .await
        .unwrap_err();
    assert_mentions(&error.to_string(), &["into 8 buckets", "into 4 buckets"]);
    assert_eq!(data_files(&store).await, 8);
}

#[tokio::test]
async fn a_write_that_commits_during_a_listing_is_not_seen_in_part() {
    let store = Arc::new(FaultyStore::default());
    let (reader, writer) = (open(&store, 4).await, open(&store, 4).await);
    let signals = Arc::new((Notify::new(), Notify::new()));
    *store.stalls_listing.lock() = Some(signals.clone());
    let meanwhile = async {
        signals.0.notified().await;
        writer.rows(INSERT).await;
        signals.1.notify_one();
    };
    assert_eq!(tokio::join!(reader.row(COUNT), meanwhile).0, "0");
    assert_eq!(reader.row(COUNT).await, "100");
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_at_once_on_a_local_disk_lose_nothing() {
    let lake = Lake::new();
    lake.create(
        "t",
        "t",
        &format!("(k BIGINT) {}", options("k", 4, "hive-v2")),
    )
    .await;
    futures::future::join_all((0..8).map(|_| lake.rows(INSERT))).await;
    assert_eq!(lake.row(COUNT).await, "800");

    // Files that are copied without their markers are as good as any engine's.
    fs::remove_dir_all(lake.path("t/_bucket")).unwrap();
    lake.rows(INSERT).await;
    assert_eq!(lake.row(COUNT).await, "900");
}

#[tokio::test]
async fn a_table_of_format_version_1_opens_and_grows() {
    let lake = Lake::new();
    lake.copy("format_v1", "t");
    lake.rows("SET bucket_join.verify = 'full'").await;
    lake.create("t", "t", "").await;
    // The fixture also has the files of a write that never committed, with ids from 100.
    let sql = "SELECT count(*), max(id), max(day) + 1, max(price), max(at) FROM t WHERE name <> ''";
    assert_eq!(
        lake.row(sql).await,
        "6|5|2024-01-03|1.50|2024-01-01T00:00:00"
    );
    lake.rows("INSERT INTO t SELECT * FROM t").await;
    assert_eq!(lake.row("SELECT count(*) FROM t").await, "12");

    let columns = "(id BIGINT, name VARCHAR, day DATE, price DECIMAL(9, 2), at TIMESTAMP(6))";
    let layout = options("id, name", 2, "spark");
    lake.create(
        "t",
        "new",
        &format!("{columns} PARTITIONED BY (day, price, at) {layout}"),
    )
    .await;
    assert_eq!(lake.row("INSERT INTO t SELECT * FROM t").await, "0");
    let manifest =
        |folder| fs::read_to_string(lake.path(folder).join("_bucket/manifest.json")).unwrap();
    assert_eq!(manifest("new"), manifest("t"));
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
        (r#"{"version": 2}"#.into(), "has version 2"),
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
