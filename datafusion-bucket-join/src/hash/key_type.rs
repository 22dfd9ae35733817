//! The SQL type that an Arrow type stands for, whatever its encoding.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, IntervalUnit};
use datafusion::common::Result;
use datafusion_joins_common::cast::value_type;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyType {
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Decimal { precision: u8, scale: u8 },
    String,
    Binary,
    Date,
    Timestamp,
    Time,
    Duration,
    Months,
}

impl KeyType {
    /// None of the engines has unsigned integers. They count as the next wider type, which is how
    /// Spark reads them.
    pub fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match value_type(data_type) {
            Boolean => Self::Boolean,
            Int8 => Self::Int8,
            Int16 | UInt8 => Self::Int16,
            Int32 | UInt16 => Self::Int32,
            Int64 | UInt32 => Self::Int64,
            UInt64 => Self::Decimal {
                precision: 20,
                scale: 0,
            },
            Float16 | Float32 => Self::Float32,
            Float64 => Self::Float64,
            Decimal32(precision, scale)
            | Decimal64(precision, scale)
            | Decimal128(precision, scale)
            | Decimal256(precision, scale) => {
                let digits = precision.saturating_add(scale.min(&0).unsigned_abs());
                (digits <= DECIMAL128_MAX_PRECISION).then_some(Self::Decimal {
                    precision: digits,
                    scale: scale.max(&0).unsigned_abs(),
                })?
            }
            Utf8 | LargeUtf8 | Utf8View => Self::String,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Binary,
            Date32 | Date64 => Self::Date,
            Timestamp(..) => Self::Timestamp,
            Time32(_) | Time64(_) => Self::Time,
            Duration(_) => Self::Duration,
            Interval(IntervalUnit::YearMonth) => Self::Months,
            _ => return None,
        })
    }
}

/// Whether `a` and `b` are both key types, with the same `class`.
pub fn in_one_class(
    a: &DataType,
    b: &DataType,
    class: impl Fn(KeyType) -> Option<KeyType>,
) -> bool {
    let [a, b] = [a, b].map(|data_type| KeyType::of(data_type).and_then(&class));
    a.is_some() && a == b
}

/// `array` in its [`value_type`].
pub fn decoded(array: &ArrayRef) -> Result<ArrayRef> {
    match array.data_type() {
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            decoded(&take(dictionary.values(), dictionary.keys(), None)?)
        }
        DataType::RunEndEncoded(_, values) => decoded(&cast(array, values.data_type())?),
        _ => Ok(array.clone()),
    }
}
