//! How many pairs a join will make, where the evidence is good enough for an alarm.

use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::compute::take;
use datafusion::common::{JoinSide, JoinType};
use datafusion::physical_expr::split_conjunction;
use datafusion::physical_plan::joins::utils::JoinFilter;

use super::keys::{KeyMatch, pairs_of_frequent_values};
use super::{Column, Estimate, JoinShape, is_lookup, trial};

/// The rows of each input that a condition is tried on, each with each.
const TRIED_ROWS: usize = 128;
const MIN_HITS: usize = 8;

/// The pairs that a join makes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FanOut {
    /// A low figure for the pairs that meet the condition.
    pub pairs: f64,
    /// The values of the equal keys, on the side that has more.
    pub key_values: f64,
    /// Whether a few frequent values make most of the pairs.
    pub is_skewed: bool,
}

impl JoinShape<'_> {
    /// `None` unless the join puts out pairs, and they are known to be more than `least`.
    pub fn fan_out(&self, inputs: [&Estimate; 2], least: f64) -> Option<FanOut> {
        use JoinType::{Full, Inner, Left, Right};
        let product = inputs[0].low_rows? * inputs[1].low_rows?;
        if product <= least
            || !matches!(self.join_type, Inner | Left | Right | Full)
            || self.takes_first_match()
        {
            return None;
        }
        let keys = self.keys.iter().map(|(left, right)| {
            let key = |key, side: usize| Column::of_expr(key, &inputs[side].columns);
            Some([key(left, 0)?, key(right, 1)?])
        });
        let mut keys = keys.collect::<Option<Vec<_>>>()?;
        // A key of no columns, such as NULL or `random()`, seems to have one value.
        if keys
            .iter()
            .flatten()
            .any(|it| it.domain <= 1.0 && !it.is_constant)
        {
            return None;
        }
        let by_overlap = KeyMatch::of(&mut keys).pairs;
        let values = |side: usize| keys.iter().map(|key| key[side].domain).product::<f64>();
        let key_values = values(0).max(values(1));
        let (even, frequent) = (
            by_overlap.min(1.0 / key_values),
            pairs_of_frequent_values(&keys),
        );
        let mut pairs = product * even.max(frequent);
        if let Some(filter) = self.filter.as_ref().filter(|_| pairs > least) {
            let side_of = |column: usize| Some(filter.column_indices().get(column)?.side as usize);
            let is_open =
                keys.is_empty() && !is_lookup(&split_conjunction(filter.expression()), side_of);
            let guess = || self.matches(inputs).pairs / inputs[0].rows / inputs[1].rows;
            pairs *= tried_share(filter, inputs).or_else(|| is_open.then(guess))?;
        }
        (pairs > least).then_some(FanOut {
            pairs,
            key_values,
            is_skewed: frequent > 2.0 * even,
        })
    }
}

/// The share of the pairs of sampled rows that pass `filter`.
fn tried_share(filter: &JoinFilter, inputs: [&Estimate; 2]) -> Option<f64> {
    // Two tables in the order of time are sampled at the same times, so those rows are not paired.
    let quarter = |row: usize| 4 * row / TRIED_ROWS;
    let pairs = (0..TRIED_ROWS.pow(2)).map(|pair| [pair / TRIED_ROWS, pair % TRIED_ROWS]);
    let pairs: Vec<_> = pairs
        .filter(|it| quarter(it[0]) != quarter(it[1]))
        .collect();
    let mut read = Vec::new();
    for (position, column) in filter.column_indices().iter().enumerate() {
        let side = usize::from(column.side == JoinSide::Right);
        let sample = inputs[side].columns.get(column.index)?.sample.as_ref()?;
        let rows = &sample.summary().filter(|it| !it.rows.is_empty())?.rows;
        let step = (rows.len() / TRIED_ROWS).max(1);
        let pick = |row: usize| (row * rows.len() / TRIED_ROWS + row % step) as u32;
        let picks = UInt32Array::from_iter_values(pairs.iter().map(|it| pick(it[side])));
        read.push((position, take(rows, &picks, None).ok()?));
    }
    let hits = trial::passing(filter.expression(), read)?.count_set_bits();
    Some(f64::from(hits >= MIN_HITS) * hits as f64 / pairs.len() as f64)
}
