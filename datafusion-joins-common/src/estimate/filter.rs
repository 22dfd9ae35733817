//! The share of its input that a predicate keeps.

use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{
    BinaryExpr, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, NotExpr,
};

use super::column::{Column, Range, index_beneath_casts, literal_number};

/// Kept by an equality or a pattern that statistics say nothing about.
pub const MATCH_SHARE: f64 = 0.1;
/// Kept by a threshold on values of unknown range, as in `HAVING sum(x) > 100`.
const THRESHOLD_SHARE: f64 = 0.2;
/// Kept by any other predicate.
const OTHER_SHARE: f64 = 0.5;

/// The share of rows that pass `predicate`. The columns that it tests are narrowed to what is left.
#[recursive::recursive]
pub fn kept_by(predicate: &PhysicalExprRef, columns: &mut [Column]) -> f64 {
    let null_share = |expr| Column::of_expr(expr, columns).map_or(0.0, |it| it.null_share);
    let negate_if = |negated, share| if negated { 1.0 - share } else { share };
    let share = if let Some(binary) = predicate.downcast_ref::<BinaryExpr>() {
        match binary.op() {
            Operator::And => kept_by(binary.left(), columns) * kept_by(binary.right(), columns),
            Operator::Or => either(binary, columns),
            _ => comparison(binary, columns),
        }
    } else if let Some(list) = predicate.downcast_ref::<InListExpr>() {
        match list.negated() {
            true => none_of(list.expr(), list.len(), columns),
            false => one_of(list.expr(), list.len(), columns),
        }
    } else if let Some(like) = predicate.downcast_ref::<LikeExpr>() {
        negate_if(like.negated(), MATCH_SHARE)
    } else if let Some(test) = predicate.downcast_ref::<IsNullExpr>() {
        Some(null_share(test.arg()))
            .filter(|&share| share > 0.0)
            .unwrap_or(MATCH_SHARE)
    } else if let Some(test) = predicate.downcast_ref::<IsNotNullExpr>() {
        1.0 - null_share(test.arg())
    } else if let Some(not) = predicate.downcast_ref::<NotExpr>() {
        (1.0 - kept_by(not.arg(), &mut columns.to_vec())).max(MATCH_SHARE)
    } else {
        OTHER_SHARE
    };
    share.clamp(0.0, 1.0)
}

fn either(or: &BinaryExpr, columns: &mut [Column]) -> f64 {
    let (mut left, mut right) = (columns.to_vec(), columns.to_vec());
    let (a, b) = (
        kept_by(or.left(), &mut left),
        kept_by(or.right(), &mut right),
    );
    for ((column, left), right) in columns.iter_mut().zip(left).zip(right) {
        column.distinct = column.distinct.min(left.distinct + right.distinct);
    }
    a + b - a * b
}

fn comparison(binary: &BinaryExpr, columns: &mut [Column]) -> f64 {
    let (left, right) = (binary.left(), binary.right());
    let is_constant = |expr| Column::of_expr(expr, columns).is_none();
    let (operand, operator, value) = match binary.op().swap() {
        _ if is_constant(right) => (left, *binary.op(), right),
        Some(swapped) if is_constant(left) => (right, swapped, left),
        _ => {
            return match binary.op() {
                Operator::Eq => MATCH_SHARE,
                Operator::NotEq => 1.0 - MATCH_SHARE,
                _ => OTHER_SHARE,
            };
        }
    };
    let value = literal_number(value);
    match operator {
        Operator::Eq | Operator::IsNotDistinctFrom => {
            let share = one_of(operand, 1, columns);
            if let (Some(column), Some(value)) = (column_of(operand, columns), value) {
                column.narrow(between(value, value));
            }
            share
        }
        Operator::NotEq | Operator::IsDistinctFrom => none_of(operand, 1, columns),
        Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => {
            threshold(operand, operator, value, columns).unwrap_or(THRESHOLD_SHARE)
        }
        _ => OTHER_SHARE,
    }
}

fn threshold(
    operand: &PhysicalExprRef,
    operator: Operator,
    value: Option<f64>,
    columns: &mut [Column],
) -> Option<f64> {
    let (column, value) = (column_of(operand, columns)?, value?);
    let step = f64::from(column.range?.is_whole);
    column.narrow(match operator {
        Operator::Lt => between(f64::MIN, value - step),
        Operator::LtEq => between(f64::MIN, value),
        Operator::Gt => between(value + step, f64::MAX),
        _ => between(value, f64::MAX),
    })
}

/// The share of rows in which `operand` has one of `count` given values.
fn one_of(operand: &PhysicalExprRef, count: usize, columns: &mut [Column]) -> f64 {
    let count = count as f64;
    let guess = count / (count - 1.0 + 1.0 / MATCH_SHARE);
    let share = Column::of_expr(operand, columns).map_or(guess, |column| {
        let is_whole = column.range.is_some_and(|range| range.is_whole);
        let even_share = count / column.domain;
        match column.is_counted || is_whole {
            true => even_share,
            false => even_share.max(guess),
        }
    });
    if let Some(column) = column_of(operand, columns) {
        column.distinct = column.distinct.min(count.max(1.0));
    }
    share
}

fn none_of(operand: &PhysicalExprRef, count: usize, columns: &[Column]) -> f64 {
    // The listed values may well not occur at all.
    (1.0 - one_of(operand, count, &mut columns.to_vec())).max(OTHER_SHARE)
}

fn between(min: f64, max: f64) -> Range {
    Range {
        min,
        max,
        is_whole: false,
    }
}

fn column_of<'a>(expr: &PhysicalExprRef, columns: &'a mut [Column]) -> Option<&'a mut Column> {
    columns.get_mut(index_beneath_casts(expr)?)
}
