//! Each statement, stopped at each of its requests: by a fault, or while another runs.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::prelude::{col, lit};
use datafusion_bucket_join::BucketedTable;
use object_store::ObjectStoreExt;

use super::faulty_store::{Conditions, Fault, FaultyStore};
use super::lake::*;
use Statement::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Statement {
    Append(i64),
    Overwrite(i64),
    /// Overwrites partition 1 with its own rows.
    Rewrite,
    Delete,
    Optimize,
    Vacuum,
}

/// Rows as `(p, v, k)`, in order.
type Rows = Vec<(i64, i64, i64)>;

/// Four keys that reach both buckets.
fn batch(p: i64, v: i64) -> Rows {
    (0..4).map(|k| (p, v, k)).collect()
}

fn before() -> Rows {
    [batch(1, 1), batch(1, 2), batch(2, 1)].concat()
}

impl Statement {
    /// What the statement, which works on partition 1, makes of `rows`.
    fn apply(self, mut rows: Rows) -> Rows {
        if matches!(self, Overwrite(_) | Delete) {
            rows.retain(|row| row.0 != 1);
        }
        if let Append(v) | Overwrite(v) = self {
            rows.extend(batch(1, v));
        }
        rows.sort();
        rows
    }
}

struct Client {
    store: FaultyStore,
    lake: Lake,
    table: BucketedTable,
}

impl Client {
    async fn open(store: FaultyStore) -> Self {
        let lake = store.session();
        lake.rows(&format!(
            "CREATE EXTERNAL TABLE t (k INT, v INT, p INT) STORED AS PARQUET PARTITIONED BY (p)
             LOCATION 's3://lake/t' {}",
            options("k", 2, "hive-v1")
        ))
        .await;
        let table = lake.table("t").await;
        Self { store, lake, table }
    }

    /// The table of [`before`]. Partition 1 has two files of ours, and two of another engine's.
    async fn filled() -> FaultyStore {
        let store = FaultyStore::default();
        let lake = Self::open(store.client()).await.lake;
        lake.rows("INSERT INTO t SELECT value % 4, 1, value / 4 + 1 FROM range(8)")
            .await;
        for bucket in 0..2 {
            lake.rows(&format!(
                "COPY (SELECT CAST(value AS INT) k, CAST(2 AS INT) v FROM range({bucket}, 4, 2))
                 TO 's3://lake/t/p=1/00000{bucket}_0.parquet'"
            ))
            .await;
        }
        store
    }

    async fn run(&self, statement: Statement) -> Result<()> {
        let (state, first) = (self.lake.ctx.state(), col("p").eq(lit(1)));
        let sql = match statement {
            Append(v) => format!("INSERT INTO t SELECT value, {v}, 1 AS p FROM range(4)"),
            Overwrite(v) => format!("INSERT OVERWRITE t SELECT value, {v}, 1 AS p FROM range(4)"),
            Rewrite => "INSERT OVERWRITE t SELECT * FROM t WHERE p = 1".into(),
            Delete => "DELETE FROM t WHERE p = 1".into(),
            Optimize => return self.table.optimize(&state, first).await.map(drop),
            Vacuum => return self.table.vacuum(&state).await.map(drop),
        };
        self.lake.try_rows(&sql).await.map(drop)
    }

    async fn try_rows(&self) -> Result<Rows> {
        Ok(parsed(self.lake.try_rows("SELECT p, v, k FROM t").await?))
    }

    async fn rows(&self) -> Rows {
        self.try_rows().await.unwrap()
    }

    /// What an engine sees that reads every `.parquet` file, in hidden folders too.
    async fn rows_in_folder(&self) -> Rows {
        let mut rows = Vec::new();
        for path in self
            .store
            .paths()
            .await
            .iter()
            .filter(|it| it.ends_with(".parquet"))
        {
            let file = self.store.objects.get(&path.as_str().into()).await.unwrap();
            let batches = read_parquet(file.bytes().await.unwrap());
            let p = &path.split_once("p=").unwrap().1[..1];
            let swapped = |batch: &RecordBatch| batch.project(&[1, 0]).unwrap();
            let batches: Vec<_> = batches.iter().map(swapped).collect();
            rows.extend(lines(&batches).iter().map(|row| format!("{p}|{row}")));
        }
        parsed(rows)
    }

    async fn staged(&self) -> usize {
        let paths = self.store.paths().await;
        paths
            .iter()
            .filter(|it| it.contains("_bucket_staging"))
            .count()
    }
}

fn parsed(lines: Vec<String>) -> Rows {
    let row = |line: &String| {
        let values: Vec<_> = line.split('|').map(|it| it.parse().unwrap()).collect();
        (values[0], values[1], values[2])
    };
    let mut rows: Vec<_> = lines.iter().map(row).collect();
    rows.sort();
    rows
}

