//! What is known about the values of one column.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue};

use super::sample::Sample;

/// Bytes taken for a string, list or struct whose size nothing reports.
const VARIABLE_WIDTH: f64 = 32.0;
/// A string takes a view of this many bytes in memory, however well its file encodes it.
const LEAST_VARIABLE_WIDTH: f64 = 16.0;

#[derive(Clone)]
pub(super) struct Column {
    /// Bytes for each row.
    pub width: f64,
    pub is_integer: bool,
    /// Whether every row has the same value, and that is not NULL. In a union, each branch may
    /// have its own.
    pub is_constant: bool,
    /// The fewest rows that the column has passed through, and so a bound on its distinct values.
    pub ceiling: f64,
    /// A bound on its distinct values before any filter. Join keys are drawn from these.
    pub domain: f64,
    pub null_share: Option<f64>,
    pub values: Values,
}

#[derive(Clone)]
pub(super) enum Values {
    Known(Spread),
    /// Examined only if a filter or grouping asks.
    InMemory(Arc<Sample>),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Spread {
    pub distinct: Option<f64>,
    /// The least and greatest value, as [`number`] gives them.
    pub range: Option<(f64, f64)>,
}

impl Column {
    pub fn of_type(data_type: &DataType, rows: Option<f64>) -> Self {
        let rows = rows.unwrap_or(f64::INFINITY);
        Self {
            width: fixed_width(data_type).unwrap_or(VARIABLE_WIDTH),
            is_integer: data_type.is_integer(),
            is_constant: false,
            ceiling: rows,
            domain: rows,
            null_share: None,
            values: Values::Known(Spread {
                distinct: (*data_type == DataType::Boolean).then_some(2.0),
                range: None,
            }),
        }
    }

    pub fn of_statistics(data_type: &DataType, stats: &ColumnStatistics, rows: f64) -> Self {
        let mut column = Self::of_type(data_type, Some(rows));
        let per_row = |total: &Precision<usize>| Some(*total.get_value()? as f64 / rows.max(1.0));
        if fixed_width(data_type).is_none()
            && let Some(width) = per_row(&stats.byte_size)
        {
            column.width = width.max(LEAST_VARIABLE_WIDTH);
        }
        column.null_share = per_row(&stats.null_count);

        let bounds = stats.min_value.get_value().zip(stats.max_value.get_value());
        let range = bounds.and_then(|(min, max)| number(min).zip(number(max)));
        let encoded_width = match stats.byte_size {
            Precision::Inexact(_) => per_row(&stats.byte_size),
            _ => None,
        };
        let distinct = (stats.distinct_count.get_value().map(|&count| count as f64))
            .or_else(|| values_in_range(data_type, range?))
            .or_else(|| distinct_strings(bounds?, encoded_width, rows))
            .or(column.spread().distinct)
            .map(|distinct| distinct.min(rows).max(1.0));
        // The bounds of long strings may have been cut short, and are then inexact.
        let is_one_value = bounds.is_some_and(|(min, max)| min == max && !min.is_null())
            && (range.is_some() || stats.max_value.is_exact() == Some(true));
        column.is_constant = is_one_value && column.null_share == Some(0.0);
        column.domain = distinct.unwrap_or(rows);
        column.values = Values::Known(Spread { distinct, range });
        if column.is_constant && range.is_none() {
            column.pin();
        }
        column
    }

    /// The same values, held as `data_type`.
    pub fn with_type(mut self, data_type: &DataType) -> Self {
        // A measured width is better than the type's, so only a constant's is replaced.
        if self.width == 0.0 {
            self.width = fixed_width(data_type).unwrap_or(LEAST_VARIABLE_WIDTH);
        }
        self
    }

    pub fn spread(&self) -> Spread {
        match &self.values {
            Values::Known(spread) => *spread,
            Values::InMemory(sample) => sample.spread(),
        }
    }

    pub fn distinct(&self) -> Option<f64> {
        Some(self.spread().distinct?.min(self.ceiling).max(1.0))
    }

