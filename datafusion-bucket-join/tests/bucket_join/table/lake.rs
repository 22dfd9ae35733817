//! A session with a folder to keep tables in.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_bucket_join::{BucketScanExec, BucketedTable};
use serde_json::Value;
use tempfile::TempDir;

pub const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bucket_join/data");

pub struct Lake {
    pub ctx: SessionContext,
    dir: TempDir,
}

pub fn options(columns: &str, count: impl ToString, hash: &str) -> String {
    let count = count.to_string();
    format!(
        "OPTIONS ('bucket.columns' '{columns}', 'bucket.count' '{count}', 'bucket.hash' '{hash}')"
    )
}

/// What tables.json says of each table that another engine bucketed.
pub fn fixtures() -> Vec<Value> {
    let json = fs::read(format!("{DATA}/tables.json")).unwrap();
    let json: Value = serde_json::from_slice(&json).unwrap();
    let tables = json["tables"].as_array().unwrap().iter();
    tables
        .filter(|it| it["scheme"] != "none")
        .cloned()
        .collect()
}

pub fn names(list: &Value) -> String {
    let names = list.as_array().unwrap().iter();
    let names: Vec<_> = names
        .map(|it| it["name"].as_str().or(it.as_str()).unwrap())
        .collect();
    names.join(", ")
}

pub fn options_of(fixture: &Value) -> String {
    let hash = fixture["scheme"].as_str().unwrap();
    options(
        &names(&fixture["bucket_columns"]),
        &fixture["bucket_count"],
        hash,
    )
}

/// Each row as its values joined by `|`.
pub fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let mut lines = Vec::new();
    for batch in batches {
        let columns = batch.columns().iter();
        let columns: Vec<_> =
            (columns.map(|it| ArrayFormatter::try_new(it, &options).unwrap())).collect();
        for row in 0..batch.num_rows() {
            let values: Vec<_> = columns.iter().map(|it| it.value(row).to_string()).collect();
            lines.push(values.join("|"));
        }
    }
    lines
}

pub fn read_parquet(file: bytes::Bytes) -> Vec<RecordBatch> {
    let batches = ParquetRecordBatchReader::try_new(file, 8192).unwrap();
    batches.map(Result::unwrap).collect()
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no '{part}' in: {text}");
    }
}

impl Lake {
    pub fn new() -> Self {
        Self::with_runtime(RuntimeEnvBuilder::new())
    }

    pub fn with_runtime(runtime: RuntimeEnvBuilder) -> Self {
        let config = SessionConfig::new().with_target_partitions(4);
        let ctx = SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap());
        datafusion_bucket_join::install(&ctx);
        let dir = tempfile::tempdir().unwrap();
        Self { ctx, dir }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    /// Copies the folder `source`, below the test data, to `folder`.
    pub fn copy(&self, source: &str, folder: &str) {
        let source = Path::new(DATA).join(source);
        for file in files_in(&source) {
            self.put(
                &format!("{folder}/{file}"),
                &fs::read(source.join(&file)).unwrap(),
            );
        }
    }

    pub fn put(&self, relative: &str, bytes: &[u8]) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// Writes the rows of `query` to the file `relative`, as another engine would.
    pub async fn write_file(&self, relative: &str, query: &str) {
        let staged = self.path("staged.parquet");
        self.rows(&format!("COPY ({query}) TO '{}'", staged.display()))
            .await;
        self.rename("staged.parquet", relative);
    }

    pub async fn table(&self, name: &str) -> BucketedTable {
        let table = self.ctx.table_provider(name).await.unwrap();
        table.downcast_ref::<BucketedTable>().unwrap().clone()
    }

    pub fn rename(&self, from: &str, to: &str) {
        self.put(to, &fs::read(self.path(from)).unwrap());
        fs::remove_file(self.path(from)).unwrap();
    }

    /// The files below `folder` that hold rows.
    pub fn data_files(&self, folder: &str) -> Vec<String> {
        let mut files = files_in(&self.path(folder));
        files.retain(|file| !file.starts_with('_'));
        files
    }

    /// The statement that opens `folder` as table `name`, with `clauses` after the name.
    pub fn create_sql(&self, name: &str, folder: &str, clauses: &str) -> String {
        let location = self.path(folder);
        let location = location.display();
        format!(
            "CREATE OR REPLACE EXTERNAL TABLE {name} {clauses} STORED AS PARQUET LOCATION '{location}/'"
        )
    }

    pub async fn create(&self, name: &str, folder: &str, clauses: &str) {
        self.rows(&self.create_sql(name, folder, clauses)).await;
    }

    pub async fn refusal(&self, folder: &str, clauses: &str) -> String {
        self.error(&self.create_sql("t", folder, clauses)).await
    }

    /// Copies a fixture, and opens it under its own name.
    pub async fn open_fixture(&self, name: &str) {
        let fixture = fixtures().into_iter().find(|it| it["name"] == name);
        self.copy(&format!("tables/{name}"), name);
        self.create(name, name, &options_of(&fixture.unwrap()))
            .await;
    }

    pub async fn try_rows(&self, sql: &str) -> Result<Vec<String>> {
        Ok(lines(&self.ctx.sql(sql).await?.collect().await?))
    }

    pub async fn rows(&self, sql: &str) -> Vec<String> {
        let rows = self.try_rows(sql).await;
        rows.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    pub async fn row(&self, sql: &str) -> String {
        self.rows(sql).await.join("\n")
    }

    pub async fn error(&self, sql: &str) -> String {
        self.try_rows(sql).await.expect_err(sql).to_string()
    }

    pub async fn plan(&self, sql: &str) -> Arc<dyn ExecutionPlan> {
        let query = self.ctx.sql(sql).await.unwrap();
        query.create_physical_plan().await.unwrap()
    }

    pub async fn explain(&self, sql: &str) -> String {
        let plan = self.plan(sql).await;
        displayable(plan.as_ref()).indent(false).to_string()
    }

    pub async fn scan(&self, sql: &str) -> BucketScanExec {
        let mut found = None;
        let visit = |node: &Arc<dyn ExecutionPlan>| {
            found = node
                .downcast_ref::<BucketScanExec>()
                .cloned()
                .or(found.take());
            Ok(TreeNodeRecursion::Continue)
        };
        self.plan(sql).await.apply(visit).unwrap();
        found.unwrap_or_else(|| panic!("no bucket scan for {sql}"))
    }

    /// The buckets of which `sql` reads a file.
    pub async fn buckets_read(&self, sql: &str) -> Vec<usize> {
        let bytes = self.scan(sql).await.bucket_bytes();
        (0..bytes.len()).filter(|&it| bytes[it] > 0).collect()
    }
}

fn files_in(folder: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_str().unwrap();
        match path.is_dir() {
            true => files.extend(files_in(&path).iter().map(|it| format!("{name}/{it}"))),
            false => files.push(name.to_owned()),
        }
    }
    files.sort();
    files
}
