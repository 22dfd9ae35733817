//! The join report: for each join of a query, what was chosen, why, and what happened.
//!
//! ```
//! use datafusion::prelude::SessionContext;
//! use datafusion_joins::report::analyze_joins;
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! let ctx = SessionContext::new();
//! datafusion_joins::install(&ctx);
//! let query = ctx.sql("SELECT * FROM range(10) a JOIN range(5, 20) b USING (value)").await?;
//!
//! let report = analyze_joins(&query).await?;
//! assert_eq!(report.joins[0].measured.output_rows, Some(5));
//! for note in &report.joins[0].notes {
//!     println!("{note}");
//! }
//! # Ok(())
//! # }
//! ```

mod advice;
mod input;
mod measured;
mod names;
mod row;

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::DataFrame;
use datafusion_join_watchdog::{Finding, JoinWatchdogConfig, Reason, review};
use datafusion_joins_common::Plan;
use datafusion_joins_common::estimate::Estimator;
use datafusion_joins_common::node::{NodeRegistry, equal_keys};
use datafusion_replicated_read::replication_verdicts;
use datafusion_segmented_join::SegmentedHashJoinExec;
use futures::TryStreamExt;

pub use advice::Note;
pub use input::Input;
pub use measured::Measured;
use names::TableNames;
pub use row::{JoinRow, Strategy};

/// The joins of one query.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JoinReport {
    /// Each join comes after those that feed it.
    pub joins: Vec<JoinRow>,
    /// The watchdog's findings that could not be traced to a single join.
    pub notes: Vec<Note>,
}

/// Plans `query` and reports on its joins, even if the watchdog would refuse to run it.
///
/// Of an `INSERT`, `COPY` or `CREATE ... AS`, only the query counts. `SessionContext::sql` runs a
/// `CREATE` at once, so wrap its logical plan with [`DataFrame::new`] instead.
pub async fn explain_joins(query: &DataFrame) -> Result<JoinReport> {
    report(query, false).await
}

/// As [`explain_joins`], but also runs the query and fills in [`JoinRow::measured`].
///
/// The rows are discarded, and nothing is written. A query that the watchdog refuses fails.
pub async fn analyze_joins(query: &DataFrame) -> Result<JoinReport> {
    report(query, true).await
}

/// The joins of a physical `plan` that was made with `options`, with its metrics if it has run.
///
/// The watchdog's findings and the names of tables need the logical plan, and are missing.
pub fn describe_joins(
    plan: &Arc<dyn ExecutionPlan>,
    options: &ConfigOptions,
) -> Result<Vec<JoinRow>> {
    let mut joins = joins_of(plan, &TableNames::default(), options)?;
    joins.iter_mut().for_each(advice::weigh);
    Ok(joins)
}

fn joins_of(plan: &Plan, names: &TableNames, options: &ConfigOptions) -> Result<Vec<JoinRow>> {
    let verdicts = replication_verdicts(plan, options)?;
    let mut estimator = Estimator::new(options);
    let mut joins = Vec::new();
    plan.apply(|node| {
        if NodeRegistry::of(options).is_join(node.as_ref()) {
            let verdict = verdicts.iter().find(|it| Arc::ptr_eq(&it.join, node));
            let declined = verdict.and_then(|verdict| verdict.declined.clone());
            joins.push(JoinRow::of(
                node,
                advice::notes_on(node, declined),
                names,
                &mut estimator,
            ));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    joins.reverse();
    Ok(joins)
}

async fn report(statement: &DataFrame, runs: bool) -> Result<JoinReport> {
    let (mut state, statement) = statement.clone().into_parts();
    let query = query_of(statement)?;
    let findings = review(&DataFrame::new(state.clone(), query.clone())).await?;
    let extensions = &mut state.config_mut().options_mut().extensions;
    if let Some(watchdog) = extensions.get_mut::<JoinWatchdogConfig>() {
        // A query that would be refused may be explained, but not run.
        watchdog.enabled &= runs;
    }
    let plan = state.create_physical_plan(&query).await?;

    // Described first, so that the estimates are those that the planner saw.
    let (names, options) = (TableNames::of(&query)?, state.config_options());
    let mut joins = joins_of(&plan, &names, options)?;
    if runs {
        let rows = execute_stream(plan.clone(), state.task_ctx())?;
        rows.try_for_each(|_| async { Ok(()) }).await?;
        let root = NodeRegistry::of(options).get(plan.as_ref());
        let measured = match root.and_then(|it| it.measured_input()) {
            Some(elsewhere) => elsewhere.await?,
            None => plan,
        };
        let measured = joins_of(&measured, &names, options)?;
        // A cluster that lost a worker has planned the query again.
        match measured
            .iter()
            .map(|it| &it.keys)
            .eq(joins.iter().map(|it| &it.keys))
        {
            true => {
                (joins.iter_mut().zip(measured)).for_each(|(own, ran)| own.measured = ran.measured)
            }
            false => joins = measured,
        }
    }
    joins.iter_mut().for_each(advice::weigh);
    let mut notes = Vec::new();
    for finding in findings {
        match join_of(&finding, &mut joins) {
            Some(join) => join.notes.insert(0, Note::Dangerous(Box::new(finding))),
            None => notes.push(Note::Dangerous(Box::new(finding))),
        }
    }
    Ok(JoinReport { joins, notes })
}

fn query_of(statement: LogicalPlan) -> Result<LogicalPlan> {
    let query = match statement {
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) => table.input,
        LogicalPlan::Ddl(DdlStatement::CreateView(view)) => view.input,
        LogicalPlan::Dml(write) => write.input,
        LogicalPlan::Copy(copy) => copy.input,
        LogicalPlan::Ddl(_)
        | LogicalPlan::Statement(_)
        | LogicalPlan::Explain(_)
        | LogicalPlan::Analyze(_)
        | LogicalPlan::DescribeTable(_) => return plan_err!("EXPLAIN JOINS takes a query"),
        query => return Ok(query),
    };
    Ok(Arc::unwrap_or_clone(query))
}

/// The join that `finding` is about, if only one can be meant.
fn join_of<'a>(finding: &Finding, joins: &'a mut [JoinRow]) -> Option<&'a mut JoinRow> {
    let is_alone = joins.len() == 1;
    let may_be_meant = |join: &JoinRow| match finding.reason {
        Reason::OversizedBroadcastFallback => has_hashed_keys(&join.node),
        Reason::ExplodingJoin => {
            let tables = || join.build.sources.iter().chain(&join.probe.sources);
            tables().all(|it| finding.tables.contains(it))
                && (finding.tables.iter()).all(|name| tables().any(|it| it == name))
        }
        _ => !has_hashed_keys(&join.node),
    };
    let mut candidates = (joins.iter_mut()).filter(|join| is_alone || may_be_meant(join));
    candidates.next().filter(|_| candidates.next().is_none())
}

fn has_hashed_keys(node: &Plan) -> bool {
    let ours = node.downcast_ref().map(SegmentedHashJoinExec::definition);
    ours.or(node.downcast_ref())
        .is_some_and(|join| !equal_keys(join).is_empty())
}
