//! What a join pairs up, and what it puts out.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::JoinType;
use datafusion::physical_expr::PhysicalExprRef;

use super::Estimate;
use super::column::Column;
use super::expression::is_constant;
use crate::policy::Join;

/// Kept by an anti join.
const UNMATCHED_SHARE: f64 = 0.5;

impl Join<'_> {
    /// The two sets of rows that are paired each with each, if the keys do not prevent that.
    ///
    /// A key that is constant on one side only filters the other side down to that value.
    pub fn inputs_if_product(&self) -> Option<(Estimate, Estimate)> {
        let degraded = |(left, right): &(PhysicalExprRef, PhysicalExprRef)| {
            is_constant(left, &self.left.columns) || is_constant(right, &self.right.columns)
        };
        if !self.keys.iter().all(degraded) {
            return None;
        }
        let left = with_one_value_of(self.left, self.keys.iter().map(|(left, _)| left));
        let right = with_one_value_of(self.right, self.keys.iter().map(|(_, right)| right));
        Some((left, right))
    }

    pub fn output(&self) -> Estimate {
        let (left, right) = (self.left, self.right);
        let matches = self.matches();
        let at_least = |side: &Estimate| side.rows.map(|rows| rows.max(matches.unwrap_or(0.0)));
        let at_most = |side: &Estimate| Some(side.rows?.min(matches?));
        let unmatched = |side: &Estimate| Some(side.rows? * UNMATCHED_SHARE);
        let both = || {
            let pads_left = matches!(self.join_type, JoinType::Right | JoinType::Full);
            let pads_right = matches!(self.join_type, JoinType::Left | JoinType::Full);
            [padded(left, pads_left), padded(right, pads_right)].concat()
        };
        let marked = |side: &Estimate| {
            let mark = Column::of_type(&DataType::Boolean, side.rows);
            [side.columns.as_slice(), &[mark]].concat()
        };
        let (rows, columns) = match self.join_type {
            JoinType::Inner => (matches, both()),
            JoinType::Left => (at_least(left), both()),
            JoinType::Right => (at_least(right), both()),
            JoinType::Full => {
                let sides = [at_least(left), at_least(right)];
                (sides.into_iter().flatten().reduce(f64::max), both())
            }
            JoinType::LeftSemi => (at_most(left), left.columns.clone()),
            JoinType::RightSemi => (at_most(right), right.columns.clone()),
            JoinType::LeftAnti => (unmatched(left), left.columns.clone()),
            JoinType::RightAnti => (unmatched(right), right.columns.clone()),
            JoinType::LeftMark => (left.rows, marked(left)),
            JoinType::RightMark => (right.rows, marked(right)),
        };
        let mut tables = [left.tables.as_slice(), &right.tables].concat();
        tables.sort_by_key(|table| table.position);
        let mut output = Estimate {
            rows,
            tables,
            columns,
        };
        output.shrink_to(rows);
        output
    }

    /// The pairs that satisfy the condition.
    fn matches(&self) -> Option<f64> {
        if self.filter.is_none()
            && let Some((left, right)) = self.inputs_if_product()
        {
            // Infinity would turn into NaN in a later product with zero.
            return Some((left.rows? * right.rows?).min(u64::MAX as f64));
        }
        let (left_rows, right_rows) = (self.left.rows?, self.right.rows?);
        let domain = |key, side: &Estimate, rows: f64| {
            Column::of_expr(key, &side.columns).map_or(rows, |column| column.domain)
        };
        let values = self.keys.iter().map(|(left, right)| {
            domain(left, self.left, left_rows).min(domain(right, self.right, right_rows))
        });
        // A condition is taken to look rows up, never to multiply them.
        let pairs = left_rows * right_rows / values.fold(1.0, f64::max);
        Some(pairs.min(left_rows.max(right_rows)))
    }
}

/// The columns of a side, to which an outer join may add any number of NULLs.
fn padded(side: &Estimate, adds_nulls: bool) -> Vec<Column> {
    let mut columns = side.columns.clone();
    for column in &mut columns {
        column.null_share.take_if(|_| adds_nulls);
    }
    columns
}

fn with_one_value_of<'a>(
    side: &Estimate,
    keys: impl Iterator<Item = &'a PhysicalExprRef>,
) -> Estimate {
    let values: Option<f64> = keys
        .map(|key| Column::of_expr(key, &side.columns)?.distinct())
        .product();
    let mut narrowed = side.clone();
    narrowed.rows = side.rows.zip(values).map(|(rows, values)| rows / values);
    narrowed
}
