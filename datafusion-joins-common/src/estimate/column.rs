//! What is known of one column's values.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{ColumnStatistics, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{self, BinaryExpr, CastExpr, Literal, TryCastExpr};

/// Integers that lie further apart than this, on average, say nothing of how many there are.
const MAX_KEY_GAP: f64 = 16.0;
/// A text column of single letters is a flag, such as Y or N.
const FLAG_VALUES: f64 = 3.0;
/// Bytes of a string or a nested value: a view, and as much again behind it.
const VARIABLE_WIDTH: f64 = 32.0;
const SECONDS_IN_A_DAY: f64 = 86_400.0;

/// The table that a column comes from. Its columns vary together: they have no more combinations
/// than it has rows.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub id: usize,
    pub rows: f64,
    /// How many of `rows` filters and joins have left.
    pub live_rows: f64,
}

/// The least and the greatest value. Dates and times are in days.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub min: f64,
    pub max: f64,
    /// Whether only whole numbers occur.
    pub is_whole: bool,
}

impl Range {
    pub fn length(self) -> f64 {
        (self.max - self.min + f64::from(self.is_whole)).max(0.0)
    }

    /// The part of this range that lies in `other`, and its share of the values.
    pub fn within(self, other: Range) -> (Range, f64) {
        let part = Range {
            min: self.min.max(other.min),
            max: self.max.min(other.max),
            ..self
        };
        let share = match self.length() {
            _ if part.min > part.max => 0.0,
            0.0 => 1.0,
            length => part.length() / length,
        };
        (part, share)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub source: Source,
    pub range: Option<Range>,
    /// How many values the whole source has in `range`, at most.
    pub domain: f64,
    /// How many of those are left.
    pub distinct: f64,
    /// Whether statistics bear `domain` out. If not, it is only the number of rows.
    pub is_counted: bool,
    /// Whether the source has exactly as many values as rows, so that `domain` is no mere bound.
    pub is_primary_key: bool,
    pub null_share: f64,
    /// Bytes in a row.
    pub width: f64,
}

impl Column {
    pub fn unknown(source: Source, data_type: &DataType) -> Self {
        Self {
            source,
            range: None,
            domain: source.rows,
            distinct: source.live_rows,
            is_counted: false,
            is_primary_key: false,
            null_share: 0.0,
            width: width_of(data_type),
        }
    }

    pub fn measured(source: Source, data_type: &DataType, stats: &ColumnStatistics) -> Self {
        let mut column = Self::unknown(source, data_type);
        let nulls = stats.null_count.get_value().copied().unwrap_or(0);
        column.null_share = (nulls as f64 / source.rows).min(1.0);
        let mut counted = None;
        if let (Some(min), Some(max)) = (stats.min_value.get_value(), stats.max_value.get_value()) {
            let is_whole =
                data_type.is_integer() || matches!(data_type, DataType::Date32 | DataType::Date64);
            let bounds = number(min).zip(number(max)).filter(|(min, max)| min <= max);
            column.range = bounds.map(|(min, max)| Range { min, max, is_whole });
            let is_letter =
                |value: &ScalarValue| value.try_as_str().flatten().is_some_and(|it| it.len() == 1);
            counted = match column.range {
                _ if min == max && !min.is_null() => Some(1.0),
                _ if is_letter(min) && is_letter(max) => Some(FLAG_VALUES),
                Some(range) if is_whole && range.length() <= MAX_KEY_GAP * source.rows => {
                    Some(range.length())
                }
                _ => None,
            };
        }
        // An inexact count is that of one row group, which says little of the table.
        if stats.distinct_count.is_exact() == Some(true) {
            counted = stats.distinct_count.get_value().map(|&count| count as f64);
        }
        column.is_counted = counted.is_some();
        column.is_primary_key = counted == Some(source.rows);
        column.domain = counted.unwrap_or(source.rows).clamp(1.0, source.rows);
        column.distinct = column.domain;
        column
    }

    /// The values of `expr` over `columns`, or `None` if it reads no column.
    #[recursive::recursive]
    pub fn of_expr(expr: &PhysicalExprRef, columns: &[Column]) -> Option<Self> {
        if let Some(index) = index_beneath_casts(expr) {
            return columns.get(index).copied();
        }
        let operands = expr.children().into_iter();
        let operands = operands.filter_map(|operand| Self::of_expr(operand, columns));
        let widest = operands.max_by(|a, b| a.distinct.total_cmp(&b.distinct))?;
        Some(match (shift_of(expr), widest.range) {
            (Some(shift), Some(range)) => Self {
                range: Some(Range {
                    min: range.min + shift,
                    max: range.max + shift,
                    ..range
                }),
                ..widest
            },
            _ => Self {
                range: None,
                is_counted: false,
                is_primary_key: false,
                ..widest
            },
        })
    }

