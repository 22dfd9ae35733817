//! What a join puts out.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{JoinSide, JoinType};
use datafusion::physical_expr::{PhysicalExprRef, expressions, split_conjunction};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::JoinFilter;

use super::Estimate;
use super::column::Column;
use super::expression::is_constant;
use super::filter::selectivity;
use super::keys::KeyMatch;
use super::lookup::is_lookup;
use crate::node::equal_keys;

/// An anti join is written because some rows lack a match, whatever the statistics suggest.
const MIN_UNMATCHED_SHARE: f64 = 0.1;

/// What a join asks for, whichever operator runs it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JoinShape<'a> {
    /// Inner, for a cross join.
    pub join_type: JoinType,
    /// The equalities, each of a left and a right expression.
    pub keys: &'a [(PhysicalExprRef, PhysicalExprRef)],
    /// The rest of the condition.
    pub filter: Option<JoinFilter>,
    /// The columns that it puts out, if not all.
    pub projection: Option<&'a [usize]>,
}

impl<'a> From<&'a HashJoinExec> for JoinShape<'a> {
    fn from(join: &'a HashJoinExec) -> Self {
        Self {
            join_type: join.join_type,
            keys: equal_keys(join),
            filter: join.filter.clone(),
            projection: join.projection.as_deref(),
        }
    }
}

impl JoinShape<'_> {
    /// The low rows of each input that are paired each with each, unless the keys prevent that.
    /// A key that is constant on one side does not: it only filters the other down to that value.
    pub fn product_rows(&self, inputs: [&Estimate; 2]) -> Option<[Option<f64>; 2]> {
        let is_no_key = |(left, right): &(PhysicalExprRef, PhysicalExprRef)| {
            is_constant(left, &inputs[0].columns) || is_constant(right, &inputs[1].columns)
        };
        let rows_with_one_value = |side: usize| {
            let columns = &inputs[side].columns;
            let keys = self.keys.iter().map(|(left, right)| [left, right][side]);
            // A constant column may still have a value for each branch of a union.
            let values =
                keys.filter(|it| it.is::<expressions::Column>() || !is_constant(it, columns));
            let values =
                values.map(|it| Column::of_expr(it, columns)?.examined().inferred_distinct);
            Some(inputs[side].low_rows? / values.product::<Option<f64>>()?)
        };
        (self.keys.iter().all(is_no_key)).then(|| [0, 1].map(rows_with_one_value))
    }

    /// Which rows of `inputs` meet the condition.
    pub fn matches<'a>(&'a self, inputs: [&'a Estimate; 2]) -> JoinMatch<'a> {
        let [left, right] = inputs;
        let key_columns = self.keys.iter().filter_map(|(left_key, right_key)| {
            Some([
                Column::of_expr(left_key, &left.columns)?,
                Column::of_expr(right_key, &right.columns)?,
            ])
        });
        let by_keys = KeyMatch::of(&mut key_columns.collect::<Vec<_>>());
        let mut pairs = left.rows * right.rows * by_keys.pairs;
        if !by_keys.is_counted {
            // The keys may have far fewer values than rows, and too low a guess costs the most.
            pairs = pairs.max(left.rows.min(right.rows));
        }
        if let Some(filter) = &self.filter {
            let columns = filter.column_indices().iter().filter_map(|column| {
                let input = inputs[usize::from(column.side == JoinSide::Right)];
                input.columns.get(column.index).cloned()
            });
            let side_of = |column: usize| Some(filter.column_indices().get(column)?.side as usize);
            let by_keys = pairs;
            pairs *= selectivity(filter.expression(), columns.collect());
            if self.takes_first_match() {
                pairs = by_keys.min(inputs[usize::from(self.join_type == JoinType::Right)].rows);
            } else if is_lookup(&split_conjunction(filter.expression()), side_of) {
                pairs = pairs.min(left.rows.max(right.rows));
            }
        }
        JoinMatch {
            join: self,
            inputs,
            pairs,
            matched: [0, 1].map(|side| by_keys.matched[side].min(pairs / inputs[side].rows)),
            is_counted: by_keys.is_counted,
        }
    }
}

/// Which rows of two inputs meet a join's condition.
pub struct JoinMatch<'a> {
    join: &'a JoinShape<'a>,
    inputs: [&'a Estimate; 2],
    /// The pairs of rows that meet it.
    pub pairs: f64,
    /// The share of each input's rows that are in such a pair.
    matched: [f64; 2],
    /// Whether statistics back the figures for the keys.
    pub is_counted: bool,
}

