//! Shapes that DataFusion gets wrong.
//!
//! [`Tables::corrects`] also asserts that DataFusion alone is still wrong. When that fails after an
//! upgrade, the guard can go.

mod filters;
mod functional_dependencies;
mod keys;
mod orderings;
mod struct_fields;

use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use tempfile::TempDir;

const PARTITIONED: &str = "
    SET datafusion.optimizer.hash_join_single_partition_threshold = 0;
    SET datafusion.optimizer.hash_join_single_partition_threshold_rows = 0";

/// The numbers of partitions, and the settings, with which every answer must hold.
const MODES: [(usize, &[&str]); 4] = [
    (1, &[]),
    (4, &[]),
    (4, &[PARTITIONED]),
    (4, &[PARTITIONED, "SET segmented_join.enabled = false"]),
];

/// The same tables in a plain session, and in one of ours for each of [`MODES`].
struct Tables {
    stock: SessionContext,
    ours: Vec<SessionContext>,
    _folder: TempDir,
}

impl Tables {
    /// In `script`, `PARQUET t AS query` makes a table of one Parquet file.
    async fn new(script: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let session = |partitions| {
            SessionContext::new_with_config(SessionConfig::new().with_target_partitions(partitions))
        };
        let (stock, mut ours) = (session(1), Vec::new());
        for (partitions, settings) in MODES {
            let ctx = session(partitions);
            datafusion_joins::install(&ctx);
            for statement in settings.iter().flat_map(|it| it.split(';')) {
                rows(&ctx, statement).await.unwrap();
            }
            ours.push(ctx);
        }
        for statement in script.split(';') {
            let mut statement = statement.trim().to_owned();
            if let Some(definition) = statement.strip_prefix("PARQUET ") {
                let (name, query) = definition.split_once(" AS ").unwrap();
                let file = folder.path().join(format!("{name}.parquet"));
                let file = file.display();
                let copy = format!("COPY ({query}) TO '{file}' OPTIONS (max_row_group_size 100)");
                rows(&stock, &copy).await.unwrap();
                statement =
                    format!("CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{file}'");
            }
            for ctx in ours.iter().chain([&stock]) {
                rows(ctx, &statement).await.unwrap();
            }
        }
        Self {
            stock,
            ours,
            _folder: folder,
        }
    }

    async fn gives(&self, query: &str, expected: &str) {
        for (ctx, mode) in self.ours.iter().zip(MODES) {
            let rows = rows(ctx, query).await.map_err(|error| error.to_string());
            assert_eq!(rows.as_deref(), Ok(expected), "{query}\nwith {mode:?}");
        }
    }

    async fn corrects(&self, query: &str, expected: &str) {
        self.gives(query, expected).await;
        let stock = rows(&self.stock, query).await.ok();
        let message = "DataFusion is right by itself, so the guard may be needless";
        assert_ne!(stock.as_deref(), Some(expected), "{message}: {query}");
    }

    /// Our logical and physical plans, with one partition.
    async fn plan(&self, query: &str) -> String {
        let explain = format!("EXPLAIN {query}");
        rows(&self.ours[0], &explain).await.unwrap()
    }
}

/// The result as text: commas between values, and spaces between rows.
async fn rows(ctx: &SessionContext, sql: &str) -> Result<String> {
    let (options, mut rows) = (FormatOptions::new().with_null("NULL"), Vec::new());
    for batch in ctx.sql(sql).await?.collect().await? {
        let columns = batch.columns().iter();
        let columns = columns.map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        for row in 0..batch.num_rows() {
            let values: Vec<_> = columns.iter().map(|it| it.value(row).to_string()).collect();
            rows.push(values.join(","));
        }
    }
    Ok(rows.join(" "))
}
