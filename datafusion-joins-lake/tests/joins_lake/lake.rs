//! A session, and a copy of the tables that it may change.

use std::fs;
use std::path::{Path, PathBuf};

use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use serde_json::Value;
use tempfile::TempDir;

pub struct Table {
    pub name: String,
    pub format: String,
    /// Relative to the folder of tables.
    pub location: String,
    pub rows: Vec<(i64, Option<i64>)>,
}

impl Table {
    pub fn root(&self) -> &str {
        self.location.split("/metadata/").next().unwrap()
    }

    pub fn lines(&self) -> Vec<String> {
        let value = |v: &Option<i64>| v.map_or("NULL".into(), |it| it.to_string());
        let lines = self.rows.iter().map(|(k, v)| format!("{k}|{}", value(v)));
        lines.collect()
    }
}

pub fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/joins_lake/lake")
}

pub fn folder() -> PathBuf {
    std::env::var_os("DFJOIN_TEST_LAKE").map_or_else(fixtures, PathBuf::from)
}

pub fn tables_in(folder: &Path) -> Vec<Table> {
    let list: Vec<Value> =
        serde_json::from_slice(&fs::read(folder.join("tables.json")).unwrap()).unwrap();
    let table = |it: &Value| Table {
        name: it["name"].as_str().unwrap().into(),
        format: it["format"].as_str().unwrap().into(),
        location: it["location"].as_str().unwrap().into(),
        rows: serde_json::from_value(it["rows"].clone()).unwrap(),
    };
    list.iter().map(table).collect()
}

pub fn table(name: &str) -> Table {
    let mut tables = tables_in(&folder()).into_iter();
    tables.find(|it| it.name == name).unwrap()
}

/// All files beneath `folder`, sorted.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()) {
        match entry.is_dir() {
            true => files.extend(files_in(&entry)),
            false => files.push(entry),
        }
    }
    files.sort();
    files
}

pub struct Lake {
    pub ctx: SessionContext,
    scratch: TempDir,
}

impl Lake {
    pub fn new() -> Self {
        let config = SessionConfig::new().with_target_partitions(3);
        let ctx = SessionContext::new_with_config(config.with_information_schema(true));
        datafusion_replicated_read::install(&ctx);
        datafusion_segmented_join::install(&ctx);
        datafusion_joins_lake::install(&ctx);
        let scratch = TempDir::new().unwrap();
        Self { ctx, scratch }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.scratch.path().join(relative)
    }

    pub fn put(&self, relative: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.scratch.path().join(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// Copies the table `name` into the scratch folder.
    pub fn copy(&self, name: &str) -> Table {
        let (table, from) = (table(name), folder());
        for file in files_in(&from.join(table.root())) {
            self.put(file.strip_prefix(&from).unwrap(), fs::read(&file).unwrap());
        }
        table
    }

    /// Opens the table `name` where it lies.
    pub async fn open(&self, name: &str) -> Table {
        let table = table(name);
        let location = folder().join(&table.location);
        let opened = self.create(name, &table.format, &location, "");
        opened.await.unwrap();
        table
    }

    pub async fn create(&self, name: &str, format: &str, at: &Path, rest: &str) -> Result<()> {
        let sql = format!(
            "CREATE OR REPLACE EXTERNAL TABLE {name} STORED AS {format} LOCATION '{}' {rest}",
            at.display()
        );
        self.ctx.sql(&sql).await.map(drop)
    }

    pub async fn try_rows(&self, sql: &str) -> Result<Vec<String>> {
        let (options, mut lines) = (FormatOptions::new().with_null("NULL"), Vec::new());
        for batch in self.ctx.sql(sql).await?.collect().await? {
            let columns = batch.columns().iter();
            let columns = columns.map(|it| ArrayFormatter::try_new(it, &options).unwrap());
            let columns: Vec<_> = columns.collect();
            for row in 0..batch.num_rows() {
                let values: Vec<_> = columns.iter().map(|it| it.value(row).to_string()).collect();
                lines.push(values.join("|"));
            }
        }
        Ok(lines)
    }

    pub async fn rows(&self, sql: &str) -> Vec<String> {
        let rows = self.try_rows(sql).await;
        rows.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    pub async fn text(&self, sql: &str) -> String {
        self.rows(sql).await.join("\n")
    }

    pub async fn explain(&self, sql: &str) -> String {
        self.text(&format!("EXPLAIN FORMAT indent {sql}")).await
    }
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: Result<T>, parts: &[&str]) {
    let error = result.unwrap_err().strip_backtrace();
    for part in parts {
        assert!(error.contains(part), "{part:?} is not in: {error}");
    }
}
