//! What a rule needs to know about the query being planned, but DataFusion does not pass to it.
//!
//! These values belong to the planning task rather than the session, so that queries planned at
//! the same time on one session cannot see each other's.

use std::cell::{Cell, RefCell};

use datafusion::common::Result;
use datafusion::dataframe::DataFrame;
use datafusion::logical_expr::LogicalPlan;

use crate::finding::Finding;

tokio::task_local! {
    static STATEMENT: String;
    static REVIEWED: RefCell<Vec<Finding>>;
    static PLANNING: Planning;
}

struct Planning {
    plan: LogicalPlan,
    /// Whether `plan` is an `EXPLAIN`, or a shared subplan of one.
    explains: bool,
    refused: RefCell<Vec<Finding>>,
    has_finding: Cell<bool>,
}

/// Runs `work`, and gives `sql` as the text of whatever the watchdog finds in it, less the secrets
/// in its `OPTIONS` and URLs.
///
/// DataFusion plans a query when it is collected or streamed, so `work` must include that step.
///
/// ```
/// # async fn run(ctx: datafusion::prelude::SessionContext) -> datafusion::error::Result<()> {
/// let sql = "SELECT * FROM orders, lineitem";
/// let work = async { ctx.sql(sql).await?.collect().await };
/// let rows = datafusion_join_watchdog::with_statement(sql, work).await?;
/// # Ok(())
/// # }
/// ```
pub fn with_statement<F: Future>(
    sql: impl Into<String>,
    work: F,
) -> impl Future<Output = F::Output> {
    STATEMENT.scope(sql.into(), work)
}

/// Plans `query` without running it, and returns one finding for each dangerous join instead of
/// acting on it: nothing is logged, counted, rejected or passed to a listener.
pub async fn review(query: &DataFrame) -> Result<Vec<Finding>> {
    let planning = async {
        query.create_physical_plan().await?;
        Ok(REVIEWED.with(RefCell::take))
    };
    REVIEWED.scope(RefCell::default(), planning).await
}

pub(crate) fn statement() -> Option<String> {
    STATEMENT.try_with(String::clone).ok()
}

pub(crate) fn is_review() -> bool {
    REVIEWED.try_with(|_| ()).is_ok()
}

/// Returns whether a [`review`] is under way, and has taken the findings.
pub(crate) fn hand_to_review(findings: &[Finding]) -> bool {
    REVIEWED
        .try_with(|reviewed| reviewed.borrow_mut().extend_from_slice(findings))
        .is_ok()
}

/// Runs the physical planning of `plan`. If `plan` is an `EXPLAIN`, also returns the findings that
/// would have refused the query.
pub(crate) async fn planning<F: Future>(plan: &LogicalPlan, work: F) -> (F::Output, Vec<Finding>) {
    let planning = Planning {
        plan: plan.clone(),
        explains: matches!(plan, LogicalPlan::Explain(_)) || hand_to_explain(&[]),
        refused: RefCell::default(),
        has_finding: Cell::default(),
    };
    let work = async { (work.await, PLANNING.with(|it| it.refused.take())) };
    let (output, refused) = PLANNING.scope(planning, work).await;
    hand_to_explain(&refused);
    (output, refused)
}

/// The optimized plan whose physical plan is being made. `None` if the application has replaced
/// the query planner since the watchdog was installed.
pub(crate) fn logical_plan() -> Option<LogicalPlan> {
    let query = |planning: &Planning| match &planning.plan {
        LogicalPlan::Explain(explain) => explain.plan.as_ref().clone(),
        plan => plan.clone(),
    };
    PLANNING.try_with(query).ok()
}

/// Returns whether an `EXPLAIN` is being planned, and has taken the findings.
pub(crate) fn hand_to_explain(findings: &[Finding]) -> bool {
    let hand = |planning: &Planning| {
        if planning.explains {
            planning.refused.borrow_mut().extend_from_slice(findings);
        }
        planning.explains
    };
    PLANNING.try_with(hand).unwrap_or(false)
}

pub(crate) fn note_finding() {
    let _ = PLANNING.try_with(|planning| planning.has_finding.set(true));
}

/// Whether the query that is being planned has been warned of.
pub(crate) fn has_finding() -> bool {
    (PLANNING.try_with(|planning| planning.has_finding.get())).unwrap_or(false)
}
