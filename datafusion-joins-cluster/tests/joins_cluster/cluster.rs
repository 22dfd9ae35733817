//! A cluster for one test, and a stock session to check it against.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::{collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_joins_cluster::{Coordinator, Security, Token, Worker};
use tempfile::TempDir;
use url::Url;

pub struct Cluster {
    pub ctx: SessionContext,
    pub stock: SessionContext,
    pub coordinator: Coordinator,
    pub dir: TempDir,
}

pub async fn serve(worker: Worker) -> Url {
    let server = worker.bind(([127, 0, 0, 1], 0).into()).await.unwrap();
    let url = server.url().clone();
    tokio::spawn(server.serve());
    url
}

impl Cluster {
    pub async fn new(workers: usize) -> Self {
        Self::with(workers, |worker| worker).await
    }

    /// Even the smallest table is spread over all workers.
    pub async fn with(workers: usize, customize: impl Fn(Worker) -> Worker) -> Self {
        let security = Security::new().with_token(Token::random());
        let mut urls = Vec::new();
        for _ in 0..workers {
            urls.push(serve(customize(Worker::new(security.clone()))).await);
        }
        let coordinator = Coordinator::new(urls, security).unwrap();
        let config = SessionConfig::new().with_target_partitions(2);
        let builder = SessionStateBuilder::new()
            .with_default_features()
            .with_config(config.clone());
        let cluster = Self {
            ctx: coordinator.install_on(builder).build().into(),
            stock: SessionContext::new_with_config(config),
            coordinator,
            dir: TempDir::new().unwrap(),
        };
        cluster
            .set("distributed.file_scan_config_bytes_per_partition = 1")
            .await;
        cluster
    }

    pub async fn set(&self, setting: &str) {
        self.ctx.sql(&format!("SET {setting}")).await.unwrap();
    }

    pub async fn on_both(&self, sql: &str) {
        for ctx in [&self.ctx, &self.stock] {
            rows(ctx, sql).await.unwrap();
        }
    }

    /// Makes a Parquet table of `files` files, each with a share of the rows of `query`, which has a
    /// column `id`.
    pub async fn table(&self, name: &str, files: usize, query: &str) {
        let folder = format!("{}/{name}/", self.dir.path().display());
        for file in 0..files {
            let copy = format!(
                "COPY (SELECT * FROM ({query}) WHERE id % {files} = {file}) TO '{folder}{file}.parquet'"
            );
            rows(&self.stock, &copy).await.unwrap();
        }
        self.on_both(&format!(
            "CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{folder}'"
        ))
        .await;
    }

    /// Two tables whose keys repeat, overlap in part, and are sometimes NULL.
    pub async fn fact_and_dim(&self) {
        self.table(
            "fact",
            4,
            "SELECT value AS id, nullif(value % 500, 7) AS k, 'f' || value AS s FROM range(4000)",
        )
        .await;
        self.table("dim", 3, "SELECT value AS id, nullif(value % 400 + 250, 300) AS k, value * 3 AS v FROM range(600)").await;
    }

    /// Runs `sql`, and returns its plan and its rows.
    pub async fn run(&self, sql: &str) -> Result<(String, Vec<String>)> {
        let plan = self.ctx.sql(sql).await?.create_physical_plan().await?;
        let text = displayable(plan.as_ref()).indent(true).to_string();
        Ok((text, lines(&collect(plan, self.ctx.task_ctx()).await?)))
    }

    /// Asserts that `sql` gives stock's rows, and returns its plan.
    pub async fn check(&self, sql: &str) -> String {
        let (plan, mut actual) = self
            .run(sql)
            .await
            .unwrap_or_else(|error| panic!("{sql}: {error}"));
        let mut expected = rows(&self.stock, sql).await.unwrap();
        actual.sort();
        expected.sort();
        assert!(
            actual == expected,
            "{sql}: {} rows for {}\n{plan}",
            actual.len(),
            expected.len()
        );
        plan
    }

    /// As [`Self::check`], for a query that must run on workers.
    pub async fn check_distributed(&self, sql: &str) -> String {
        let plan = self.check(sql).await;
        assert!(plan.starts_with("ClusterExec"), "{sql}\n{plan}");
        plan
    }

    /// As [`Self::check`], for a query that `obstacle` keeps on the coordinator.
    pub async fn check_kept_back(&self, sql: &str, obstacle: &str) {
        let plan = self.check(sql).await;
        assert!(!plan.starts_with("ClusterExec"), "{sql}\n{plan}");
        let plan = self.explain(sql).await;
        let reason = plan.split_once("Runs on the coordinator:").unwrap().1;
        assert!(reason.contains(obstacle), "{sql}\n{plan}");
    }

    pub async fn explain(&self, sql: &str) -> String {
        rows(&self.ctx, &format!("EXPLAIN {sql}"))
            .await
            .unwrap()
            .join("\n")
    }
}

/// The number after `name=` in the output of `EXPLAIN ANALYZE`.
pub fn bytes(report: &str, name: &str) -> usize {
    let totals = report
        .split_once("Bytes Moved")
        .unwrap_or_else(|| panic!("{report}"))
        .1;
    let rest = totals.split_once(&format!("{name}=")).unwrap().1;
    rest.split([',', '\n']).next().unwrap().parse().unwrap()
}

pub async fn rows(ctx: &SessionContext, sql: &str) -> Result<Vec<String>> {
    Ok(lines(&ctx.sql(sql).await?.collect().await?))
}

fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let line = |batch: &RecordBatch, row| {
        let cell = |column: &Arc<_>| array_value_to_string(column, row).unwrap();
        batch
            .columns()
            .iter()
            .map(cell)
            .collect::<Vec<_>>()
            .join("|")
    };
    batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(move |row| line(batch, row)))
        .collect()
}
