//! The join keys that can have a runtime filter.

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion_joins_common::cast::is_lossless;

/// The column that `expression` is, or widens in a way that a key set does not notice.
pub fn filtered_column(expression: &PhysicalExprRef, input: &Schema) -> Option<usize> {
    let Some(cast) = expression.downcast_ref::<CastExpr>() else {
        return Some(expression.downcast_ref::<Column>()?.index());
    };
    let column = cast.expr().downcast_ref::<Column>()?.index();
    let (from, to) = (input.field(column).data_type(), cast.cast_type());
    // A key set holds signed integers of any width alike, and strings of any layout.
    let has_same_keys =
        from.is_signed_integer() && to.is_signed_integer() || from.is_string() && to.is_string();
    (has_same_keys && is_lossless(from, to)).then_some(column)
}

/// Whether equal values of this type have equal bytes, in plain arrays.
pub fn is_filterable(data_type: &DataType) -> bool {
    use DataType::*;
    data_type.is_string()
        || data_type.is_numeric() && !data_type.is_floating()
        || matches!(
            data_type,
            Binary | LargeBinary | BinaryView | Date32 | Date64 | Timestamp(..)
        )
}