impl JoinMatch<'_> {
    /// The hopeful reading of keys that no statistics back: that they are unique on both sides.
    #[must_use]
    pub fn assuming_unique_keys(mut self) -> Self {
        if !self.is_counted {
            let rows = self.inputs.map(|input| input.rows);
            self.pairs = self.pairs.min(rows[0]).min(rows[1]);
            self.matched = [0, 1].map(|side| self.matched[side].min(self.pairs / rows[side]));
        }
        self
    }

    /// The rows that the join puts out.
    pub fn rows(&self) -> f64 {
        let unmatched = |side: usize| self.inputs[side].rows * (1.0 - self.matched[side]);
        let kept = |side: usize| self.inputs[side].rows * self.share_kept(side);
        match self.join.join_type {
            JoinType::Inner => self.pairs,
            JoinType::Left => self.pairs + unmatched(0),
            JoinType::Right => self.pairs + unmatched(1),
            JoinType::Full => self.pairs + unmatched(0) + unmatched(1),
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => kept(0),
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => kept(1),
        }
    }

    fn low_pairs(&self) -> Option<f64> {
        if self.join.filter.is_none()
            && let Some([left, right]) = self.join.product_rows(self.inputs)
        {
            return Some(left? * right?);
        }
        let [left, right] = self.inputs;
        let (left_rows, right_rows) = (left.low_rows?, right.low_rows?);
        let pairs = self.pairs * (left_rows / left.rows) * (right_rows / right.rows);
        // Toward the low figure, a condition looks rows up and never multiplies them.
        Some(pairs.min(left_rows.max(right_rows)))
    }

    fn low_rows(&self) -> Option<f64> {
        let pairs = self.low_pairs();
        let kept = |side: usize| Some(self.inputs[side].low_rows? * self.share_kept(side));
        let preserved = |side| Some(kept(side)?.max(pairs.unwrap_or(0.0)));
        match self.join.join_type {
            JoinType::Inner => pairs,
            JoinType::Left => preserved(0),
            JoinType::Right => preserved(1),
            JoinType::Full => (0..2).filter_map(preserved).reduce(f64::max),
            JoinType::LeftSemi => Some(self.inputs[0].low_rows?.min(pairs?)),
            JoinType::RightSemi => Some(self.inputs[1].low_rows?.min(pairs?)),
            JoinType::LeftAnti | JoinType::LeftMark => kept(0),
            JoinType::RightAnti | JoinType::RightMark => kept(1),
        }
    }

    pub(super) fn output(&self) -> Estimate {
        let ([left, right], join_type) = (self.inputs, self.join.join_type);
        let side = |side: usize| {
            let (input, share) = (self.inputs[side], self.share_kept(side));
            let is_padded = [JoinType::Full, [JoinType::Right, JoinType::Left][side]];
            input.columns.iter().map(move |column| Column {
                knows_nulls: column.knows_nulls && !is_padded.contains(&join_type),
                ..column.thinned(input.rows, share)
            })
        };
        let mark = || [Column::unknown(left.as_source(), &DataType::Boolean)];
        let output = Estimate {
            columns: match join_type {
                JoinType::LeftSemi | JoinType::LeftAnti => side(0).collect(),
                JoinType::RightSemi | JoinType::RightAnti => side(1).collect(),
                JoinType::LeftMark => side(0).chain(mark()).collect(),
                JoinType::RightMark => side(1).chain(mark()).collect(),
                _ => side(0).chain(side(1)).collect(),
            },
            has_row_counts: left.has_row_counts && right.has_row_counts,
            scanned_rows: left.scanned_rows + right.scanned_rows,
            ..*left
        };
        (output.select(self.join.projection)).with_rows(self.rows(), self.low_rows())
    }

    /// The share of one input's rows that reach the output.
    fn share_kept(&self, side: usize) -> f64 {
        match (self.join.join_type, side) {
            (JoinType::Left | JoinType::LeftMark, 0)
            | (JoinType::Right | JoinType::RightMark, 1)
            | (JoinType::Full, _) => 1.0,
            (JoinType::LeftAnti | JoinType::RightAnti, _) => {
                (1.0 - self.matched[side]).max(MIN_UNMATCHED_SHARE)
            }
            _ => self.matched[side],
        }
    }
}
