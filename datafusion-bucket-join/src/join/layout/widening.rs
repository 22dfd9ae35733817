//! Casts that lose nothing, through which a key stays the same key.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{CastExpr, Column};

use crate::hash::value_type;

/// The column of `input` whose very value `expression` has, in the same type or a wider one.
pub fn source_column(mut expression: &PhysicalExprRef, input: &Schema) -> Option<usize> {
    while let Some(cast) = expression.downcast_ref::<CastExpr>() {
        expression = cast.expr();
        // A "safe" cast gives NULL where it overflows, and that NULL is not in the bucket of NULL.
        if cast.cast_options().safe || !widens(&expression.data_type(input).ok()?, cast.cast_type())
        {
            return None;
        }
    }
    expression.downcast_ref().map(Column::index)
}

/// Whether a cast keeps every value, and the cast back restores it.
pub fn widens(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let (from, to) = (value_type(from), value_type(to));
    let width = DataType::primitive_width;
    match (from, to) {
        _ if from == to => true,
        (Date32, Date64) => true,
        (
            FixedSizeBinary(_) | Binary | LargeBinary | BinaryView,
            Binary | LargeBinary | BinaryView,
        ) => true,
        (Timestamp(from_unit, from_zone), Timestamp(to_unit, to_zone)) => {
            // Giving a zone to a time that has none shifts it.
            let is_utc =
                |zone: &Option<Arc<str>>| matches!(zone.as_deref(), None | Some("UTC" | "+00:00"));
            let keeps_instant =
                from_zone.is_some() && to_zone.is_some() || is_utc(from_zone) && is_utc(to_zone);
            from_unit <= to_unit && keeps_instant
        }
        _ if from.is_string() => to.is_string(),
        _ if to.is_floating() => {
            (from.is_floating() || from.is_integer()) && width(from) < width(to)
        }
        _ if to.is_integer() => {
            let keeps_sign = to.is_signed_integer() || from.is_unsigned_integer();
            from.is_integer() && keeps_sign && width(from) < width(to)
        }
        _ => digits(from)
            .zip(digits(to))
            .is_some_and(|(from, to)| from.0 <= to.0 && from.1 <= to.1),
    }
}

/// The most digits before and after the point.
fn digits(data_type: &DataType) -> Option<(i16, i16)> {
    use DataType::*;
    Some(match *data_type {
        Int8 | UInt8 => (3, 0),
        Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 => (19, 0),
        UInt64 => (20, 0),
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => (i16::from(precision) - i16::from(scale), scale.into()),
        _ => return None,
    })
}
