//! Numbers, dates and times as points on one line.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;

pub(super) const SECONDS_IN_A_DAY: f64 = 86_400.0;

/// The least and the greatest value, as [`number`] gives them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Range {
    pub min: f64,
    pub max: f64,
    /// Whether only whole numbers occur.
    pub is_whole: bool,
}

impl Range {
    pub fn new(min: f64, max: f64, data_type: &DataType) -> Self {
        let is_whole = is_whole(data_type);
        Self { min, max, is_whole }
    }

    pub fn length(self) -> f64 {
        (self.max - self.min + f64::from(self.is_whole)).max(0.0)
    }

    pub fn spanning(mut self, other: Self) -> Self {
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
        self
    }

    /// The part of this range that lies in `other`, and its share of the values.
    pub fn within(self, other: Self) -> (Self, f64) {
        let mut part = self;
        (part.min, part.max) = (self.min.max(other.min), self.max.min(other.max));
        let share = match self.length() {
            _ if part.min > part.max => 0.0,
            0.0 => 1.0,
            length => part.length() / length,
        };
        (part, share)
    }
}

pub(super) fn is_whole(data_type: &DataType) -> bool {
    data_type.is_integer() || matches!(data_type, DataType::Date32 | DataType::Date64)
}

/// Dates and times are in days, so that a cast between them keeps a range.
pub(super) fn number(value: &ScalarValue) -> Option<f64> {
    let days = |ticks: &Option<i64>, in_a_second: f64| {
        ticks.map(|ticks| ticks as f64 / in_a_second / SECONDS_IN_A_DAY)
    };
    let number = match value {
        ScalarValue::Int32(value) | ScalarValue::Date32(value) => value.map(f64::from),
        ScalarValue::Int64(value) => value.map(|value| value as f64),
        ScalarValue::Decimal128(value, _, scale) => {
            value.map(|value| value as f64 / 10f64.powi(i32::from(*scale)))
        }
        ScalarValue::TimestampSecond(ticks, _) => days(ticks, 1.0),
        ScalarValue::Date64(ticks) | ScalarValue::TimestampMillisecond(ticks, _) => {
            days(ticks, 1e3)
        }
        ScalarValue::TimestampMicrosecond(ticks, _) => days(ticks, 1e6),
        ScalarValue::TimestampNanosecond(ticks, _) => days(ticks, 1e9),
        _ if value.data_type().is_numeric() => match value.cast_to(&DataType::Float64) {
            Ok(ScalarValue::Float64(value)) => value,
            _ => None,
        },
        _ => None,
    };
    // The difference of two numbers must be finite too.
    number.filter(|number| number.abs() < f64::MAX / 4.0)
}