    /// This column once `share` of its `rows` are left, picked without regard to its values.
    pub fn thinned(self, rows: f64, share: f64) -> Self {
        let left = |values: f64| {
            let copies = (rows / values).max(1.0);
            (values * (1.0 - (1.0 - share.min(1.0)).powf(copies))).max(1.0)
        };
        Self {
            distinct: left(self.distinct),
            source: Source {
                live_rows: left(self.source.live_rows),
                ..self.source
            },
            ..self
        }
    }

    /// This column once a range of another has cut its table down to `share`. The two are taken to
    /// rise together, as the days and weeks of a calendar do: that gives the larger joins.
    pub fn confined(self, share: f64) -> Self {
        let domain = (self.domain * share).max(1.0);
        Self {
            domain,
            distinct: self.distinct.min(domain),
            ..self
        }
    }

    pub fn share_in_range_of(&self, other: &Column) -> f64 {
        let ranges = self.range.zip(other.range);
        ranges.map_or(1.0, |(own, other)| own.within(other).1)
    }

    /// Keeps the values in `bounds`, and gives their share.
    pub fn narrow(&mut self, bounds: Range) -> Option<f64> {
        let (range, share) = self.range?.within(bounds);
        // A range that has become a point still holds one value.
        let least = f64::from(range.min <= range.max) / self.domain;
        self.range = Some(range);
        self.domain = (self.domain * share).max(1.0);
        self.distinct = (self.distinct * share).max(1.0);
        Some(share.max(least))
    }
}

/// How many combinations of values `columns` have together, at most.
pub fn combinations(columns: &[Column]) -> f64 {
    let mut columns = columns.to_vec();
    columns.sort_by_key(|column| column.source.id);
    let of_source = |columns: &[Column]| {
        let product: f64 = columns.iter().map(|column| column.distinct).product();
        product.min(columns[0].source.live_rows)
    };
    let sources = columns.chunk_by(|a, b| a.source.id == b.source.id);
    sources.map(of_source).product()
}

pub fn width_of(data_type: &DataType) -> f64 {
    match data_type {
        DataType::Boolean | DataType::Null => 1.0,
        _ => data_type
            .primitive_width()
            .map_or(VARIABLE_WIDTH, |bytes| bytes as f64),
    }
}

/// The column that `expr` is, or is a cast of.
pub fn index_beneath_casts(mut expr: &PhysicalExprRef) -> Option<usize> {
    while expr.is::<CastExpr>() || expr.is::<TryCastExpr>() {
        expr = expr.children()[0];
    }
    Some(expr.downcast_ref::<expressions::Column>()?.index())
}

pub fn literal_number(expr: &PhysicalExprRef) -> Option<f64> {
    number(expr.downcast_ref::<Literal>()?.value())
}

/// What `expr` adds to its first operand, if that is all it does.
fn shift_of(expr: &PhysicalExprRef) -> Option<f64> {
    let binary = expr.downcast_ref::<BinaryExpr>()?;
    match binary.op() {
        Operator::Plus => literal_number(binary.right()),
        Operator::Minus => literal_number(binary.right()).map(|amount| -amount),
        _ => None,
    }
}

fn number(value: &ScalarValue) -> Option<f64> {
    let days = |ticks: &Option<i64>, unit| {
        let in_a_second = match unit {
            TimeUnit::Second => 1.0,
            TimeUnit::Millisecond => 1e3,
            TimeUnit::Microsecond => 1e6,
            TimeUnit::Nanosecond => 1e9,
        };
        ticks.map(|ticks| ticks as f64 / in_a_second / SECONDS_IN_A_DAY)
    };
    let number = match value {
        ScalarValue::Int32(value) | ScalarValue::Date32(value) => value.map(f64::from),
        ScalarValue::Int64(value) => value.map(|value| value as f64),
        ScalarValue::Decimal128(value, _, scale) => {
            value.map(|value| value as f64 / 10f64.powi(i32::from(*scale)))
        }
        ScalarValue::TimestampSecond(ticks, _) => days(ticks, TimeUnit::Second),
        ScalarValue::Date64(ticks) | ScalarValue::TimestampMillisecond(ticks, _) => {
            days(ticks, TimeUnit::Millisecond)
        }
        ScalarValue::TimestampMicrosecond(ticks, _) => days(ticks, TimeUnit::Microsecond),
        ScalarValue::TimestampNanosecond(ticks, _) => days(ticks, TimeUnit::Nanosecond),
        _ if value.data_type().is_numeric() => match value.cast_to(&DataType::Float64) {
            Ok(ScalarValue::Float64(value)) => value,
            _ => None,
        },
        _ => None,
    };
    // The difference of two numbers must be finite too.
    number.filter(|number| number.abs() < f64::MAX / 4.0)
}
