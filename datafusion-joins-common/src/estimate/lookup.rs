//! Conditions without an equal key that still pair a row with few others.

use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, InListExpr};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr, split_conjunction};

use crate::cast::without_float_key;

/// Whether `terms` bound a value from both ends, or offer a choice of equalities, between two inputs.
///
/// Statistics cannot tell how wide intervals are. People write such conditions to look rows up, so
/// the join is taken to put out about as many rows as its larger input has.
pub fn is_lookup(terms: &[&PhysicalExprRef], input_of: impl Fn(usize) -> Option<usize>) -> bool {
    let input = |expr: &PhysicalExprRef| {
        let columns = collect_columns(expr);
        let mut inputs = columns.iter().map(|column| input_of(column.index()));
        let first = inputs.next()??;
        inputs.all(|it| it == Some(first)).then_some(first)
    };
    let is_between = |a: &PhysicalExprRef, b: &PhysicalExprRef| {
        input(a).zip(input(b)).is_some_and(|(a, b)| a != b)
    };
    let is_equality = |expr: &&PhysicalExprRef| {
        if let Some(list) = expr.downcast_ref::<InListExpr>() {
            !list.negated() && list.list().iter().all(|it| is_between(list.expr(), it))
        } else if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() {
            matches!((call.name(), call.args()), ("array_has", [a, b]) if is_between(a, b))
        } else {
            (expr.downcast_ref::<BinaryExpr>())
                .is_some_and(|it| *it.op() == Operator::Eq && is_between(it.left(), it.right()))
        }
    };
    // Whether the input with the lower number is bounded from above, and from below.
    let mut is_bounded = [false; 2];
    for term in terms {
        let branches = split_or(term);
        if (branches.iter()).all(|it| split_conjunction(it).iter().any(is_equality)) {
            return true;
        }
        // The other branches, if any, are for an open end.
        for (lesser, greater) in branches.iter().filter_map(|it| as_inequality(it)) {
            let call = without_float_key(lesser).downcast_ref::<ScalarFunctionExpr>();
            match (input(lesser), input(greater)) {
                (Some(a), Some(b)) if a != b => is_bounded[usize::from(a > b)] = true,
                (None, _) if call.is_some_and(|it| it.name() == "abs") => return true,
                _ => {}
            }
        }
    }
    is_bounded == [true; 2]
}

fn split_or(expr: &PhysicalExprRef) -> Vec<&PhysicalExprRef> {
    let (mut pending, mut branches) = (vec![expr], Vec::new());
    while let Some(expr) = pending.pop() {
        match expr
            .downcast_ref::<BinaryExpr>()
            .filter(|it| *it.op() == Operator::Or)
        {
            Some(or) => pending.extend([or.left(), or.right()]),
            None => branches.push(expr),
        }
    }
    branches
}

fn as_inequality(expr: &PhysicalExprRef) -> Option<(&PhysicalExprRef, &PhysicalExprRef)> {
    let binary = expr.downcast_ref::<BinaryExpr>()?;
    match binary.op() {
        Operator::Lt | Operator::LtEq => Some((binary.left(), binary.right())),
        Operator::Gt | Operator::GtEq => Some((binary.right(), binary.left())),
        _ => None,
    }
}
