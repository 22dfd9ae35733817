//! Casts that lose nothing, through which a key stays the same key.

use datafusion::arrow::datatypes::Schema;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion_joins_common::cast::{is_lossless, without_float_key};

/// The column of `input` whose very value `expression` has, in the same type or a wider one.
pub fn source_column(mut expression: &PhysicalExprRef, input: &Schema) -> Option<usize> {
    // Equal floats share a bucket in every hash that a join may use.
    expression = without_float_key(expression);
    while let Some(cast) = expression.downcast_ref::<CastExpr>() {
        expression = cast.expr();
        let from = expression.data_type(input).ok()?;
        // A "safe" cast gives NULL where it overflows, and that NULL is not in the bucket of NULL.
        if cast.cast_options().safe || !is_lossless(&from, cast.cast_type()) {
            return None;
        }
    }
    expression.downcast_ref().map(Column::index)
}