#[tokio::test]
async fn a_fault_at_any_request_leaves_the_table_before_or_after() {
    let filled = Client::filled().await;
    for statement in [Append(7), Overwrite(7), Delete, Optimize] {
        // An overwrite takes every step of the protocol, so it alone meets the passing faults.
        let faults = [Fault::Die, Fault::Refuse, Fault::LoseReply].into_iter();
        for fault in faults.take(if statement == Overwrite(7) { 3 } else { 1 }) {
            for step in 0.. {
                let case = format!("{statement:?}, {fault:?} at {step}");
                let writer = Client::open(filled.fork()).await;
                *writer.store.fault.lock() = Some((fault, step));
                let outcome = writer.run(statement).await;
                if writer.store.fault.lock().is_some() {
                    assert!(outcome.is_ok() && step > 10, "{case}");
                    break;
                }
                let next = Client::open(writer.store.client()).await;
                let rows = next.rows().await;
                if let Err(error) = outcome {
                    assert_mentions(&error.to_string(), &["the injected fault"]);
                    assert_eq!(rows, before(), "{case}");
                    assert_eq!(next.rows_in_folder().await, before(), "{case}");
                    assert!(fault == Fault::Die || next.staged().await == 0, "{case}");
                } else {
                    assert_eq!(rows, statement.apply(before()), "{case}");
                }

                next.run(Append(8)).await.unwrap();
                let rows = Append(8).apply(rows);
                assert_eq!(next.rows_in_folder().await, rows, "{case}");
                if next.staged().await > 0 {
                    next.store.age_objects().await;
                    next.run(Vacuum).await.unwrap();
                    assert_eq!(next.staged().await, 0, "{case}");
                    assert_eq!(next.rows_in_folder().await, rows, "{case}");
                }
            }
        }
    }
}

#[tokio::test]
async fn two_writers_give_what_one_after_the_other_would_wherever_they_overlap() {
    let filled = Client::filled().await;
    let mut conflicts = 0;
    for (slow, quick) in [
        (Append(7), Append(8)),
        (Append(7), Overwrite(8)),
        (Append(7), Vacuum),
        (Overwrite(7), Append(8)),
        (Overwrite(7), Overwrite(8)),
        (Overwrite(7), Optimize),
        (Rewrite, Append(8)),
        (Delete, Append(8)),
        (Delete, Optimize),
        (Optimize, Append(8)),
        (Optimize, Overwrite(8)),
        (Optimize, Optimize),
        (Optimize, Delete),
    ] {
        for step in 0.. {
            let case = format!("{quick:?} at {step} of {slow:?}");
            let first = Client::open(filled.fork()).await;
            let second = Client::open(first.store.client()).await;
            let both = first.store.pause(step, first.run(slow), second.run(quick));
            let Some((outcome, other)) = both.await else {
                break;
            };
            other.expect(&case);
            let rows = second.rows().await;
            let orders = [
                slow.apply(quick.apply(before())),
                quick.apply(slow.apply(before())),
            ];
            match outcome {
                // An append is replaced only by a statement that had not yet looked at the table.
                Ok(()) if quick == Append(8) && step > 2 => assert_eq!(rows, orders[1], "{case}"),
                Ok(()) => assert!(orders.contains(&rows), "{case}: {rows:?}"),
                Err(error) => {
                    assert!(
                        !matches!(slow, Append(_)) && !matches!(quick, Append(_)),
                        "{case}: {error}"
                    );
                    assert_mentions(&error.to_string(), &["again"]);
                    assert_eq!(rows, quick.apply(before()), "{case}");
                    conflicts += 1;
                }
            }
            assert_eq!(second.rows_in_folder().await, rows, "{case}");
            assert_eq!(second.staged().await, 0, "{case}");
        }
    }
    assert!(conflicts > 20, "{conflicts}");
}

#[tokio::test]
async fn a_query_gives_one_snapshot_or_a_clear_error_wherever_a_write_overlaps_it() {
    let filled = Client::filled().await;
    for statement in [Append(7), Overwrite(7), Delete, Optimize] {
        let snapshots = [before(), statement.apply(before())];
        for is_reader_paused in [true, false] {
            for step in 0.. {
                let case = format!("{statement:?} at {step}, {is_reader_paused}");
                let reader = Client::open(filled.fork()).await;
                let writer = Client::open(reader.store.client()).await;
                let (read, write) = (reader.try_rows(), writer.run(statement));
                let both = match is_reader_paused {
                    true => reader.store.pause(step, read, write).await,
                    false => (writer.store.pause(step, write, read).await).map(|(a, b)| (b, a)),
                };
                let Some((rows, written)) = both else { break };
                written.expect(&case);
                match rows {
                    Ok(rows) => assert!(snapshots.contains(&rows), "{case}: {rows:?}"),
                    Err(error) => {
                        assert!(
                            is_reader_paused && statement != Append(7),
                            "{case}: {error}"
                        );
                        assert_mentions(&error.to_string(), &["t/p=1/", "Run the query again"]);
                    }
                }
            }
        }
    }
}

