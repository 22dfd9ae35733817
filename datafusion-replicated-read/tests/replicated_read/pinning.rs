//! Every format, on every store, is read in one version, and a local file's version is exact.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::execute_stream;
use datafusion_replicated_read::{DimensionCache, pin_scan, pinned_files};
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::{GetOptions, ObjectStoreExt};

use crate::lake::*;

/// The sum of `v`, which statistics alone cannot give.
const SUM: &str = "SELECT sum(v + k) - 499500 FROM t";
const REPLACED: &str = "while the query ran; run it again";

/// Keeps the inode and the modification time, as `cp -p` does.
fn overwrite(path: &Path, contents: &[u8]) {
    // Change times tick every few milliseconds.
    std::thread::sleep(Duration::from_millis(20));
    fs::write(path, contents).unwrap();
    let file = File::options().write(true).open(path).unwrap();
    file.set_modified(UNIX_EPOCH + Duration::from_secs(1 << 30))
        .unwrap();
}

async fn create(session: &Session, format: &str, location: &str) {
    // DataFusion cannot infer the schema of an Arrow file that is not local.
    let columns = if format == "arrow" {
        "(k BIGINT NOT NULL, v BIGINT NOT NULL)"
    } else {
        ""
    };
    let sql = format!(
        "CREATE OR REPLACE EXTERNAL TABLE t {columns} STORED AS {format} LOCATION '{location}'"
    );
    session.text(&sql).await;
}

/// A file whose 1,000 values are all `value`.
async fn file_of(format: &str, value: i64) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(format!("t.{format}"));
    let rows = format!("SELECT value AS k, {value} AS v FROM range(1000)");
    let copy = format!("COPY ({rows}) TO '{}'", path.display());
    Session::stock().text(&copy).await;
    fs::read(path).unwrap()
}

#[cfg(unix)]
#[tokio::test]
async fn a_local_file_replaced_with_the_same_size_and_time_is_seen() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.parquet");
    let settings = [("cache", "true"), ("enabled", "false"), ("schemes", "file")];
    for (name, value) in settings {
        for location in [&path, folder.path()] {
            let session = Session::new(&DimensionCache::builder().build());
            session.set(&format!("replicated_read.{name}"), value).await;
            overwrite(&path, &dimension(0..10, 1));
            create(&session, "PARQUET", location.to_str().unwrap()).await;
            for value in [1, 2] {
                overwrite(&path, &dimension(0..10, value));
                let number = async |sql: &str| session.try_number(sql).await.unwrap();
                assert_eq!(number("SELECT max(v) FROM t").await, value);
                let pruned = format!("SELECT count(*) FROM t WHERE v = {value}");
                assert_eq!(number(&pruned).await, 10);
                let join = "SELECT sum(v) FROM t JOIN range(100000) ON k = value";
                assert_eq!(number(join).await, 10 * value);
            }
        }
    }
}

