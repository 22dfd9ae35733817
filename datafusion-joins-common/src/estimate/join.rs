//! What a join puts out.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{JoinSide, JoinType};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::joins::utils::JoinFilter;

use super::{Column, Estimate, KeyMatch, kept_by};

/// An anti join is written because some rows lack a match, whatever the statistics suggest.
const MIN_UNMATCHED_SHARE: f64 = 0.1;

/// Two inputs, and which of their rows meet a join's condition.
pub struct Pairing<'a> {
    inputs: [&'a Estimate; 2],
    /// The pairs of rows that meet it.
    pub pairs: f64,
    /// The share of each input's rows that are in such a pair.
    pub matched: [f64; 2],
    /// Whether statistics back the figures for the keys.
    pub is_counted: bool,
}

impl<'a> Pairing<'a> {
    pub fn new(
        inputs: [&'a Estimate; 2],
        keys: &[(PhysicalExprRef, PhysicalExprRef)],
        filter: Option<&JoinFilter>,
    ) -> Self {
        let [left, right] = inputs;
        let key_columns = keys.iter().filter_map(|(left_key, right_key)| {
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
        if let Some(filter) = filter {
            let columns = filter.column_indices().iter().map(|column| {
                inputs[usize::from(column.side == JoinSide::Right)].columns[column.index]
            });
            pairs *= kept_by(filter.expression(), &mut columns.collect::<Vec<_>>());
        }
        Self {
            inputs,
            pairs,
            matched: [0, 1].map(|side| by_keys.matched[side].min(pairs / inputs[side].rows)),
            is_counted: by_keys.is_counted,
        }
    }

    pub fn rows(&self, join_type: JoinType) -> f64 {
        let [left, right] = self.inputs.map(|input| input.rows);
        let unmatched = |side: usize| self.inputs[side].rows * (1.0 - self.matched[side]);
        match join_type {
            JoinType::Inner => self.pairs,
            JoinType::Left => self.pairs + unmatched(0),
            JoinType::Right => self.pairs + unmatched(1),
            JoinType::Full => self.pairs + unmatched(0) + unmatched(1),
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => {
                left * self.share_kept(join_type, 0)
            }
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => {
                right * self.share_kept(join_type, 1)
            }
        }
    }

    /// The output, before the join's projection.
    pub fn output(&self, join_type: JoinType) -> Estimate {
        let side = |side: usize| {
            let (input, share) = (self.inputs[side], self.share_kept(join_type, side));
            let columns = input.columns.iter();
            columns.map(move |column| column.thinned(input.rows, share))
        };
        let mark = Column::unknown(self.inputs[0].as_source(), &DataType::Boolean);
        let columns = match join_type {
            JoinType::LeftSemi | JoinType::LeftAnti => side(0).collect(),
            JoinType::RightSemi | JoinType::RightAnti => side(1).collect(),
            JoinType::LeftMark => side(0).chain([mark]).collect(),
            JoinType::RightMark => side(1).chain([mark]).collect(),
            _ => side(0).chain(side(1)).collect(),
        };
        let scanned = self.inputs.iter().map(|input| input.scanned).sum();
        Estimate::new(self.rows(join_type), columns, scanned)
    }

    /// The share of one input's rows that reach the output.
    fn share_kept(&self, join_type: JoinType, side: usize) -> f64 {
        match (join_type, side) {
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