#[tokio::test]
async fn a_query_follows_a_staged_file_to_its_place() {
    let filled = Client::filled().await;
    let mut followed = 0;
    for step in 0.. {
        let writer = Client::open(filled.fork()).await;
        let reader = Client::open(writer.store.client()).await;
        let plan = reader.lake.plan("SELECT p, v, k FROM t");
        let Some((_, plan)) = writer.store.pause(step, writer.run(Append(7)), plan).await else {
            break;
        };
        if format!("{plan:?}").contains(".staged") {
            let rows = datafusion::physical_plan::collect(plan, reader.lake.ctx.task_ctx()).await;
            assert_eq!(parsed(lines(&rows.unwrap())), Append(7).apply(before()));
            followed += 1;
        }
    }
    assert!(followed > 0);
}

#[tokio::test]
async fn a_writer_that_vacuum_took_for_dead_cannot_commit() {
    let filled = Client::filled().await;
    let mut refusals = 0;
    for step in 0.. {
        let writer = Client::open(filled.fork()).await;
        let other = Client::open(writer.store.client()).await;
        let vacuum = async {
            other.store.age_objects().await;
            other.run(Vacuum).await.unwrap();
        };
        let Some((outcome, ())) = writer
            .store
            .pause(step, writer.run(Append(7)), vacuum)
            .await
        else {
            break;
        };
        let rows = Client::open(writer.store.client()).await.rows().await;
        if let Err(error) = outcome {
            assert_mentions(&error.to_string(), &["VACUUM deleted its files"]);
            assert_eq!(rows, before(), "{step}");
            refusals += 1;
        } else {
            assert_eq!(rows, Append(7).apply(before()), "{step}");
        }
    }
    assert!(refusals > 0);
}

#[tokio::test]
async fn an_overwrite_keeps_a_file_that_another_engine_adds_meanwhile() {
    let filled = Client::filled().await;
    let mut kept = 0;
    for statement in [Overwrite(7), Rewrite] {
        for step in 0.. {
            let writer = Client::open(filled.fork()).await;
            let has_begun = async {
                let objects = &writer.store.objects;
                let (from, to) = (
                    "t/p=1/000000_0.parquet".into(),
                    "t/p=1/000000_0_copy_1".into(),
                );
                let requests = writer.store.requests.lock().clone();
                let has_begun = requests.iter().any(|it| it.ends_with(".staged"));
                (objects.copy(&from, &to).await.is_ok(), has_begun)
            };
            let Some((outcome, (is_added, has_begun))) = writer
                .store
                .pause(step, writer.run(statement), has_begun)
                .await
            else {
                break;
            };
            outcome.unwrap();
            if is_added && (has_begun || statement == Rewrite) {
                assert_eq!(
                    writer.rows().await.len(),
                    statement.apply(before()).len() + 2,
                    "{step}"
                );
                kept += 1;
            }
        }
    }
    assert!(kept > 10, "{kept}");
}

#[tokio::test]
async fn a_cancelled_write_leaves_no_file_and_no_open_upload() {
    let filled = Client::filled().await;
    let mut with_uploads = 0;
    for step in 0.. {
        let writer = Client::open(filled.fork()).await;
        let store = &writer.store;
        (writer
            .lake
            .rows("SET datafusion.execution.objectstore_writer_buffer_size = 100"))
        .await;
        *store.fault.lock() = Some((Fault::Stall, step));
        tokio::select! {
            _ = writer.run(Append(7)) => break,
            () = store.stalled.notified() => with_uploads += *store.open_uploads.lock(),
        }
        store.resume.notify_one();
        // `wait_for_writes` would wait for the other tests too.
        while tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks()
            > 0
        {
            tokio::task::yield_now().await;
        }
        assert_eq!(
            (writer.staged().await, *store.open_uploads.lock()),
            (0, 0),
            "{step}"
        );
        let rows = writer.rows().await;
        assert!(
            [before(), Append(7).apply(before())].contains(&rows),
            "{step}"
        );
        assert_eq!(writer.rows_in_folder().await, rows, "{step}");
    }
    assert!(with_uploads > 0);
}

