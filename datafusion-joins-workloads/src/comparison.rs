//! Runs a query on stock DataFusion and on our joins, and compares rows and times.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, collect};
use datafusion::prelude::{DataFrame, SessionContext};

use super::Answer;

/// A session that runs SQL.
#[async_trait(?Send)]
pub trait Engine {
    /// The session's context.
    fn context(&self) -> &SessionContext;

    /// Plans one statement, and makes its changes to the catalog and the settings.
    async fn sql(&self, sql: &str) -> Result<DataFrame>;
}

/// A session of stock DataFusion and one with our joins, over the same tables.
pub struct Engines {
    stock: Box<dyn Engine>,
    ours: Box<dyn Engine>,
}

/// What one query did on both engines.
pub struct Comparison {
    /// Stock's shortest time, planning included.
    pub stock: Duration,
    /// Our shortest time, planning included.
    pub ours: Duration,
    /// The hash joins in stock's plan.
    pub hash_joins: usize,
    /// Our rows.
    pub answer: Answer,
    /// Rows that are not stock's, or a stock hash join left in our plan.
    pub fault: Option<String>,
}

/// One of the two [`Engines`].
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    /// `dfjoin --stock`.
    Stock,
    /// `dfjoin`.
    Ours,
}

/// What one query did on one engine.
pub struct Run {
    /// From the text to the last batch.
    pub time: Duration,
    /// The stock hash joins in the plan.
    pub hash_joins: usize,
    /// The leading sort keys that are columns of the result.
    pub sort_columns: Vec<usize>,
    /// The rows.
    pub answer: Answer,
}

impl Engines {
    /// Pairs two sessions.
    pub fn new(stock: impl Engine + 'static, ours: impl Engine + 'static) -> Self {
        Self {
            stock: Box::new(stock),
            ours: Box::new(ours),
        }
    }

    /// Stock's context and ours, for registering tables.
    pub fn contexts(&self) -> [&SessionContext; 2] {
        [self.stock.context(), self.ours.context()]
    }

    /// Runs `sql` once on one engine.
    pub async fn run(&self, side: Side, sql: &str) -> Result<Run> {
        match side {
            Side::Stock => run(&*self.stock, sql, false).await,
            Side::Ours => run(&*self.ours, sql, false).await,
        }
    }

    /// Runs a statement without a result, such as SET, in both sessions.
    pub async fn prepare(&self, sql: &str) -> Result<()> {
        run(&*self.stock, sql, false).await?;
        run(&*self.ours, sql, false).await?;
        Ok(())
    }

    /// Runs `sql` `runs` times on each engine, in turns, and checks the rows of each run.
    pub async fn compare(&self, sql: &str, runs: usize) -> Result<Comparison> {
        let mut best = self.compare_once(sql).await?;
        for _ in 1..runs {
            let next = self.compare_once(sql).await?;
            best.stock = best.stock.min(next.stock);
            best.ours = best.ours.min(next.ours);
            best.fault = best.fault.or(next.fault);
        }
        Ok(best)
    }

    async fn compare_once(&self, sql: &str) -> Result<Comparison> {
        let stock = run(&*self.stock, sql, false).await?;
        let ours = run(&*self.ours, sql, false).await?;
        let mut fault = ours
            .answer
            .difference_in_order(&stock.answer, &stock.sort_columns);
        if fault.is_none() && ours.answer.difference_in_rows(&stock.answer).is_some() {
            // A LIMIT may keep any of the rows that tie at its edge.
            let expected = run(&*self.stock, sql, true).await?.answer;
            let actual = run(&*self.ours, sql, true).await?.answer;
            fault = actual
                .difference_in_rows(&expected)
                .or_else(|| ours.answer.row_missing_from(&expected));
        }
        if fault.is_none() && ours.hash_joins > 0 {
            fault = Some(format!(
                "{} stock hash join(s) left in the plan",
                ours.hash_joins
            ));
        }
        Ok(Comparison {
            stock: stock.time,
            ours: ours.time,
            hash_joins: stock.hash_joins,
            answer: ours.answer,
            fault,
        })
    }
}

async fn run(engine: &dyn Engine, sql: &str, without_limit: bool) -> Result<Run> {
    let started = Instant::now();
    let mut rows = engine.sql(sql).await?;
    if without_limit && let LogicalPlan::Limit(limit) = rows.logical_plan() {
        rows = DataFrame::new(engine.context().state(), (*limit.input).clone());
    }
    let task = Arc::new(rows.task_ctx());
    let plan = rows.create_physical_plan().await?;
    let (hash_joins, sort_columns) = (count_hash_joins(&plan), sort_columns(&plan));
    let batches = collect(plan, task).await?;
    Ok(Run {
        time: started.elapsed(),
        hash_joins,
        sort_columns,
        answer: Answer::new(&batches)?,
    })
}

fn count_hash_joins(plan: &Arc<dyn ExecutionPlan>) -> usize {
    let below: usize = plan.children().into_iter().map(count_hash_joins).sum();
    below + usize::from(plan.is::<HashJoinExec>())
}

fn sort_columns(plan: &Arc<dyn ExecutionPlan>) -> Vec<usize> {
    let is_one_stream = plan.output_partitioning().partition_count() == 1;
    let ordering = plan.output_ordering().filter(|_| is_one_stream);
    let keys = ordering.into_iter().flat_map(|ordering| ordering.iter());
    keys.map_while(|key| key.expr.downcast_ref::<Column>().map(Column::index))
        .collect()
}

/// A table of comparisons, printed a line at a time. Its `Display` is the closing line.
#[derive(Default)]
pub struct Summary {
    times: Vec<(Duration, Duration)>,
    faults: usize,
}

impl Summary {
    /// The table's first line.
    pub const HEADER: &str = "query  hash joins   stock ms    ours ms  speed-up  rows";

    /// Counts a query in, and returns its line.
    pub fn add(&mut self, name: &str, comparison: &Comparison) -> String {
        let Comparison {
            stock,
            ours,
            hash_joins,
            ..
        } = *comparison;
        self.times.push((stock, ours));
        self.faults += usize::from(comparison.fault.is_some());
        let verdict = match &comparison.fault {
            Some(fault) => format!("WRONG: {fault}"),
            None => format!("{} same", comparison.answer.0.len()),
        };
        format!(
            "{name:<6} {hash_joins:>10} {:>10.1} {:>10.1} {:>8.2}x  {verdict}",
            stock.as_secs_f64() * 1e3,
            ours.as_secs_f64() * 1e3,
            stock.div_duration_f64(ours),
        )
    }

    /// How many queries had a fault.
    pub fn faults(&self) -> usize {
        self.faults
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queries = self.times.len();
        let stock: Duration = self.times.iter().map(|times| times.0).sum();
        let ours: Duration = self.times.iter().map(|times| times.1).sum();
        let speed_ups = self
            .times
            .iter()
            .map(|(stock, ours)| stock.div_duration_f64(*ours));
        let mean = (speed_ups.map(f64::ln).sum::<f64>() / queries.max(1) as f64).exp();
        write!(
            f,
            "{} of {queries} right. Stock {stock:.2?}, ours {ours:.2?}; speed-up {mean:.2}x by geometric mean.",
            queries - self.faults,
        )
    }
}
