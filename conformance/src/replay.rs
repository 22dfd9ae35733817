//! Runs one file in one mode, and keeps what each record gave.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use datafusion_sqllogictest::{
    DFColumnType, DFOutput, DFSqlLogicTestError, DataFusion, TestContext, df_value_validator,
    setup_scratch_dir, value_normalizer,
};
use futures::FutureExt;
use indicatif::ProgressBar;
use sqllogictest::{AsyncDB, DBOutput, Record, Runner, strict_column_validator};

use crate::Result;
use crate::census::{Census, Joins};
use crate::files::{TestFile, place_of, sql_of};
use crate::mode::Mode;
use crate::spread::Spread;
use crate::verdict::Freedom;
use crate::workers::Workers;

/// A record that takes longer is taken to hang.
const PATIENCE: Duration = Duration::from_secs(300);

pub type Rows = Vec<Vec<String>>;

pub struct Replay {
    pub outcomes: Vec<Outcome>,
    pub joins: Joins,
}

impl Replay {
    /// Frees the records that fail in the same way on one machine, with the same files.
    pub fn excuse_failures_of(&mut self, alone: &Self) {
        for (ours, alone) in self.outcomes.iter_mut().zip(&alone.outcomes) {
            let row_count = |it: &Outcome| it.rows.as_ref().map(Vec::len);
            let is_alike = ours.error == alone.error && row_count(ours) == row_count(alone);
            if let (Some(failure), Some(_), true) = (&mut ours.failure, &alone.failure, is_alike)
                && !matches!(failure.freedom, Freedom::ExplainText)
            {
                failure.is_due_to_layout = true;
            }
        }
    }
}

pub struct Outcome {
    pub place: String,
    pub ran_on_workers: bool,
    pub error: Option<String>,
    /// As they came, before any `rowsort`. `None` after an error, and for statements.
    pub rows: Option<Rows>,
    pub failure: Option<Failure>,
}

pub struct Failure {
    pub report: String,
    pub freedom: Freedom,
    /// The answer depends on the order or the format in which a table is read.
    pub is_due_to_layout: bool,
}

/// `None` if DataFusion's driver skips the file.
pub async fn replay(
    file: &TestFile,
    mode: Mode,
    settings: &[(String, String)],
) -> Result<Option<Replay>> {
    let Some(test) = TestContext::try_new_for_test_file(&file.path).await else {
        return Ok(None);
    };
    setup_scratch_dir(&file.path)?;
    let ctx = test.session_ctx();
    mode.apply(ctx, settings)?;
    let census = Census::install(ctx);
    let spread = Spread::install(ctx, mode == Mode::Files)?;
    let workers = match mode {
        Mode::Workers => Some(Workers::start(ctx).await?),
        _ => None,
    };

    let last_result = Arc::new(Mutex::new(None));
    let mut runner = Runner::new(|| async {
        Ok(Recorder {
            engine: DataFusion::new(ctx.clone(), file.path.clone(), ProgressBar::hidden()),
            last_result: last_result.clone(),
        })
    });
    runner.add_label("Datafusion");
    runner.with_column_validator(strict_column_validator);
    runner.with_normalizer(value_normalizer);
    runner.with_validator(df_value_validator);

    let mut outcomes = Vec::new();
    let is_live = |record: &&Record<_>| !matches!(record, Record::Halt { .. });
    for record in file.records.iter().take_while(is_live) {
        let is_query = matches!(record, Record::Query { .. });
        spread.switch(is_query && matches!(mode, Mode::Workers | Mode::Files));
        let run = AssertUnwindSafe(runner.run_async(record.clone())).catch_unwind();
        let result = tokio::time::timeout(PATIENCE, run).await;
        let Some((sql, place)) = sql_of(record).zip(place_of(record)) else {
            continue;
        };
        let broke = |how| Failure {
            report: format!("the query {how}\n[SQL] {sql}\nin {}", file.path.display()),
            freedom: Freedom::None,
            is_due_to_layout: false,
        };
        let failure = match result {
            Ok(Ok(Ok(_))) => None,
            Ok(Ok(Err(error))) => Some(Failure {
                report: error.display(false).to_string(),
                freedom: Freedom::of(ctx, record, &error.kind()).await,
                is_due_to_layout: false,
            }),
            Ok(Err(_)) => Some(broke("panicked")),
            Err(_) => Some(broke("hung")),
        };
        let last = last_result.lock().expect("never held in a panic").take();
        outcomes.push(Outcome {
            place,
            ran_on_workers: workers.as_ref().is_some_and(Workers::were_used),
            error: last.clone().and_then(|it| it.err()),
            rows: last.and_then(|it| it.ok()),
            failure,
        });
    }
    let joins = census.joins();
    Ok(Some(Replay { outcomes, joins }))
}

/// DataFusion's engine, with a copy of the last result: a mismatch reports only text.
struct Recorder {
    engine: DataFusion,
    last_result: Arc<Mutex<Option<std::result::Result<Rows, String>>>>,
}

#[async_trait::async_trait]
impl AsyncDB for Recorder {
    type Error = DFSqlLogicTestError;
    type ColumnType = DFColumnType;

    async fn run(&mut self, sql: &str) -> std::result::Result<DFOutput, Self::Error> {
        let output = self.engine.run(sql).await;
        *self.last_result.lock().expect("never held in a panic") = match &output {
            Ok(DBOutput::Rows { rows, .. }) => Some(Ok(rows.clone())),
            Ok(_) => None,
            Err(error) => Some(Err(error.to_string())),
        };
        output
    }

    fn engine_name(&self) -> &str {
        self.engine.engine_name()
    }

    async fn shutdown(&mut self) {}
}
