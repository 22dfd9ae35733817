//! Which joins and projections may change places.

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{JoinType, NullEquality};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;

use crate::join_order::JoinOrderOptions;
use crate::join_order::Plan;
use crate::join_order::speculation::{cannot_fail, is_safe_to_speculate};
use datafusion_joins_common::estimate::{Estimator, JoinShape};

/// Whether `plan` is a join that may move, perhaps beneath projections that may.
pub fn is_movable(mut plan: &Plan, config: &JoinOrderOptions, estimator: &mut Estimator) -> bool {
    while let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        plan = projection.input();
        let schema = plan.schema();
        let is_plain = |expr| plain_column(expr, &schema).is_some();
        if !projection.expr().iter().all(|it| is_plain(&it.expr)) {
            return false;
        }
    }
    plan.downcast_ref::<HashJoinExec>()
        .is_some_and(|join| is_movable_join(join, config, estimator))
}

fn is_movable_join(
    join: &HashJoinExec,
    config: &JoinOrderOptions,
    estimator: &mut Estimator,
) -> bool {
    let (left, right) = (join.left.schema(), join.right.schema());
    let is_plain_key = |(a, b): &(PhysicalExprRef, PhysicalExprRef)| {
        let types = a.data_type(&left).ok().zip(b.data_type(&right).ok());
        a.is::<Column>() && b.is::<Column>() && types.is_some_and(|(a, b)| a == b)
    };
    let is_plain = !join.null_aware
        && join.null_equality == NullEquality::NullEqualsNothing
        && join.on.iter().all(is_plain_key)
        && (join.filter.iter())
            .all(|filter| is_safe_to_speculate(filter.expression(), filter.schema()));
    let Some([left, right]) = estimator.of_inputs(join).filter(|_| is_plain) else {
        return false;
    };
    match join.join_type {
        // Without statistics on its keys, such a join may multiply rows by any factor.
        JoinType::Inner | JoinType::Left | JoinType::Right => {
            JoinShape::from(join).matches([&left, &right]).is_counted
        }
        JoinType::LeftSemi | JoinType::RightSemi | JoinType::LeftAnti | JoinType::RightAnti => {
            config.move_semi_joins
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
