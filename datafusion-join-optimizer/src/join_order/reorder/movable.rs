//! Which joins and projections may change places.

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{JoinType, NullEquality};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;

use crate::join_order::Plan;
use crate::join_order::speculation::{cannot_fail, is_safe_to_speculate};
use datafusion_joins_common::estimate::{Estimator, JoinShape};

/// The joins that a group takes in.
#[derive(Clone, Copy)]
pub struct Scope {
    pub semi_joins: bool,
    /// Nested loops and cross joins.
    pub keyless_joins: bool,
}

/// Whether `plan` is a join that may move, perhaps beneath projections that may.
pub fn is_movable(mut plan: &Plan, scope: Scope, estimator: &mut Estimator) -> bool {
    while let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        plan = projection.input();
        let schema = plan.schema();
        let is_plain = |expr| plain_column(expr, &schema).is_some();
        if !projection.expr().iter().all(|it| is_plain(&it.expr)) {
            return false;
        }
    }
    let is_plain = match plan.downcast_ref::<HashJoinExec>() {
        Some(join) => !join.null_aware && join.null_equality == NullEquality::NullEqualsNothing,
        None => {
            scope.keyless_joins && (plan.is::<NestedLoopJoinExec>() || plan.is::<CrossJoinExec>())
        }
    };
    is_plain
        && JoinShape::of(plan.as_ref())
            .is_some_and(|it| is_movable_join(plan, &it, scope, estimator))
}

fn is_movable_join(plan: &Plan, join: &JoinShape, scope: Scope, estimator: &mut Estimator) -> bool {
    let [left, right] = [0, 1].map(|side| plan.children()[side].schema());
    let is_plain_key = |(a, b): &(PhysicalExprRef, PhysicalExprRef)| {
        let types = a.data_type(&left).ok().zip(b.data_type(&right).ok());
        a.is::<Column>() && b.is::<Column>() && types.is_some_and(|(a, b)| a == b)
    };
    let is_plain = join.keys.iter().all(is_plain_key)
        && (join.filter.iter())
            .all(|filter| is_safe_to_speculate(filter.expression(), filter.schema()));
    let Some([left, right]) = estimator.of_inputs(plan.as_ref()).filter(|_| is_plain) else {
        return false;
    };
    match join.join_type {
        // Without statistics on its keys, such a join may multiply rows by any factor.
        JoinType::Inner | JoinType::Left | JoinType::Right => {
            join.keys.is_empty() || join.matches([&left, &right]).is_counted
        }
        JoinType::LeftSemi | JoinType::RightSemi | JoinType::LeftAnti | JoinType::RightAnti => {
            scope.semi_joins
        }
        JoinType::Full | JoinType::LeftMark | JoinType::RightMark => false,
    }
}

/// The column that `expr` is, or casts in a way that cannot fail.
pub fn plain_column(expr: &PhysicalExprRef, schema: &Schema) -> Option<usize> {
    let column = match expr.downcast_ref::<CastExpr>() {
        Some(cast) if cannot_fail(cast, schema) => cast.expr(),
        _ => expr,
    };
    Some(column.downcast_ref::<Column>()?.index())
}
