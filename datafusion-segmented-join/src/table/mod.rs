//! The built table: the build side's rows in segments, and an index from keys to their addresses.
//!
//! A table is immutable and knows nothing of plans, matches or memory pools. With `shift` 2:
//!
//! ```text
//! segment 0: addresses 0..4   (k=7, "a") (k=9, "b") (k=7, "c")
//! segment 1: addresses 4..8   (k=3, "d")
//! index:     3 -> 4    9 -> 1    7 -> group [0, 2]
//! ```

mod arena;
mod block;
mod dense;
mod groups;
mod hashed;
mod hashed_build;
mod index;
mod key_ranges;
mod key_set;
mod keys;
mod packing;
mod ranked;

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{NullEquality, Result};

pub use block::Hits;
use index::{Coder, IndexInput};
pub use index::{INDEX_BYTES_PER_ROW, Index, TableKind};
pub use key_set::KeySet;
pub use keys::{Keys, mix};

use crate::gather::{Addresses, BatchGatherer, Buffers};
use crate::memory::{Budget, max_row_bytes, row_bytes, slices};

/// The most rows in one table. Addresses then stay below 2^31, since a table has fewer than four
/// addresses for each row. A larger build side is partitioned as if it had run out of memory.
pub const MAX_TABLE_ROWS: usize = 1 << 29;
const MAX_SEGMENT_BYTES: usize = 64 << 20;
/// Tables smaller than this build faster than tasks start.
const ROWS_PER_TASK: usize = 32 << 10;

/// What a table's contents depend on, apart from its rows.
pub struct TableOptions<'a> {
    pub schema: &'a SchemaRef,
    pub key_columns: &'a [usize],
    pub null_equality: NullEquality,
    pub segment_rows: usize,
    pub max_tasks: usize,
    /// Whether it holds a thin share of the keys of a range, as a bucket does.
    pub is_bucketed: bool,
    pub hash_mask: u64,
}

/// A batch, and a bound on the size of its rows.
pub struct Segment {
    pub batch: RecordBatch,
    pub max_row_bytes: usize,
}

impl Segment {
    pub fn new(batch: RecordBatch) -> Self {
        Self {
            max_row_bytes: max_row_bytes(&batch),
            batch,
        }
    }

    /// The size of `row`, or a bound on it where that is no more than `negligible`.
    pub fn row_bytes(&self, row: usize, negligible: usize) -> usize {
        match self.max_row_bytes <= negligible {
            true => self.max_row_bytes,
            false => row_bytes(&self.batch, row),
        }
    }
}

pub struct Table {
    pub segments: Vec<Segment>,
    pub columns: BatchGatherer,
    pub index: Index,
    pub max_row_bytes: usize,
    shift: u32,
}

impl Table {
    pub async fn build(
        batches: Vec<RecordBatch>,
        options: TableOptions<'_>,
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        // Every segment takes a whole range of addresses. Sizing that range by the mean batch, and
        // slicing larger ones, keeps many small batches from using the addresses up.
        let mean_rows = rows.div_ceil(batches.len().max(1));
        let max_rows = mean_rows.next_power_of_two().min(options.segment_rows);
        let segments = batches
            .iter()
            .flat_map(|batch| slices(batch, max_rows, MAX_SEGMENT_BYTES));
        let segments: Vec<_> = segments.map(Segment::new).collect();

        let keys: Vec<_> = segments
            .iter()
            .map(|s| Keys::new(&s.batch, options.key_columns))
            .collect();
        let null_matches = (0..options.key_columns.len()).map(|column| {
            options.null_equality == NullEquality::NullEqualsNull
                && keys.iter().any(|keys| keys.columns[column].nulls.is_some())
        });
        let shift = max_rows.ilog2();
        let input = IndexInput {
            null_matches: null_matches.collect(),
            keys,
            rows,
            shift,
            tasks: (rows / ROWS_PER_TASK).clamp(1, options.max_tasks),
            is_bucketed: options.is_bucketed,
            hash_mask: options.hash_mask,
        };
        if (segments.len() as u64) << shift >= i32::MAX as u64 {
            return datafusion::common::resources_err!(
                "a join table of {rows} rows has run out of row addresses"
            );
        }
        let index = Index::build(input, budget).await?;
        Ok(Self {
            index,
            columns: BatchGatherer::new(
                options.schema,
                segments.iter().map(|s| &s.batch),
                Buffers::MayShare,
            ),
            max_row_bytes: segments.iter().map(|s| s.max_row_bytes).max().unwrap_or(0),
            segments,
            shift,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    /// One more than the largest address.
    pub fn address_space(&self) -> usize {
        self.segments.len() << self.shift
    }

    /// The addresses of a segment's rows.
    pub fn addresses(&self, segment: usize) -> Range<u32> {
        let first = (segment as u32) << self.shift;
        first..first + self.segments[segment].batch.num_rows() as u32
    }

    pub fn picks<'a>(&self, addresses: &'a [u32]) -> Addresses<'a> {
        Addresses::new(addresses, self.shift)
    }

    pub fn locate(&self, address: u32) -> (&Segment, usize) {
        let (segment, row) = Addresses::locate(address, self.shift);
        (&self.segments[segment], row)
    }

    /// The addresses of the rows that have a NULL in their key.
    pub fn null_keyed_rows(&self) -> Vec<u32> {
        let mut rows = Vec::new();
        for (segment, keys) in self.index.keys().iter().enumerate() {
            if let Some(valid) = keys.without_nulls(|_| true) {
                let addresses = self.addresses(segment).zip(valid.iter());
                rows.extend(
                    addresses
                        .filter(|(_, valid)| !valid)
                        .map(|(address, _)| address),
                );
            }
        }
        rows
    }
}
