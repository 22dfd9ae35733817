//! A query's rows, in a form that can be compared across engines.

use std::cmp::Ordering;
use std::fmt::{self, Display};

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;

/// A sum of floats depends on the order of its rows, by about this much at most.
const FLOAT_TOLERANCE: f64 = 1e-9;

/// One value.
#[derive(Debug, Clone)]
pub enum Cell {
    /// SQL's NULL.
    Null,
    /// Anything but a float, as text.
    Exact(String),
    /// A float, which may differ in its last digits.
    Float(f64),
}

impl Cell {
    fn agrees_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(a), Self::Float(b)) if a.is_finite() && b.is_finite() => {
                (a - b).abs() <= FLOAT_TOLERANCE * a.abs().max(b.abs())
            }
            (Self::Float(a), Self::Float(b)) => a == b || (a.is_nan() && b.is_nan()),
            (Self::Exact(a), Self::Exact(b)) => a == b,
            (Self::Null, Self::Null) => true,
            _ => false,
        }
    }

    fn exact(&self) -> Option<&str> {
        match self {
            Self::Exact(text) => Some(text),
            _ => None,
        }
    }

    fn float(&self) -> f64 {
        match self {
            Self::Float(value) => *value,
            _ => f64::NAN,
        }
    }
}

impl Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Exact(text) => f.write_str(text),
            Self::Float(value) => write!(f, "{value}"),
        }
    }
}

/// The rows of a result, in the order in which they came.
#[derive(Debug, Clone)]
pub struct Answer(pub Vec<Vec<Cell>>);

impl Answer {
    /// The rows of `batches`.
    pub fn new(batches: &[RecordBatch]) -> Result<Self> {
        let mut rows = Vec::new();
        for batch in batches {
            let first = rows.len();
            rows.resize(first + batch.num_rows(), Vec::new());
            for column in batch.columns() {
                for (row, cell) in rows[first..].iter_mut().zip(cells(column)?) {
                    row.push(cell);
                }
            }
        }
        Ok(Self(rows))
    }

    /// How these rows differ from `expected`, in any order.
    pub fn difference_in_rows(&self, expected: &Self) -> Option<String> {
        first_difference(&self.sorted(), &expected.sorted())
    }

    /// A row that `all` does not hold.
    pub(super) fn row_missing_from(&self, all: &Self) -> Option<String> {
        let is_missing = |row: &&Vec<Cell>| !all.0.iter().any(|other| rows_agree(row, other));
        let row = self.0.iter().find(is_missing)?;
        Some(format!("unexpected row ({})", row_text(row)))
    }

    /// How the sequence of values in the `keys` columns differs. Ties may come in any order.
    pub(super) fn difference_in_order(&self, expected: &Self, keys: &[usize]) -> Option<String> {
        let keys_of = |answer: &Self| -> Vec<Vec<Cell>> {
            let select = |row: &Vec<Cell>| keys.iter().map(|&key| row[key].clone()).collect();
            answer.0.iter().map(select).collect()
        };
        first_difference(&keys_of(self), &keys_of(expected))
    }

    /// Floats only break ties, because their last digits could order two equal answers differently.
    fn sorted(&self) -> Vec<Vec<Cell>> {
        let mut rows = self.0.clone();
        rows.sort_by(|a, b| {
            let exact = a.iter().map(Cell::exact).cmp(b.iter().map(Cell::exact));
            let floats = a
                .iter()
                .zip(b)
                .map(|(a, b)| a.float().total_cmp(&b.float()));
            floats.fold(exact, Ordering::then)
        });
        rows
    }
}

fn cells(column: &dyn Array) -> Result<Vec<Cell>> {
    if column.data_type().is_floating() {
        let floats = cast(column, &DataType::Float64)?;
        let values = floats.as_primitive::<Float64Type>().iter();
        return Ok(values
            .map(|value| value.map_or(Cell::Null, Cell::Float))
            .collect());
    }
    let text = ArrayFormatter::try_new(column, &FormatOptions::default())?;
    let nulls = column.logical_nulls();
    let cell = |row| match &nulls {
        Some(nulls) if nulls.is_null(row) => Cell::Null,
        _ => Cell::Exact(text.value(row).to_string()),
    };
    Ok((0..column.len()).map(cell).collect())
}

fn first_difference(actual: &[Vec<Cell>], expected: &[Vec<Cell>]) -> Option<String> {
    if actual.len() != expected.len() {
        return Some(format!(
            "{} rows, expected {}",
            actual.len(),
            expected.len()
        ));
    }
    let (actual, expected) = actual
        .iter()
        .zip(expected)
        .find(|(a, b)| !rows_agree(a, b))?;
    Some(format!(
        "({}), expected ({})",
        row_text(actual),
        row_text(expected)
    ))
}

fn rows_agree(a: &[Cell], b: &[Cell]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.agrees_with(b))
}

fn row_text(row: &[Cell]) -> String {
    row.iter()
        .map(Cell::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(rows: &[(&str, f64)]) -> Answer {
        let row = |&(text, value): &(&str, f64)| vec![Cell::Exact(text.into()), Cell::Float(value)];
        Answer(rows.iter().map(row).collect())
    }

    #[test]
    fn order_and_rounding_are_no_difference_in_rows() {
        let (a, b) = (
            answer(&[("a", 0.3), ("b", 1.0)]),
            answer(&[("b", 1.0), ("a", 0.1 + 0.2)]),
        );
        assert_eq!(a.difference_in_rows(&b), None);
        assert_eq!(
            a.difference_in_order(&b, &[0]).unwrap(),
            "(a), expected (b)"
        );
    }

    #[test]
    fn values_counts_and_duplicates_are() {
        let expected = answer(&[("a", 1.0), ("a", 1.0), ("b", 1.0)]);
        for wrong in [
            answer(&[("a", 1.0), ("b", 1.0)]),
            answer(&[("a", 1.0), ("b", 1.0), ("b", 1.0)]),
            answer(&[("a", 1.0), ("a", 1.0), ("b", 1.0001)]),
            answer(&[("a", 1.0), ("a", 1.0), ("b", f64::INFINITY)]),
        ] {
            assert!(wrong.difference_in_rows(&expected).is_some(), "{wrong:?}");
        }
    }
}
