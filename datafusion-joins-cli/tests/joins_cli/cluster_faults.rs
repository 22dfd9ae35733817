//! Worker processes that are killed or frozen.
#![cfg(unix)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::error::Result;
use datafusion::physical_plan::{ExecutionPlan, collect, execute_stream};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_joins_cluster::Coordinator;
use futures::TryStreamExt;

use crate::dfjoin::Dfjoin;
use crate::workers::{SPREAD, WorkerProcess, security, write_table};

const SUM: &str = "SELECT sum(id) FROM (SELECT a.id FROM t a JOIN t b USING (id) GROUP BY a.id)";
const EXPECTED: i64 = 29_999 * 30_000 / 2;
const PROMISE: Duration = Duration::from_secs(15);

struct Cluster {
    dfjoin: Dfjoin,
    workers: Vec<WorkerProcess>,
    coordinator: Coordinator,
    ctx: SessionContext,
}

impl Cluster {
    async fn start(count: usize) -> Self {
        Self::with_flags(count, &[]).await
    }

    async fn with_flags(count: usize, flags: &[&str]) -> Self {
        let dfjoin = Dfjoin::new();
        write_table(&dfjoin);
        let workers = WorkerProcess::several(&dfjoin, count, flags);
        let coordinator =
            Coordinator::new(workers.iter().map(|it| &it.url), security(&dfjoin)).unwrap();
        let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
        coordinator.install(&ctx);
        ctx.sql(SPREAD).await.unwrap();
        let table = format!("{}/data/t/", dfjoin.dir().display());
        ctx.register_parquet("t", table, Default::default())
            .await
            .unwrap();
        Self {
            dfjoin,
            workers,
            coordinator,
            ctx,
        }
    }

    /// A plan for the workers that answer now.
    async fn plan(&self, sql: &str) -> Arc<dyn ExecutionPlan> {
        let plan = self
            .ctx
            .sql(sql)
            .await
            .unwrap()
            .create_physical_plan()
            .await
            .unwrap();
        assert_eq!(plan.name(), "ClusterExec");
        plan
    }

    async fn number(&self, plan: Arc<dyn ExecutionPlan>) -> Result<i64> {
        let batches = collect(plan, self.ctx.task_ctx()).await?;
        Ok(batches[0].column(0).as_primitive::<Int64Type>().value(0))
    }

    async fn assert_next_query_works(&self) {
        assert_eq!(self.number(self.plan(SUM).await).await.unwrap(), EXPECTED);
    }

    #[track_caller]
    fn assert_names(&self, worker: usize, error: impl ToString) {
        let (error, url) = (error.to_string(), &self.workers[worker].url);
        assert!(
            error.contains(&format!("worker {url} is unreachable")),
            "{error}"
        );
    }
}

async fn runs_again_on_the_others(signal: &str) -> Cluster {
    let cluster = Cluster::start(3).await;
    let plan = cluster.plan(SUM).await;
    cluster.workers[1].signal(signal);
    assert_eq!(cluster.number(plan).await.unwrap(), EXPECTED);
    cluster.assert_next_query_works().await;
    assert_eq!(
        cluster.coordinator.available_workers().await.unwrap().len(),
        2
    );
    cluster
}

