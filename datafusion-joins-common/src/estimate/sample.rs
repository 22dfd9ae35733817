//! A look at a few values of a column that has no statistics but its length.

use std::cell::OnceCell;
use std::collections::HashMap;

use datafusion::arrow::array::{ArrayRef, Scalar};
use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::common::ScalarValue;

use super::range::{Range, number};

const SAMPLE_SIZE: usize = 256;
/// Multiples of this fall evenly over a range, in step with no pattern in the data.
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;

#[derive(Debug)]
pub(super) struct Sample {
    /// Some of the column's arrays: at least one, and none of them empty.
    arrays: Vec<ArrayRef>,
    summary: OnceCell<(f64, Option<Range>)>,
}

impl Sample {
    pub fn new(arrays: Vec<ArrayRef>) -> Self {
        let summary = OnceCell::new();
        Self { arrays, summary }
    }

    /// Whether every row of the arrays holds one value, and that is not NULL.
    pub fn is_one_value(&self) -> bool {
        let value = Scalar::new(self.arrays[0].slice(0, 1));
        let holds_value = |array: &ArrayRef| {
            eq(array, &value).is_ok_and(|equal| equal.true_count() == array.len())
        };
        // The last rows settle it for most columns.
        let last_row = |array: &ArrayRef| array.slice(array.len() - 1, 1);
        self.arrays.iter().all(|it| holds_value(&last_row(it)))
            && self.arrays.iter().all(holds_value)
    }

    /// The whole column's distinct values, which are infinite if none repeats, and their range.
    pub fn summary(&self) -> (f64, Option<Range>) {
        *self.summary.get_or_init(|| self.summarize())
    }

    fn summarize(&self) -> (f64, Option<Range>) {
        let mut counts: HashMap<ScalarValue, usize> = HashMap::new();
        for array in &self.arrays {
            // The ends are where sorted data has its extremes.
            let mut rows = vec![0, array.len() - 1];
            let scattered = |n: usize| (n as f64 * GOLDEN_RATIO).fract() * array.len() as f64;
            rows.extend((1..SAMPLE_SIZE / self.arrays.len()).map(|n| scattered(n) as usize));
            rows.sort_unstable();
            rows.dedup();
            for row in rows {
                if let Ok(value) = ScalarValue::try_from_array(array, row) {
                    *counts.entry(value).or_default() += 1;
                }
            }
        }
        // Chao's estimator: values seen once, against those seen twice, tell how many were missed.
        let seen = |times| counts.values().filter(|&&count| count == times).count() as f64;
        let (found, once, twice) = (counts.len() as f64, seen(1), seen(2));
        let distinct = match once == found {
            true => f64::INFINITY,
            false => found + once * (once - 1.0) / (2.0 * (twice + 1.0)),
        };
        let point = |value| Range::new(value, value, self.arrays[0].data_type());
        let points = counts.keys().filter_map(number).map(point);
        (distinct, points.reduce(Range::spanning))
    }
}
