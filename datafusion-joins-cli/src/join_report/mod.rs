//! `EXPLAIN JOINS [ANALYZE] query`: a row for each join, with what was chosen and why.

mod advice;
mod input;
mod measured;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result, plan_err};
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec,
};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_joins::join_watchdog::{Finding, JoinWatchdogConfig, Reason, review};
use datafusion_joins::segmented_join::{JoinMode, SegmentedHashJoinExec};
use futures::TryStreamExt;

type Plan = Arc<dyn ExecutionPlan>;

pub(crate) struct Request<'a> {
    pub query: &'a str,
    /// Whether the query runs.
    pub analyze: bool,
}

impl<'a> Request<'a> {
    pub(crate) fn parse(sql: &'a str) -> Option<Self> {
        let rest = after_keyword(sql, "EXPLAIN")?;
        let (query, analyze) = match after_keyword(rest, "ANALYZE") {
            Some(rest) => (after_keyword(rest, "JOINS")?, true),
            None => {
                let rest = after_keyword(rest, "JOINS")?;
                after_keyword(rest, "ANALYZE").map_or((rest, false), |query| (query, true))
            }
        };
        Some(Self { query, analyze })
    }
}

fn after_keyword<'a>(sql: &'a str, keyword: &str) -> Option<&'a str> {
    let sql = sql.trim_start();
    if let Some(comment) = sql.strip_prefix("--") {
        return after_keyword(comment.split_once('\n')?.1, keyword);
    } else if let Some(comment) = sql.strip_prefix("/*") {
        return after_keyword(comment.split_once("*/")?.1, keyword);
    }
    let end = sql.find(|c: char| !c.is_alphanumeric() && c != '_');
    let (word, rest) = sql.split_at(end.unwrap_or(sql.len()));
    word.eq_ignore_ascii_case(keyword).then_some(rest)
}

/// The report on `statement`. Only its query is planned or run: nothing is created or written.
pub(crate) async fn report(
    ctx: &SessionContext,
    statement: LogicalPlan,
    analyze: bool,
) -> Result<DataFrame> {
    let query = query_of(statement)?;
    let mut state = ctx.state();
    let findings = review(&DataFrame::new(state.clone(), query.clone())).await?;
    let extensions = &mut state.config_mut().options_mut().extensions;
    if let Some(watchdog) = extensions.get_mut::<JoinWatchdogConfig>() {
        // A query that would be refused may be explained, but not run.
        watchdog.enabled &= analyze;
    }
    let plan = state.create_physical_plan(&query).await?;

    let joins = joins_of(&plan)?;
    let mut notes = advice::for_each_join(&plan, &joins, state.config_options())?;
    let strays = attach(findings, &joins, &mut notes);
    let each = |text: &dyn Fn(&Plan) -> String| joins.iter().map(text).collect::<Vec<_>>();
    let options = state.config_options();
    let mut columns = vec![
        ("join", each(&condition)),
        ("strategy", each(&strategy)),
        (
            "build",
            each(&|join| input::describe(join.children()[0], options)),
        ),
        (
            "probe",
            each(&|join| input::describe(join.children()[1], options)),
        ),
    ];
    if analyze {
        let rows = execute_stream(plan, state.task_ctx())?;
        rows.try_for_each(|_| async { Ok(()) }).await?;
        columns.push(("measured", each(&measured::describe)));
    }
    notes.extend(
        strays
            .iter()
            .map(|finding| vec![advice::of_finding(finding)]),
    );
    let rows = notes.len();
    columns.push((
        "notes",
        notes.iter().map(|notes| advice::wrapped(notes)).collect(),
    ));
    let arrays = columns.into_iter().map(|(name, mut cells)| {
        cells.resize(rows, String::new());
        (name, Arc::new(StringArray::from(cells)) as ArrayRef)
    });
    let batch = RecordBatch::try_from_iter(arrays)?;
    // A session of its own keeps the report off a cluster's workers.
    SessionContext::new().read_batch(batch)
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

/// Inputs before the joins that they feed.
fn joins_of(plan: &Plan) -> Result<Vec<Plan>> {
    let mut joins = Vec::new();
    plan.apply(|node| {
        if node.name().ends_with("JoinExec") && node.children().len() == 2 {
            joins.push(node.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    joins.reverse();
    Ok(joins)
}

fn hash_join(node: &Plan) -> Option<&HashJoinExec> {
    let ours = node.downcast_ref().map(SegmentedHashJoinExec::definition);
    ours.or(node.downcast_ref())
}

/// Gives each finding to its join where only one can be meant, and returns the others.
fn attach(mut findings: Vec<Finding>, joins: &[Plan], notes: &mut [Vec<String>]) -> Vec<Finding> {
    findings.retain(|finding| {
        let has_keys = finding.reason == Reason::OversizedBroadcastFallback;
        let mut meant = (0..joins.len()).filter(|&at| hash_join(&joins[at]).is_some() == has_keys);
        let only = match (meant.next(), meant.next()) {
            _ if joins.len() == 1 => Some(0),
            (only, None) => only,
            _ => None,
        };
        only.inspect(|&at| notes[at].insert(0, advice::of_finding(finding)))
            .is_none()
    });
    findings
}

fn condition(node: &Plan) -> String {
    let keyed = |join_type: JoinType, keys: &[(PhysicalExprRef, PhysicalExprRef)]| {
        let pairs = keys.iter().map(|(build, probe)| {
            format!(
                "\n{} = {}",
                fmt_sql(build.as_ref()),
                fmt_sql(probe.as_ref())
            )
        });
        format!("{join_type}{}", pairs.collect::<String>())
    };
    if let Some(join) = hash_join(node) {
        keyed(join.join_type, join.on())
    } else if let Some(join) = node.downcast_ref::<SortMergeJoinExec>() {
        keyed(join.join_type(), join.on())
    } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        format!("{}\nno equal keys", join.join_type())
    } else if node.is::<CrossJoinExec>() {
        "Cross".to_owned()
    } else {
        String::new()
    }
}

fn strategy(node: &Plan) -> String {
    let Some(join) = node.downcast_ref::<SegmentedHashJoinExec>() else {
        return node.name().to_owned();
    };
    match join.mode() {
        JoinMode::Shared if input::replica(join.definition().left()).is_some() => {
            "Shared,\nreplicated read".to_owned()
        }
        mode => format!("{mode:?}"),
    }
}