async fn wait_for_all_three(cluster: &Cluster) {
    let started = Instant::now();
    while cluster.coordinator.available_workers().await.unwrap().len() < 3 {
        if started.elapsed() > 2 * PROMISE {
            // A new coordinator tells a worker that is gone from one that the old one has given up.
            let fresh = Coordinator::new([&cluster.workers[1].url], security(&cluster.dfjoin));
            let answer = fresh.unwrap().available_workers().await;
            panic!("the worker is not back, and a new coordinator gets {answer:?}");
        }
    }
    cluster.assert_next_query_works().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_outlives_a_killed_worker_which_may_come_back() {
    let cluster = runs_again_on_the_others("KILL").await;
    let address = cluster.workers[1]
        .url
        .trim_start_matches("http://")
        .trim_end_matches('/');
    let _again = WorkerProcess::start_at(&cluster.dfjoin, address, &[]);
    wait_for_all_three(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_outlives_a_frozen_worker_which_may_thaw() {
    let cluster = runs_again_on_the_others("STOP").await;
    cluster.workers[1].signal("CONT");
    wait_for_all_three(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_killed_at_any_moment_costs_no_rows() {
    let cluster = Cluster::start(5).await;
    let started = Instant::now();
    cluster.assert_next_query_works().await;
    let whole = started.elapsed();
    for (worker, fifths) in cluster.workers.iter().zip(0..4) {
        let kill = async {
            tokio::time::sleep(whole * fifths / 8).await;
            worker.signal("KILL");
        };
        match tokio::join!(cluster.number(cluster.plan(SUM).await), kill).0 {
            Ok(sum) => assert_eq!(sum, EXPECTED),
            // It died after the row had left.
            Err(error) => cluster.assert_names(fifths as usize, error),
        }
    }
}

async fn fails_after_the_first_rows(signal: &str) {
    let cluster = Cluster::start(3).await;
    let endless = cluster
        .plan("SELECT a.id, b.id FROM t a JOIN t b USING (k)")
        .await;
    let mut batches = execute_stream(endless, cluster.ctx.task_ctx()).unwrap();
    batches.try_next().await.unwrap().unwrap();
    cluster.workers[2].signal(signal);
    let rest = tokio::time::timeout(PROMISE, batches.try_for_each(async |_| Ok(())));
    cluster.assert_names(2, rest.await.expect("the query hangs").unwrap_err());
    cluster.assert_next_query_works().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_that_gave_rows_names_the_killed_worker() {
    fails_after_the_first_rows("KILL").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_that_gave_rows_names_the_frozen_worker() {
    fails_after_the_first_rows("STOP").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_is_not_run_again() {
    let cluster = Cluster::start(2).await;
    let file = cluster.dfjoin.dir().join("copy.parquet");
    let plan = cluster
        .plan(&format!("COPY (SELECT * FROM t) TO '{}'", file.display()))
        .await;
    cluster.workers[0].signal("KILL");
    cluster.assert_names(0, cluster.number(plan).await.unwrap_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn with_all_workers_frozen_a_query_fails_and_names_them() {
    let cluster = Cluster::start(2).await;
    let plan = cluster.plan(SUM).await;
    cluster
        .workers
        .iter()
        .for_each(|worker| worker.signal("STOP"));
    let outcome = tokio::time::timeout(PROMISE, cluster.number(plan)).await;
    let error = outcome.expect("the query hangs").unwrap_err();
    cluster.assert_names(0, &error);
    cluster.assert_names(1, &error);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_terminated_worker_deletes_its_spill_files() {
    let mut cluster = Cluster::with_flags(1, &["-m", "4m"]).await;
    let endless = cluster
        .plan("SELECT a.id, b.id FROM (SELECT *, repeat(id::TEXT, 200) AS pad FROM t) a FULL JOIN (SELECT *, repeat(id::TEXT, 200) AS pad FROM t) b ON a.k = b.k AND a.pad <> b.pad")
        .await;
    let mut batches = execute_stream(endless, cluster.ctx.task_ctx()).unwrap();
    batches.try_next().await.unwrap().unwrap();
    let spill_files = || {
        let entries = std::fs::read_dir(cluster.dfjoin.dir()).unwrap().flatten();
        let folders = entries.filter(|it| it.path().is_dir() && it.file_name() != "data");
        folders
            .map(|it| it.path().read_dir().unwrap().count())
            .collect::<Vec<_>>()
    };
    assert!(
        spill_files().iter().sum::<usize>() > 0,
        "{:?}",
        spill_files()
    );
    cluster.workers[0].signal("TERM");
    assert!(cluster.workers[0].wait().success());
    assert!(spill_files().is_empty());
}
