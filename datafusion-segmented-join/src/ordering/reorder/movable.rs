//! Which joins and projections may change places.

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinType, NullEquality};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;

use crate::SegmentedJoinConfig;
use crate::ordering::Plan;
use crate::ordering::estimate::{Estimator, Pairing};

/// Whether `plan` is a join that may move, perhaps beneath projections that may.
pub fn is_movable(
    mut plan: &Plan,
    config: &SegmentedJoinConfig,
    estimator: &mut Estimator,
) -> bool {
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
    config: &SegmentedJoinConfig,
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
        && (join.filter.iter()).all(|filter| is_harmless(filter.expression(), filter.schema()));
    let Some([left, right]) = estimator.of_inputs(join).filter(|_| is_plain) else {
        return false;
    };
    match join.join_type {
        // Such a join may multiply rows, by any factor if its keys are not known.
        JoinType::Inner | JoinType::Left | JoinType::Right => {
            Pairing::new([&left, &right], &join.on, None).is_counted
        }
        JoinType::LeftSemi | JoinType::RightSemi | JoinType::LeftAnti | JoinType::RightAnti => {
            config.move_semi_joins
        }
        JoinType::Full | JoinType::LeftMark | JoinType::RightMark => false,
    }
}

/// The column that `expr` is, or widens.
pub fn plain_column(expr: &PhysicalExprRef, schema: &Schema) -> Option<usize> {
    let column = match expr.downcast_ref::<CastExpr>() {
        Some(cast) if is_widening(cast, schema) => cast.expr(),
        _ => expr,
    };
    Some(column.downcast_ref::<Column>()?.index())
}

/// Whether `expr` may be evaluated on rows that the written order would have dropped before: it
/// cannot fail, and is not volatile.
fn is_harmless(expr: &PhysicalExprRef, schema: &Schema) -> bool {
    let is_harmless_node = |node: &PhysicalExprRef| {
        if let Some(binary) = node.downcast_ref::<BinaryExpr>() {
            let is_flat = |it: DataType| !it.is_nested();
            binary.left().data_type(schema).is_ok_and(is_flat)
                && matches!(
                    binary.op(),
                    Operator::And
                        | Operator::Or
                        | Operator::Eq
                        | Operator::NotEq
                        | Operator::Lt
                        | Operator::LtEq
                        | Operator::Gt
                        | Operator::GtEq
                        | Operator::IsDistinctFrom
                        | Operator::IsNotDistinctFrom
                )
        } else if let Some(cast) = node.downcast_ref::<CastExpr>() {
            is_widening(cast, schema)
        } else if let Some(like) = node.downcast_ref::<LikeExpr>() {
            like.pattern().is::<Literal>()
        } else {
            node.is::<Column>()
                || node.is::<Literal>()
                || node.is::<NotExpr>()
                || node.is::<IsNullExpr>()
                || node.is::<IsNotNullExpr>()
                || node.is::<InListExpr>()
        }
    };
    matches!(expr.exists(|node| Ok(!is_harmless_node(node))), Ok(false))
}

fn is_widening(cast: &CastExpr, schema: &Schema) -> bool {
    let from = cast.expr().data_type(schema);
    from.is_ok_and(|from| match (&from, cast.cast_type()) {
        (DataType::Decimal128(digits, scale), DataType::Decimal128(to_digits, to_scale)) => {
            let whole = |digits: &u8, scale: &i8| i16::from(*digits) - i16::from(*scale);
            to_scale >= scale && whole(to_digits, to_scale) >= whole(digits, scale)
        }
        _ => cast.is_bigger_cast(&from),
    })
}
