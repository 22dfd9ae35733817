//! What some stretches of a column's rows say about the whole of it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Scalar, UInt32Array};
use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::arrow::compute::{cast, concat, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{Result, ScalarValue};

use super::range::{Range, number};

/// The rows that are looked at, of a table in memory.
const MEMORY_ROWS: usize = 4096;
const STRETCHES: usize = 16;
/// The most rows on which a predicate is tried.
const KEPT_ROWS: usize = 16 << 10;
/// The values that give a range, beside the first and last of each array.
const RANGE_VALUES: usize = 256;
/// Multiples of this fall evenly over a range, in step with no pattern in the data.
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
/// A value that is seen in fewer places may be there by chance.
const MIN_SIGHTINGS: usize = 4;
const MAX_FREQUENT_VALUES: usize = 64;
/// With longer runs of one value, a stretch says little about the rest of the table.
const MAX_RUN_LENGTH: usize = 16;

/// The hash of each of the commonest values, and its share of the rows.
pub(super) type Frequent = Arc<[(u64, f64)]>;

#[derive(Debug)]
pub(super) struct Sample {
    /// Arrays of a table in memory, none of them empty. They are summarized only on demand.
    arrays: Vec<ArrayRef>,
    table_rows: f64,
    summary: OnceLock<Option<Summary>>,
}

#[derive(Debug)]
pub(super) struct Summary {
    pub distinct: f64,
    /// Whether `distinct` is no mere extrapolation from values that repeat.
    pub is_reliable: bool,
    pub range: Option<Range>,
    pub null_share: f64,
    pub frequent: Frequent,
    /// Whether `rows` can stand for the table in trying a predicate.
    pub is_representative: bool,
    /// The same rows for every column of the table.
    pub rows: ArrayRef,
}

impl Sample {
    pub fn of_arrays(arrays: Vec<ArrayRef>, table_rows: f64) -> Self {
        Self {
            arrays,
            table_rows,
            summary: OnceLock::new(),
        }
    }

    /// From stretches of consecutive rows in files.
    pub fn of_stretches(stretches: &[ArrayRef], table_rows: f64) -> Self {
        let summary = Summary::of(stretches, table_rows).ok().map(|mut summary| {
            // The stretches leave out the extremes of sorted files.
            if stretches.iter().map(|it| it.len() as f64).sum::<f64>() >= table_rows {
                summary.range = range_of(stretches);
            }
            summary
        });
        Self {
            arrays: Vec::new(),
            table_rows,
            summary: summary.into(),
        }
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

    /// `None` for a type that cannot be hashed.
    pub fn summary(&self) -> Option<&Summary> {
        let summarize = || {
            let mut summary = Summary::of(&self.stretches(), self.table_rows).ok()?;
            summary.range = range_of(&self.arrays);
            if let Some(range) = summary
                .range
                .filter(|it| it.is_whole && !summary.is_reliable)
            {
                summary.distinct = summary.distinct.min(range.length());
            }
            Some(summary)
        };
        self.summary.get_or_init(summarize).as_ref()
    }

    fn stretches(&self) -> Vec<ArrayRef> {
        let rows = MEMORY_ROWS / self.arrays.len();
        let count = STRETCHES.div_ceil(self.arrays.len());
        let of_array = |array: &ArrayRef| match array.len() <= rows {
            true => vec![array.clone()],
            false => (0..count)
                .map(|n| array.slice(n * array.len() / count, rows / count))
                .collect(),
        };
        self.arrays.iter().flat_map(of_array).collect()
    }
}

impl Summary {
    fn of(stretches: &[ArrayRef], table_rows: f64) -> Result<Self> {
        let values = concat(&stretches.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        let (length, nulls) = (values.len(), values.logical_nulls());
        let mut hashes = hashes_of(&values)?;
        let mut valid = (0..length).map(|row| nulls.as_ref().is_none_or(|it| it.is_valid(row)));
        hashes.retain(|_| valid.next() == Some(true));

        // Neighbours with one value count as one sighting, or clustered keys would seem few.
        let mut seen: HashMap<u64, (usize, usize), RandomState> = HashMap::default();
        let mut runs = 0;
        for run in hashes.chunk_by(|a, b| a == b) {
            let (sightings, rows) = seen.entry(run[0]).or_default();
            (*sightings, *rows, runs) = (*sightings + 1, *rows + run.len(), runs + 1);
        }
        let seen_in = |places| seen.values().filter(|it| it.0 == places).count() as f64;
        let (found, once, twice) = (seen.len() as f64, seen_in(1), seen_in(2));
        let share = (length as f64 / table_rows).min(1.0);
        let is_whole = share == 1.0;
        // Chao and Lin (2012): values seen once, against those seen twice, tell how many were missed.
        let missed = match is_whole || once == 0.0 || found == 1.0 {
            true => 0.0,
            false => once * once / (2.0 * twice + once * share / (1.0 - share)),
        };

        let frequent = seen.iter().filter(|(_, it)| it.0 >= MIN_SIGHTINGS);
        let frequent = frequent.map(|(&hash, it)| (hash, it.1 as f64 / length as f64));
        let mut frequent: Vec<_> = frequent.collect();
        frequent.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        frequent.truncate(MAX_FREQUENT_VALUES);

        let kept = length.min(KEPT_ROWS);
        let kept = UInt32Array::from_iter_values((0..kept).map(|n| (n * length / kept) as u32));
        let is_scattered = runs * MAX_RUN_LENGTH >= hashes.len();
        Ok(Self {
            distinct: (found + missed).max(1.0),
            is_reliable: is_whole || once == found && is_scattered,
            range: None,
            null_share: 1.0 - hashes.len() as f64 / length.max(1) as f64,
            frequent: frequent.into(),
            is_representative: is_whole || is_scattered,
            rows: compacted(take(&values, &kept, None)?),
        })
    }
}

/// Views keep alive every page that they were decoded from.
fn compacted(values: ArrayRef) -> ArrayRef {
    match values.data_type() {
        DataType::Utf8View => Arc::new(values.as_string_view().gc()),
        DataType::BinaryView => Arc::new(values.as_binary_view().gc()),
        _ => values,
    }
}

/// Equal keys of two tables hash alike, whatever their widths or encodings.
fn hashes_of(values: &ArrayRef) -> Result<Vec<u64>> {
    let values = match values.data_type() {
        kind if kind.is_signed_integer() => cast(values, &DataType::Int64)?,
        kind if kind.is_string() => cast(values, &DataType::Utf8View)?,
        _ => values.clone(),
    };
    let mut hashes = vec![0; values.len()];
    create_hashes([&values], &RandomState::default(), &mut hashes)?;
    Ok(hashes)
}

fn range_of(arrays: &[ArrayRef]) -> Option<Range> {
    let data_type = arrays.first()?.data_type();
    if !data_type.is_primitive() {
        return None;
    }
    let points = arrays.iter().flat_map(|array| {
        let scattered =
            |n: usize| ((n as f64 * GOLDEN_RATIO).fract() * array.len() as f64) as usize;
        // The ends are where sorted data has its extremes.
        let rows = (0..=RANGE_VALUES / arrays.len()).map(scattered);
        let rows = rows.chain([array.len() - 1]);
        rows.filter_map(|row| number(&ScalarValue::try_from_array(array, row).ok()?))
    });
    (points.map(|value| Range::new(value, value, data_type))).reduce(Range::spanning)
}
