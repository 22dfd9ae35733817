//! Gathering random rows from segments, against Arrow's `take` from one contiguous array.

mod ratio;

use std::cell::LazyCell;
use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, ListArray, StringArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::Int32Type;
use datafusion_segmented_join::SegmentedColumn;
use rand::prelude::*;
use ratio::Comparison;

/// Segments of one input batch each, as a table usually has.
const SHIFT: u32 = 13;
const BATCH_ROWS: usize = 1 << SHIFT;
const GATHERED_ROWS: usize = 1 << 20;

type Column = fn(Range<usize>) -> ArrayRef;

const COLUMNS: [(&str, Column); 3] = [
    ("integers", |rows| {
        Arc::new(Int64Array::from_iter_values(rows.map(|row| row as i64)))
    }),
    ("strings", |rows| {
        Arc::new(StringArray::from_iter_values(
            rows.map(|row| format!("{row:0width$}", width = 8 + row % 24)),
        ))
    }),
    ("lists", |rows| {
        let lists = rows.map(|row| Some((0..row as i32 % 8).map(Some)));
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))
    }),
];

fn main() {
    let mut comparison = Comparison::new("take");
    for (name, column) in COLUMNS {
        for segments in [2, 128, 2048] {
            let rows = segments * BATCH_ROWS;
            let data = LazyCell::new(|| {
                let starts = (0..rows).step_by(BATCH_ROWS);
                let parts: Vec<_> = starts
                    .map(|start| column(start..start + BATCH_ROWS))
                    .collect();
                let rng = &mut StdRng::seed_from_u64(1);
                let mut batch = || {
                    UInt32Array::from_iter_values(
                        (0..BATCH_ROWS).map(|_| rng.random_range(0..rows as u32)),
                    )
                };
                let batches: Vec<_> = (0..GATHERED_ROWS / BATCH_ROWS).map(|_| batch()).collect();
                let (whole, segmented) = (column(0..rows), SegmentedColumn::new(&parts, SHIFT));
                assert_eq!(
                    &segmented.gather(batches[0].values()).unwrap(),
                    &take(&whole, &batches[0], None).unwrap()
                );
                (whole, segmented, batches)
            });
            comparison.case(&format!("{name}, {segments} segments"), |is_ours| {
                let (whole, segmented, batches) = &*data;
                move || {
                    for rows in batches {
                        black_box(match is_ours {
                            true => segmented.gather(rows.values()).unwrap(),
                            false => take(whole, rows, None).unwrap(),
                        });
                    }
                }
            });
        }
    }
    comparison.report();
}
