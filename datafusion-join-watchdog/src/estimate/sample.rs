//! A look at a few values of an in-memory column, which has no statistics but its length.

use std::collections::HashMap;
use std::sync::OnceLock;

use datafusion::arrow::array::{ArrayRef, Scalar};
use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::common::ScalarValue;

use super::column::{Spread, number};

const SAMPLE_SIZE: usize = 256;
/// Multiples of this fall evenly over a range, in step with no pattern in the data.
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;

pub(super) struct Sample {
    /// Some of the column's arrays, none of them empty.
    arrays: Vec<ArrayRef>,
    /// Rows in the whole column.
    rows: f64,
    spread: OnceLock<Spread>,
}

impl Sample {
    pub fn new(arrays: Vec<ArrayRef>, rows: f64) -> Self {
        Self {
            arrays,
            rows,
            spread: OnceLock::new(),
        }
    }

    pub fn spread(&self) -> Spread {
        *self.spread.get_or_init(|| self.examine())
    }

    /// Whether every row of the sampled arrays holds one value, and that is not NULL.
    pub fn is_one_value(&self) -> bool {
        let Some(first) = self.arrays.first().map(|array| array.slice(0, 1)) else {
            return false;
        };
        let value = Scalar::new(first);
        let holds_value = |array: &ArrayRef| {
            eq(array, &value).is_ok_and(|equal| equal.true_count() == array.len())
        };
        // The last rows settle it for most columns.
        let last_row = |array: &ArrayRef| array.slice(array.len() - 1, 1);
        self.arrays.iter().all(|it| holds_value(&last_row(it)))
            && self.arrays.iter().all(holds_value)
    }

    fn examine(&self) -> Spread {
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
        let distinct = if once == found {
            self.rows
        } else {
            found + once * (once - 1.0) / (2.0 * (twice + 1.0))
        };
        let numbers = || counts.keys().filter_map(number);
        Spread {
            distinct: Some(distinct.min(self.rows).max(1.0)),
            range: numbers().reduce(f64::min).zip(numbers().reduce(f64::max)),
        }
    }
}
