//! `USING` and `NATURAL` joins, as in the standard and PostgreSQL.
//!
//! Such a join merges each pair of keys into one column: the left key, the right one in a right
//! join, and `coalesce` of both in a full join. A bare `k` means that column, and `*` lists it
//! first. DataFusion's SQL planner takes `k` for the left key, or for ambiguous, and `*` keeps the
//! key of the table whose name sorts first.
//!
//! | Where the join is | What corrects it |
//! |---|---|
//! | In a statement that passed through [`take_over_joins`], or in a derived table | [`relation_planner`] plans the `SELECT` from its syntax |
//! | Anywhere else under `ctx.sql`, where no hook sees the syntax | [`repair()`] reads the finished plan, helped by [`expr_planner`] |

mod expr_planner;
mod from_clause;
mod hidden_keys;
mod relation_planner;
mod repair;
mod select;
mod syntax;

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::execution::SessionStateBuilder;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::{Expr, JoinType};
use datafusion_joins_common::rules::{Analyzer, Rule, Step};

pub use repair::repair;
pub use syntax::take_over_joins;

/// Ends each refusal of a join that only its syntax could explain.
pub const REMEDY: &str = "Run the statement with datafusion_joins::sql, or write the join with ON";

pub fn install_on(builder: &mut SessionStateBuilder) {
    // Only spans tell `k` from `a.k` in a finished plan.
    let config = builder.config().get_or_insert_default();
    config.options_mut().sql_parser.collect_spans = true;
    // Planners have no names to find them by. These two always come with this rule.
    if !(Analyzer::list(builder).iter()).any(|rule| Step::RestoreMeaning.is(rule)) {
        let planners = builder.expr_planners().get_or_insert_default();
        planners.insert(0, Arc::new(expr_planner::BareKeys));
        let planners = builder.relation_planners().get_or_insert_default();
        planners.insert(0, Arc::new(relation_planner::UsingJoins));
    }
}

/// The merged column of a join that returns both sides.
fn merged_key(join_type: JoinType, left: Expr, right: Expr) -> Expr {
    match join_type {
        JoinType::Full => coalesce(vec![left, right]),
        JoinType::Right => right,
        _ => left,
    }
}

/// `from`, to be projected as `to`.
fn renamed(from: Column, to: Column) -> Expr {
    if from == to {
        Expr::Column(from)
    } else {
        Expr::Column(from).alias_qualified(to.relation, to.name)
    }
}
