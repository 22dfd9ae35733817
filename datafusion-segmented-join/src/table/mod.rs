//! The built table: the build side's rows in segments, and an index from keys to their addresses.
//!
//! A table is immutable and knows nothing of plans, matches or memory pools. With `shift` 2:
//!
//! ```text
//! segment 0: addresses 0..4   (k=7, "a") (k=9, "b") (k=7, "c")
//! segment 1: addresses 4..8   (k=3, "d")
//! index:     3 -> 4    9 -> 1    7 -> group [0, 2]
//! ```
//!
//! The prober reads a table through [`Candidates`], which has a file or folder for each kind of index:
//!
//! | Condition | Candidates of a probe row |
//! |---|---|
//! | Equal keys | [`by_key`]: the rows with its key |
//! | Inequalities, as-of | [`range`]: a stretch of those rows, sorted |
//! | `OR`, lists | [`union`]: those of each branch, merged |
//! | Anything else | [`all_pairs`]: every row |

mod all_pairs;
mod arena;
mod block;
mod by_key;
mod candidates;
mod dense;
mod groups;
mod hashed;
mod hashed_build;
mod index;
mod key_ranges;
mod key_set;
mod keys;
mod packing;
mod range;
mod ranked;
mod rows;
mod union;
mod visited;

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{NullEquality, Result, resources_err};

use all_pairs::AllPairs;
pub use block::Hits;
use by_key::ByKey;
use candidates::PairIndex;
pub use candidates::{Candidates, Matched, Pairs, Probe};
use index::{Coder, IndexInput};
pub use index::{INDEX_BYTES_PER_ROW, Index};
pub use key_set::KeySet;
pub use keys::{Keys, mix};
use range::RangeIndex;
pub use range::{RANGE_BYTES_PER_ROW, order_columns, order_converter};
use rows::BuildRows;
pub use rows::{evaluate, is_true};
use union::UnionIndex;
pub use visited::Visited;

use crate::condition::{BUILD, Search};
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
    pub search: Option<&'a Search>,
    /// Whether a build row is of no more interest once it has matched.
    pub retires: bool,
    pub segment_rows: usize,
    pub max_tasks: usize,
    /// Whether it holds a thin share of the keys of a range, as a bucket does.
    pub is_bucketed: bool,
    pub hash_mask: u64,
}

impl TableOptions<'_> {
    fn tasks(&self, rows: usize) -> usize {
        (rows / ROWS_PER_TASK).clamp(1, self.max_tasks)
    }

    fn nulls_match(&self) -> bool {
        self.null_equality == NullEquality::NullEqualsNull
    }
}

/// The kind of index, as metrics name it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TableKind {
    /// A direct array over an integer key.
    Dense,
    /// A bitmap over an integer key, and an array of the keys that are present.
    Ranked,
    /// Whole keys in the slots: integers, packed composites and short strings.
    Inline,
    /// Hashes in the slots, and keys compared in the segments.
    String,
    /// Rows sorted by one bound of a range.
    Sorted,
    /// Sorted rows, and a tree over a second bound.
    Interval,
    /// An index for each branch of an `OR`.
    Union,
    /// No index: a nested loop.
    AllPairs,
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
    /// On the join's equal keys, if it has any.
    pub index: Option<Index>,
    /// On the join's filter, if that pays.
    narrowing: Option<Box<dyn PairIndex>>,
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

        let shift = max_rows.ilog2();

        let mut index = None;
        if !options.key_columns.is_empty() {
            let batches: Vec<_> = segments.iter().map(|segment| &segment.batch).collect();
            let keys = (
                options.key_columns,
                &vec![options.nulls_match(); options.key_columns.len()][..],
            );
            index = Some(Index::of(&batches, keys, shift, &options, budget).await?);
        }
        check_addresses(segments.len(), shift, rows)?;
        let mut narrowing = None;
        if let Some(search) = options.search.filter(|_| rows > 0)
            && (search.first_match.is_some() || index.as_ref().is_none_or(Index::is_crowded))
        {
            let operands = segments
                .iter()
                .map(|it| search.operands.view(BUILD, &it.batch));
            let rows = BuildRows {
                segments: &segments,
                operands: operands.collect::<Result<_>>()?,
                count: rows,
                shift,
                options: &options,
            };
            narrowing = match narrow(search, index.as_ref(), &rows, budget).await {
                Err(error) if search.first_match.is_some() => return Err(error),
                // An operand may fail on a row that the filter as a whole never gets to.
                built => built.ok(),
            };
        }
        Ok(Self {
            index,
            narrowing,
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

    /// The candidates by the join's keys alone. The whole filter must test them.
    pub fn by_keys<'a>(&'a self, matched: Option<Matched<'a>>) -> Box<dyn Candidates + 'a> {
        match &self.index {
            Some(index) => Box::new(ByKey::new(index, matched)),
            None => Box::new(AllPairs::new(self, matched)),
        }
    }

    /// The candidates by the join's keys and filter, if the table has such an index.
    pub fn by_filter<'a>(
        &'a self,
        matched: Option<Matched<'a>>,
    ) -> Option<Box<dyn Candidates + 'a>> {
        Some(
            self.narrowing
                .as_ref()?
                .candidates(self.index.as_ref(), matched),
        )
    }

    pub fn kinds(&self) -> impl Iterator<Item = TableKind> {
        let keys = self.index.as_ref().and_then(Index::kind);
        let is_loop = self.index.is_none() && !self.is_empty();
        let narrowing = self.narrowing.as_ref().map(|it| it.kind());
        keys.into_iter()
            .chain(narrowing.or(is_loop.then_some(TableKind::AllPairs)))
    }

    pub fn index_bytes(&self) -> usize {
        self.index.as_ref().map_or(0, Index::bytes)
            + self.narrowing.as_ref().map_or(0, |it| it.bytes())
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
        for (segment, keys) in self.index.iter().flat_map(Index::keys).enumerate() {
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

fn check_addresses(segments: usize, shift: u32, rows: usize) -> Result<()> {
    match (segments as u64) << shift < i32::MAX as u64 {
        true => Ok(()),
        false => resources_err!("a join table of {rows} rows has run out of row addresses"),
    }
}

async fn narrow(
    search: &Search,
    keys: Option<&Index>,
    rows: &BuildRows<'_>,
    budget: &Arc<Budget>,
) -> Result<Box<dyn PairIndex>> {
    Ok(match search.as_range() {
        Some(bounds) => {
            Box::new(RangeIndex::build(bounds, search.first_match.as_ref(), keys, rows).await?)
        }
        None => Box::new(UnionIndex::build(&search.branches, rows, budget).await?),
    })
}
