//! Runs SQL through both entry points, and writes rows as `1,NULL 2,3`.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;
use datafusion::prelude::SessionContext;

#[derive(Clone, Copy, Debug)]
pub enum Entry {
    /// `SessionContext::sql`
    Plain,
    /// `datafusion_joins::sql`
    Ours,
}

pub const BOTH: [Entry; 2] = [Entry::Plain, Entry::Ours];

impl Entry {
    /// An installed session that has run `setup`.
    pub async fn session(self, setup: &str) -> SessionContext {
        let ctx = SessionContext::new();
        datafusion_joins::install(&ctx);
        self.run(&ctx, setup).await.unwrap();
        ctx
    }

    /// The rows of the last statement, sorted unless it has `ORDER BY`.
    pub async fn run(self, ctx: &SessionContext, script: &str) -> Result<String> {
        let mut rows = Vec::new();
        for sql in script.split(';').filter(|it| !it.trim().is_empty()) {
            let frame = match self {
                Self::Plain => ctx.sql(sql).await?,
                Self::Ours => datafusion_joins::sql(ctx, sql).await?,
            };
            rows = lines(&frame.collect().await?);
            if !sql.contains("ORDER BY") {
                rows.sort();
            }
        }
        Ok(rows.join(" "))
    }

    pub async fn check(self, ctx: &SessionContext, script: &str, expected: &str) {
        let rows = self.run(ctx, script).await;
        let rows = rows.unwrap_or_else(|error| panic!("{self:?}: {script}: {error}"));
        assert_eq!(rows, expected, "{self:?}: {script}");
    }

    pub async fn check_refused(self, ctx: &SessionContext, script: &str, cause: &str) {
        let error = self.run(ctx, script).await.expect_err(script).to_string();
        assert!(error.contains(cause), "{self:?}: {script}: {error}");
    }
}

pub fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let mut lines = Vec::new();
    for batch in batches {
        let columns = batch.columns().iter();
        let columns = columns.map(|it| ArrayFormatter::try_new(it, &options).unwrap());
        let columns: Vec<_> = columns.collect();
        for row in 0..batch.num_rows() {
            let cells: Vec<_> = columns.iter().map(|it| it.value(row).to_string()).collect();
            lines.push(cells.join(","));
        }
    }
    lines
}