#[cfg(unix)]
#[tokio::test]
async fn no_format_on_any_store_reads_a_file_that_was_replaced_after_planning() {
    let (lake, folder) = (Lake::new().await, tempfile::tempdir().unwrap());
    let (session, other) = (lake.session().await, Arc::new(InMemory::new()));
    (session.ctx).register_object_store(&"other://lake".parse().unwrap(), other.clone());
    session
        .set("datafusion.optimizer.repartition_file_min_size", "1")
        .await;
    for format in ["csv", "json", "arrow", "parquet"] {
        let (name, sum) = (format!("t.{format}"), SUM);
        let put = async |contents: Vec<u8>| {
            overwrite(&folder.path().join(&name), &contents);
            lake.server.put(&name, contents.clone()).await;
            let path = name.as_str().into();
            other.put(&path, contents.into()).await.unwrap();
        };
        for store in ["s3://lake", "other://lake", folder.path().to_str().unwrap()] {
            for in_ranges in ["true", "false"] {
                session
                    .set("datafusion.optimizer.repartition_file_scans", in_ranges)
                    .await;
                put(file_of(format, 1).await).await;
                create(&session, format, &format!("{store}/{name}")).await;
                assert_eq!(session.try_number(sum).await.unwrap(), 1000);
                let plan = session.plan(sum).await.unwrap();
                put(file_of(format, 2).await).await;
                let error = session.execute(&plan).await.unwrap_err().to_string();
                assert!(error.contains(REPLACED), "{store}/{name}: {error}");
                assert_eq!(session.try_number(sum).await.unwrap(), 2000);
            }
        }
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_local_file_that_changes_while_it_is_open_gives_no_mixed_rows() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.csv");
    let rows = |value: &str, rows| format!("v\n{}", format!("{value}\n").repeat(rows));
    let session = Session::new(&DimensionCache::builder().build());
    for replacement in [rows("2", 100_000), String::new()] {
        overwrite(&path, rows("1", 100_000).as_bytes());
        create(&session, "CSV", path.to_str().unwrap()).await;
        let plan = session.plan("SELECT v FROM t").await.unwrap();
        let mut batches = execute_stream(plan, session.ctx.task_ctx()).unwrap();
        batches.next().await.unwrap().unwrap();
        overwrite(&path, replacement.as_bytes());
        let error = batches.try_collect::<Vec<_>>().await.unwrap_err();
        assert!(error.to_string().contains(REPLACED), "{error}");
    }
}

#[tokio::test]
async fn a_local_e_tag_still_serves_as_a_condition() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let session = Session::new(&DimensionCache::builder().build());
    let local = datafusion::execution::object_store::ObjectStoreUrl::local_filesystem();
    let store = session.ctx.runtime_env().object_store(local).unwrap();
    let path = object_store::path::Path::from_filesystem_path(file.path()).unwrap();
    let options = GetOptions::new().with_if_match(store.head(&path).await.unwrap().e_tag);
    store.get_opts(&path, options.clone()).await.unwrap();
    fs::write(file.path(), "longer").unwrap();
    store.get_opts(&path, options).await.unwrap_err();
}

#[tokio::test]
async fn a_listed_time_is_true_to_the_microsecond() {
    let (store, path) = (Arc::new(InMemory::new()), "file".into());
    store.put(&path, "x".into()).await.unwrap();
    let session = Session::new(&DimensionCache::builder().build());
    session.register_anonymous(store.clone());
    let url = datafusion::execution::object_store::ObjectStoreUrl::parse("s3://lake").unwrap();
    let wrapped = session.ctx.runtime_env().object_store(url).unwrap();
    let listed = wrapped.list(None).next().await.unwrap().unwrap();
    let written = store.head(&path).await.unwrap();
    assert_eq!(
        listed.last_modified.timestamp_micros(),
        written.last_modified.timestamp_micros()
    );
}

#[tokio::test]
async fn a_scan_that_was_planned_elsewhere_can_be_pinned() {
    let lake = Lake::new().await;
    let (planner, runner) = (lake.session().await, Session::stock());
    runner.register_anonymous(lake.server.store());
    let scan_in = |plan: &Plan| {
        let scan = plan.downcast_ref::<DataSourceExec>()?.data_source();
        scan.downcast_ref::<FileScanConfig>().cloned()
    };
    for format in ["csv", "parquet"] {
        // In a folder, since stock DataFusion cannot open one file through a `PrefixStore`.
        let name = format!("{format}/t.{format}");
        lake.server.put(&name, file_of(format, 1).await).await;
        for session in [&planner, &runner] {
            create(session, format, &format!("s3://lake/{format}/")).await;
        }
        let listed = planner.plan("SELECT * FROM t").await.unwrap();
        let files = pinned_files(&scan_in(&listed).unwrap());
        let run = async || {
            let plan = runner.plan(SUM).await.unwrap();
            let pinned = plan.transform_up(|node| {
                let Some(scan) = scan_in(&node) else {
                    return Ok(Transformed::no(node));
                };
                let scan = pin_scan(scan, &files, &runner.ctx.task_ctx())?;
                Ok(Transformed::yes(DataSourceExec::from_data_source(scan) as _))
            });
            runner.execute(&pinned.unwrap().data).await
        };
        assert_eq!(run().await.unwrap(), 1000);
        lake.server.put(&name, file_of(format, 2).await).await;
        let error = run().await.unwrap_err().to_string();
        assert!(error.contains(REPLACED), "{error}");
    }
}
