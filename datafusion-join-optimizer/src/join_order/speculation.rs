//! Which expressions are safe to evaluate speculatively: on rows that the written plan drops first.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr,
    Literal, NotExpr,
};
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef, ScalarFunctionExpr};
use datafusion_joins_common::cast::{FLOAT_KEY, is_infallible};

use datafusion_joins_common::estimate::literal_number;

/// Whether `expr` cannot fail, and is not volatile.
pub fn is_safe_to_speculate(expr: &PhysicalExprRef, schema: &Schema) -> bool {
    let is_safe_node = |node: &PhysicalExprRef| {
        if let Some(binary) = node.downcast_ref::<BinaryExpr>() {
            is_safe_operator(binary, schema)
        } else if let Some(cast) = node.downcast_ref::<CastExpr>() {
            cannot_fail(cast, schema)
        } else if let Some(like) = node.downcast_ref::<LikeExpr>() {
            like.pattern().is::<Literal>()
        } else if let Some(call) = node.downcast_ref::<ScalarFunctionExpr>() {
            call.name() == FLOAT_KEY || call.name() == "abs" && call.return_type().is_floating()
        } else {
            node.is::<Column>()
                || node.is::<Literal>()
                || node.is::<NotExpr>()
                || node.is::<IsNullExpr>()
                || node.is::<IsNotNullExpr>()
                || node.is::<InListExpr>()
                || node.is::<CaseExpr>()
        }
    };
    matches!(expr.exists(|node| Ok(!is_safe_node(node))), Ok(false))
}

fn is_safe_operator(binary: &BinaryExpr, schema: &Schema) -> bool {
    use Operator::*;
    let (left, operator, right) = (binary.left(), *binary.op(), binary.right());
    let cannot_overflow = || match (left.data_type(schema), binary.data_type(schema)) {
        // The precision of a result grows with that of its operands, until it is capped.
        (_, Ok(DataType::Decimal128(digits, _))) => digits < DECIMAL128_MAX_PRECISION,
        // Integers wrap around, unless the expression was made to check.
        (Ok(operand), Ok(_)) if operand.is_integer() => {
            let wrapping = BinaryExpr::new(left.clone(), operator, right.clone());
            right.data_type(schema).is_ok_and(|it| it == operand) && *binary == wrapping
        }
        (_, result) => result.is_ok_and(|it| it.is_floating()),
    };
    match operator {
        And | Or => true,
        Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom => {
            left.data_type(schema).is_ok_and(|it| !it.is_nested())
        }
        Plus | Minus | Multiply => cannot_overflow(),
        Divide => literal_number(right).is_some_and(|by| by > 0.0) && cannot_overflow(),
        _ => false,
    }
}

/// Whether `cast` succeeds on every value of its operand's type.
pub fn cannot_fail(cast: &CastExpr, schema: &Schema) -> bool {
    let from = cast.expr().data_type(schema);
    from.is_ok_and(|from| is_infallible(&from, cast.cast_type()))
}