    /// Records that only one value is left.
    pub fn pin(&mut self) {
        self.is_constant = true;
        self.domain = 1.0;
        self.values = Values::Known(Spread {
            distinct: Some(1.0),
            range: None,
        });
    }

    /// Becomes the union of `branches`, each given with its rows.
    pub fn merge(&mut self, branches: &[(&Self, f64)]) {
        let rows: f64 = branches.iter().map(|(_, rows)| rows).sum();
        if rows == 0.0 {
            return;
        }
        let bytes = branches.iter().map(|(column, rows)| column.width * rows);
        self.width = bytes.sum::<f64>() / rows;
        // Each branch's rows all match the same rows, whether or not the branches share a value.
        self.is_constant =
            (branches.iter()).all(|(column, rows)| column.is_constant && *rows > 1.0);
        let columns = || branches.iter().map(|(column, _)| column);
        self.domain = columns().map(|column| column.domain).fold(1.0, f64::max);
        let ranges: Option<Vec<_>> = columns().map(|column| column.spread().range).collect();
        let widest = |a: (f64, f64), b: (f64, f64)| (a.0.min(b.0), a.1.max(b.1));
        self.values = Values::Known(Spread {
            distinct: columns().map(|column| column.distinct()).sum(),
            range: ranges.and_then(|ranges| ranges.into_iter().reduce(widest)),
        });
    }
}

/// A number, date or timestamp as a point on a line.
pub(super) fn number(value: &ScalarValue) -> Option<f64> {
    let number = match value {
        ScalarValue::Int32(value) | ScalarValue::Date32(value) => f64::from((*value)?),
        ScalarValue::Int64(value)
        | ScalarValue::Date64(value)
        | ScalarValue::TimestampSecond(value, _)
        | ScalarValue::TimestampMillisecond(value, _)
        | ScalarValue::TimestampMicrosecond(value, _)
        | ScalarValue::TimestampNanosecond(value, _) => (*value)? as f64,
        ScalarValue::Decimal128(value, _, scale) => {
            (*value)? as f64 / 10f64.powi(i32::from(*scale))
        }
        _ if value.data_type().is_numeric() => match value.cast_to(&DataType::Float64) {
            Ok(ScalarValue::Float64(value)) => value?,
            _ => return None,
        },
        _ => return None,
    };
    number.is_finite().then_some(number)
}

pub(super) fn fixed_width(data_type: &DataType) -> Option<f64> {
    match data_type {
        DataType::Null => Some(0.0),
        DataType::Boolean => Some(0.125),
        DataType::FixedSizeBinary(width) => Some(f64::from(*width)),
        DataType::FixedSizeList(item, len) => {
            Some(fixed_width(item.data_type())? * f64::from(*len))
        }
        DataType::Dictionary(key, _) => fixed_width(key),
        _ => data_type.primitive_width().map(|width| width as f64),
    }
}

fn values_in_range(data_type: &DataType, (min, max): (f64, f64)) -> Option<f64> {
    let step = match data_type {
        DataType::Date32 => 1.0,
        _ if data_type.is_integer() => 1.0,
        // Whole bounds suggest whole values, such as quantities.
        DataType::Decimal128(..) if min.fract() == 0.0 && max.fract() == 0.0 => 1.0,
        DataType::Decimal128(_, scale) => 10f64.powi(-i32::from(*scale)),
        _ => return None,
    };
    Some(((max - min) / step).round() + 1.0)
}

/// Parquet reports no distinct counts, but its encoded size tells a dictionary of a few strings,
/// at a few bits a row, from a column that spells most of them out.
fn distinct_strings(
    (min, max): (&ScalarValue, &ScalarValue),
    encoded_width: Option<f64>,
    rows: f64,
) -> Option<f64> {
    const WIDEST_DICTIONARY_CODE: f64 = 3.0;
    let (min, max) = (min.try_as_str()??, max.try_as_str()??);
    if let ([min], [max]) = (min.as_bytes(), max.as_bytes()) {
        return Some(f64::from(max.abs_diff(*min)) + 1.0);
    }
    Some(match encoded_width? {
        width if width < WIDEST_DICTIONARY_CODE => (8.0 * width).exp2().max(2.0),
        _ => rows,
    })
}