#[tokio::test]
async fn a_store_that_cannot_exclude_a_writer_takes_only_appends() {
    for conditions in [Conditions::Answered501, Conditions::Ignored] {
        for step in 0.. {
            let store = FaultyStore::default();
            *store.conditions.lock() = conditions;
            let (first, second) = (
                Client::open(store.client()).await,
                Client::open(store).await,
            );
            let both = first
                .store
                .pause(step, first.run(Append(7)), second.run(Append(8)));
            let Some(outcomes) = both.await else {
                for statement in [Overwrite(9), Delete, Optimize, Vacuum] {
                    let error = first.run(statement).await.unwrap_err().to_string();
                    assert_mentions(&error, &["must exclude other writers", "conditional put"]);
                }
                // A client that can do it takes over.
                let third = Client::open(first.store.fork()).await;
                third.run(Overwrite(9)).await.unwrap();
                assert_eq!(third.rows().await, batch(1, 9));
                break;
            };
            outcomes.0.and(outcomes.1).unwrap();
            let rows = [batch(1, 7), batch(1, 8)].concat();
            assert_eq!(
                (first.rows().await, first.rows_in_folder().await),
                (rows.clone(), rows)
            );
        }
    }
}

#[tokio::test]
async fn requests_do_not_grow_with_the_table() {
    let client = Client::open(FaultyStore::default()).await;
    let requests = async |client: &Client, sql: &str| {
        client.store.requests.lock().clear();
        client.lake.rows(sql).await;
        std::mem::take(&mut *client.store.requests.lock())
    };
    let (mut inserts, query) = (Vec::new(), "SELECT sum(k) FROM t WHERE p = 3");
    for p in 1..=35 {
        let sql = format!("INSERT INTO t SELECT value, 0 AS v, {p} AS p FROM range(4)");
        inserts.push(requests(&client, &sql).await.len());
    }
    assert_eq!(inserts[34], inserts[3]);
    client.lake.rows("DELETE FROM t WHERE p IN (1, 20)").await;

    let fresh = Client::open(client.store.client()).await;
    assert!(
        !fresh
            .store
            .requests
            .lock()
            .iter()
            .any(|it| it.contains("p="))
    );
    let requests = requests(&fresh, query).await;
    let count = |part: &str| requests.iter().filter(|it| it.contains(part)).count();
    assert_eq!(
        count("p="),
        count("p=3/") + requests.iter().filter(|it| it.ends_with("p=3")).count()
    );
    assert_eq!(
        (count("get t/_bucket/digests"), count("get t/_bucket/log")),
        (2, 4)
    );
    assert_eq!(fresh.rows().await.len(), 33 * 4);

    // The log is whole without its summaries.
    for path in client
        .store
        .paths()
        .await
        .iter()
        .filter(|it| it.contains("digests"))
    {
        let garbage = "{".into();
        client
            .store
            .objects
            .put(&path.as_str().into(), garbage)
            .await
            .unwrap();
    }
    assert_eq!(
        Client::open(client.store.client()).await.rows().await,
        fresh.rows().await
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_at_once_on_a_local_disk_lose_nothing() {
    let lake = Arc::new(Lake::new());
    lake.create(
        "t",
        "t",
        &format!("(k BIGINT) {}", options("k", 4, "hive-v2")),
    )
    .await;
    let table = lake.table("t").await;
    let writer = |number: usize| {
        let (lake, table) = (lake.clone(), table.clone());
        tokio::spawn(async move {
            for _ in 0..5 {
                lake.rows("INSERT INTO t SELECT * FROM range(100)").await;
                let state = lake.ctx.state();
                if number == 0 {
                    table.vacuum(&state).await.unwrap();
                } else if let Err(error) = table.optimize(&state, lit(true)).await {
                    assert_mentions(&error.to_string(), &["again"]);
                }
            }
        })
    };
    futures::future::try_join_all((0..4).map(writer))
        .await
        .unwrap();
    assert_eq!(
        lake.row("SELECT count(*), sum(k) FROM t").await,
        "2000|99000"
    );
    assert_eq!(
        std::fs::read_dir(lake.path("t/_bucket_staging"))
            .unwrap()
            .count(),
        0
    );
}

#[tokio::test]
async fn a_write_that_fails_after_its_commit_landed_says_that_it_may_have() {
    let (filled, mut doubts) = (Client::filled().await, 0);
    for step in 0.. {
        let writer = Client::open(filled.fork()).await;
        *writer.store.fault.lock() = Some((Fault::Vanish, step));
        let Err(error) = writer.run(Append(7)).await else {
            break;
        };
        if Client::open(writer.store.client()).await.rows().await != before() {
            assert_mentions(&error.to_string(), &["took effect only if", "00002.json"]);
            doubts += 1;
        }
    }
    assert_eq!(doubts, 1);
}
