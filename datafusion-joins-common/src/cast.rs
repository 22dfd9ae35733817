//! What a cast does to values, judged from its two types.
//!
//! Neither property implies the other. `Int64` to `Float64` never fails, but makes distinct values
//! equal. Seconds to nanoseconds keeps every timestamp, or else fails on overflow.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

/// The name of the function that gives the floats in a key one NaN and one zero.
pub const FLOAT_KEY: &str = "__float_key";

/// The name of the function that gives intervals of the same length one form.
pub const INTERVAL_LENGTH: &str = "__interval_length";

/// The length of `interval`, with days of 24 hours and months of 30 days, as PostgreSQL compares them.
pub fn interval_nanos(interval: IntervalMonthDayNano) -> i128 {
    let days = 30 * i128::from(interval.months) + i128::from(interval.days);
    days * 86_400_000_000_000 + i128::from(interval.nanoseconds)
}

/// The argument of `key` if that is a call of [`FLOAT_KEY`], or else `key`. The two are equal as keys.
pub fn without_float_key(key: &PhysicalExprRef) -> &PhysicalExprRef {
    match key.downcast_ref::<ScalarFunctionExpr>() {
        Some(call) if call.name() == FLOAT_KEY => &call.args()[0],
        _ => key,
    }
}

/// Whether each value that the cast returns equals its input, so that the cast back restores it
/// and distinct values stay distinct. The cast may still fail.
pub fn is_lossless(from: &DataType, to: &DataType) -> bool {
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

/// Whether the cast succeeds on every value, so that it may run on rows that a filter would have
/// dropped. It may still round.
pub fn is_infallible(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Utf8, DataType::LargeUtf8) => true,
        (_, DataType::Float64) if from.is_integer() || from.is_decimal() => true,
        // Other lossless casts may overflow a timestamp, an offset or a dictionary's keys.
        _ => from == to || from.is_numeric() && to.is_numeric() && is_lossless(from, to),
    }
}

/// The type of the values, beneath any dictionary or run-end encoding.
pub fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => value_type(values),
        DataType::RunEndEncoded(_, values) => value_type(values.data_type()),
        plain => plain,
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

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::DataType::*;
    use datafusion::arrow::datatypes::TimeUnit::{Nanosecond, Second};
    use datafusion::common::ScalarValue;

    use super::*;

    #[test]
    fn arrow_casts_extreme_numbers_as_promised() {
        let types = [
            [Int8, Int16, Int32, Int64],
            [UInt8, UInt16, UInt32, UInt64],
            [Float32, Float64, Decimal32(9, 2), Decimal64(18, 8)],
            [(10, 0), (19, 0), (20, 1), (38, 18)].map(|(p, s)| Decimal128(p, s)),
        ];
        let types = types.as_flattened();
        for (from, to) in types.iter().flat_map(|a| types.iter().map(move |b| (a, b))) {
            for value in [ScalarValue::min(from), ScalarValue::max(from)] {
                let Some(value) = value else { continue };
                let cast = value.cast_to(to);
                assert!(cast.is_ok() || !is_infallible(from, to), "{from} to {to}");
                if is_lossless(from, to) {
                    assert_eq!(cast.unwrap().cast_to(from).unwrap(), value, "through {to}");
                }
            }
        }
    }

    #[test]
    fn neither_property_implies_the_other() {
        let properties = |from, to| (is_lossless(&from, &to), is_infallible(&from, &to));
        assert_eq!(properties(Int32, Decimal128(12, 2)), (true, true));
        assert_eq!(properties(Int64, Float64), (false, true));
        let (coarse, fine) = (Timestamp(Second, None), Timestamp(Nanosecond, None));
        assert_eq!(properties(coarse, fine), (true, false));
        assert_eq!(properties(Int64, Int32), (false, false));
    }
}
