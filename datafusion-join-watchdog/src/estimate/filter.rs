//! The share of its input that a predicate keeps.

use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    self, BinaryExpr, CastExpr, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};

use super::Estimate;
use super::column::{Column, Spread, Values, number};
use super::expression::is_constant;

/// Kept by an equality or a pattern that statistics say nothing about.
const MATCH_SHARE: f64 = 0.1;
/// Kept by any other predicate that they say nothing about.
const OTHER_SHARE: f64 = 1.0 / 3.0;

impl Estimate {
    /// `None` stands for a predicate that could not be examined.
    pub fn filter(mut self, predicate: Option<&PhysicalExprRef>) -> Self {
        let share = predicate.and_then(|predicate| keep(predicate, &mut self.columns));
        self.shrink_to(self.rows.zip(share).map(|(rows, share)| rows * share));
        self
    }
}

/// The share of rows that pass, or `None` if they may as well be a handful as most. `columns` are
/// narrowed to the values that are left.
fn keep(predicate: &PhysicalExprRef, columns: &mut [Column]) -> Option<f64> {
    split_conjunction(predicate)
        .into_iter()
        .map(|term| Some(keep_term(term, columns)?.clamp(0.0, 1.0)))
        .product()
}

fn keep_term(term: &PhysicalExprRef, columns: &mut [Column]) -> Option<f64> {
    let null_share = |expr| Column::of_expr(expr, columns).and_then(|column| column.null_share);
    if let Some(test) = term.downcast_ref::<IsNullExpr>() {
        return Some(null_share(test.arg()).unwrap_or(MATCH_SHARE));
    }
    if let Some(test) = term.downcast_ref::<IsNotNullExpr>() {
        return Some(1.0 - null_share(test.arg()).unwrap_or(0.0));
    }
    if let Some(not) = term.downcast_ref::<NotExpr>() {
        return Some(complement(keep(not.arg(), &mut columns.to_vec())));
    }
    if let Some(like) = term.downcast_ref::<LikeExpr>() {
        return negate_if(like.negated(), Some(MATCH_SHARE));
    }
    if let Some(list) = term.downcast_ref::<InListExpr>() {
        let share = one_value(list.expr(), columns).map(|it| it * list.list().len() as f64);
        return negate_if(list.negated(), share);
    }
    match term.downcast_ref::<BinaryExpr>() {
        Some(binary) if *binary.op() == Operator::Or => keep_either(term, columns),
        Some(binary) => keep_comparison(binary, columns),
        None => Some(OTHER_SHARE),
    }
}

fn keep_either(or: &PhysicalExprRef, columns: &[Column]) -> Option<f64> {
    // A generated query can chain thousands of ORs, so this does not recurse into them.
    let (mut branches, mut dropped) = (vec![or], 1.0);
    while let Some(branch) = branches.pop() {
        match branch.downcast_ref::<BinaryExpr>() {
            Some(or) if *or.op() == Operator::Or => branches.extend([or.left(), or.right()]),
            _ => dropped *= 1.0 - keep(branch, &mut columns.to_vec())?,
        }
    }
    Some(1.0 - dropped)
}

fn keep_comparison(binary: &BinaryExpr, columns: &mut [Column]) -> Option<f64> {
    let (left, right) = (binary.left(), binary.right());
    let (operand, operator, value) = match binary.op().swap() {
        _ if is_constant(right, columns) => (left, *binary.op(), right),
        Some(swapped) if is_constant(left, columns) => (right, swapped, left),
        _ => {
            return Some(match binary.op() {
                Operator::Eq => MATCH_SHARE,
                Operator::NotEq => 1.0 - MATCH_SHARE,
                _ => OTHER_SHARE,
            });
        }
    };
    match operator {
        Operator::Eq | Operator::IsNotDistinctFrom => {
            let share = one_value(operand, columns);
            // A guessed share must not make an ordinary lookup by key look like a product.
            if let Some(column) = column_of(operand, columns)
                && column.spread().distinct.is_some()
            {
                column.pin();
            }
            share
        }
        Operator::NotEq | Operator::IsDistinctFrom => Some(complement(one_value(operand, columns))),
        Operator::Lt | Operator::LtEq => keep_range(operand, value, true, columns),
        Operator::Gt | Operator::GtEq => keep_range(operand, value, false, columns),
        _ => Some(OTHER_SHARE),
    }
}

/// The share of rows in which `operand` has one given value.
fn one_value(operand: &PhysicalExprRef, columns: &[Column]) -> Option<f64> {
    let Some(column) = Column::of_expr(operand, columns) else {
        return Some(MATCH_SHARE);
    };
    match column.distinct() {
        Some(distinct) => Some(1.0 / distinct),
        None => unless_key(&column, MATCH_SHARE),
    }
}

fn keep_range(
    operand: &PhysicalExprRef,
    bound: &PhysicalExprRef,
    keeps_lower: bool,
    columns: &mut [Column],
) -> Option<f64> {
    let Some(column) = column_of(operand, columns) else {
        return Some(OTHER_SHARE);
    };
    let bound = bound.downcast_ref::<Literal>();
    let bound = bound.and_then(|literal| number(literal.value()));
    let Spread { distinct, range } = column.spread();
    let Some(((min, max), bound)) = range.zip(bound) else {
        return if keeps_lower {
            unless_key(column, OTHER_SHARE)
        } else {
            Some(OTHER_SHARE)
        };
    };
    let (low, high) = if keeps_lower {
        (min, max.min(bound))
    } else {
        (min.max(bound), max)
    };
    if low > high {
        return Some(0.0);
    }
    // The bound itself may be one of the values.
    let one_value = distinct.map_or(0.0, f64::recip);
    let share = if max > min {
        ((high - low) / (max - min)).max(one_value)
    } else {
        1.0
    };
    column.values = Values::Known(Spread {
        distinct: distinct.map(|distinct| distinct * share),
        range: Some((low, high)),
    });
    Some(share)
}

/// An integer column without statistics is often a key, of which a filter picks a few.
fn unless_key(column: &Column, share: f64) -> Option<f64> {
    (!column.is_integer).then_some(share)
}

/// The column that `expr` reads, perhaps cast from one type of number to another.
fn column_of<'a>(expr: &PhysicalExprRef, columns: &'a mut [Column]) -> Option<&'a mut Column> {
    match expr.downcast_ref::<CastExpr>() {
        Some(cast) if cast.cast_type().is_numeric() => column_of(cast.expr(), columns),
        _ => columns.get_mut(expr.downcast_ref::<expressions::Column>()?.index()),
    }
}

fn complement(share: Option<f64>) -> f64 {
    // The share is itself an estimate, so its complement is never taken to be nothing.
    (1.0 - share.unwrap_or(0.0)).max(MATCH_SHARE)
}

fn negate_if(negated: bool, share: Option<f64>) -> Option<f64> {
    if negated {
        Some(complement(share))
    } else {
        share
    }
}
