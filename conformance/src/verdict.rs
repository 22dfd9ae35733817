//! Decides whether a record that stock passes may differ.

use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::SessionContext;
use datafusion_sqllogictest::DFColumnType;
use sqllogictest::{QueryExpect, Record, StatementExpect, TestErrorKind};

use crate::corrections::{Corrections, is_met};
use crate::files::sql_of;
use crate::replay::{Outcome, Rows};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    ExplainText,
    MemoryError,
    OpenOrder,
    Layout,
    Corrected,
    Failed,
}

/// What a record leaves to the engine.
pub enum Freedom {
    None,
    ExplainText,
    /// It expects a join to run out of memory.
    MemoryError,
    /// The order of rows that are equal in `sort_keys`; under a limit, also which of the last come.
    Order {
        sort_keys: Vec<usize>,
        is_limited: bool,
    },
}

impl Freedom {
    pub async fn of(
        ctx: &SessionContext,
        record: &Record<DFColumnType>,
        failure: &TestErrorKind,
    ) -> Self {
        match failure {
            TestErrorKind::Ok { .. } if expects_memory_error(record) => Self::MemoryError,
            TestErrorKind::QueryResultMismatch { .. } => {
                let sql = sql_of(record).unwrap_or_default();
                let plan = ctx.state().create_logical_plan(sql).await.ok();
                plan.as_ref().and_then(Self::of_plan).unwrap_or(Self::None)
            }
            _ => Self::None,
        }
    }

    fn of_plan(plan: &LogicalPlan) -> Option<Self> {
        let (top, is_limited) = match plan {
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => return Some(Self::ExplainText),
            LogicalPlan::Limit(limit) => (limit.input.as_ref(), true),
            other => (other, false),
        };
        let position = |key: &Expr| plan.schema().maybe_index_of_column(key.try_as_col()?);
        let sort_keys = match top {
            LogicalPlan::Sort(sort) => {
                let keys = sort.expr.iter().map(|key| position(&key.expr));
                keys.collect::<Option<_>>()?
            }
            // Sorted by something that is not in the result, so ties cannot be told from faults.
            LogicalPlan::Projection(shown) if matches!(*shown.input, LogicalPlan::Sort(_)) => {
                return None;
            }
            _ => Vec::new(),
        };
        Some(Self::Order {
            sort_keys,
            is_limited,
        })
    }
}

fn expects_memory_error(record: &Record<DFColumnType>) -> bool {
    match record {
        Record::Statement {
            expected: StatementExpect::Error(error),
            ..
        }
        | Record::Query {
            expected: QueryExpect::Error(error),
            ..
        } => error.to_string().contains("Resources exhausted"),
        _ => false,
    }
}

impl Verdict {
    pub fn of(stock: &Outcome, ours: &Outcome, corrections: &Corrections) -> Self {
        if let Some(right) = corrections.get(&ours.place) {
            return match is_met(right, ours) {
                true => Self::Corrected,
                false => Self::Failed,
            };
        }
        let Some(failure) = &ours.failure else {
            return Self::Passed;
        };
        match (&failure.freedom, &stock.rows, &ours.rows) {
            (Freedom::ExplainText, ..) => Self::ExplainText,
            (Freedom::MemoryError, ..) => Self::MemoryError,
            (
                Freedom::Order {
                    sort_keys,
                    is_limited,
                },
                Some(stock),
                Some(ours),
            ) if differ_only_in_ties(stock, ours, sort_keys, *is_limited) => Self::OpenOrder,
            _ if failure.is_due_to_layout => Self::Layout,
            _ => Self::Failed,
        }
    }
}

fn differ_only_in_ties(stock: &Rows, ours: &Rows, sort_keys: &[usize], is_limited: bool) -> bool {
    let key = |row: &Vec<String>| -> Vec<_> {
        let cells = sort_keys.iter().map(|&column| row.get(column).cloned());
        cells.collect()
    };
    // A limit may cut through the last group of ties.
    let open = stock.last().map(key).filter(|_| is_limited);
    let settled = |rows: &Rows| {
        let mut rows = rows.clone();
        rows.retain(|row| Some(key(row)) != open);
        rows.sort();
        rows
    };
    stock.iter().map(key).eq(ours.iter().map(key)) && settled(stock) == settled(ours)
}
