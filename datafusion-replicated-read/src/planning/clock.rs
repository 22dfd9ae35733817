//! Notices `now()` and its kin before the optimizer folds them into literals.
//!
//! The literal is part of a table's key, so such a table would be right, but never used again.

use std::collections::{HashSet, VecDeque};

use chrono::{DateTime, Utc};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::utils::collect_columns;
use datafusion_joins_common::rules::Step;
use parking_lot::Mutex;

use crate::exec::Subplan;

/// Queries that have been optimized and may yet be planned.
const REMEMBERED_QUERIES: usize = 256;

/// The columns that a query compares or combines with the time. `None` if it does not read the time.
#[derive(Clone, Debug, Default)]
pub struct ClockUse(Option<HashSet<String>>);

impl ClockUse {
    /// Whether the rows of `subplan` may depend on the time.
    pub fn affects(&self, subplan: &Subplan) -> bool {
        let Some(dated) = &self.0 else {
            return false;
        };
        let is_dated = |expression: &PhysicalExprRef| {
            let columns = collect_columns(expression);
            let has_literal = expression.exists(|part| Ok(part.is::<Literal>()));
            let is_time = || {
                let literal = expression.downcast_ref::<Literal>();
                literal.is_some_and(|it| it.value().data_type().is_temporal())
            };
            has_literal.unwrap_or(true)
                && (is_time() || columns.iter().any(|column| dated.contains(column.name())))
        };
        subplan.expressions().iter().any(is_dated)
    }
}

/// An optimizer rule that changes nothing. A query's start time leads the planner to what it saw.
#[derive(Debug, Default)]
pub struct ClockWatch {
    seen: Mutex<VecDeque<(DateTime<Utc>, ClockUse)>>,
}

impl ClockWatch {
    pub fn use_by_query(&self, start: Option<DateTime<Utc>>) -> ClockUse {
        let seen = self.seen.lock();
        let found = seen.iter().find(|(time, _)| Some(*time) == start);
        found.map(|(_, clock)| clock.clone()).unwrap_or_default()
    }
}

fn reads_clock(expression: &Expr) -> Result<bool> {
    expression.exists(|part| {
        Ok(matches!(part, Expr::ScalarFunction(call)
            if call.func.signature().volatility == Volatility::Stable))
    })
}

impl OptimizerRule for ClockWatch {
    fn name(&self) -> &str {
        Step::ClockWatch.name()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let mut dated: Option<HashSet<String>> = None;
        plan.apply_with_subqueries(|node| {
            node.apply_expressions(|expression| {
                for term in split_conjunction(expression) {
                    if reads_clock(term)? {
                        let columns = term.column_refs().into_iter().map(|it| it.name.clone());
                        dated.get_or_insert_default().extend(columns);
                    }
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        if let (Some(start), Some(_)) = (config.query_execution_start_time(), &dated) {
            let mut seen = self.seen.lock();
            seen.truncate(REMEMBERED_QUERIES - 1);
            seen.push_front((start, ClockUse(dated)));
        }
        Ok(Transformed::no(plan))
    }
}
