//! Chooses and queries the structure that maps keys to build rows.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;

use super::block::{BLOCK, Hits, blocks};
use super::dense::DenseIndex;
use super::groups::{EMPTY, Groups};
use super::hashed::{HashIndex, Scratch};
use super::hashed_build::build;
use super::key_ranges::KeyRanges;
use super::keys::Keys;
use super::packing::Packing;
use super::ranked::{RankedIndex, SPAN_PER_BYTE};
use super::{TableKind, TableOptions, check_addresses};
use crate::gather::Addresses;
use crate::hardware::prefetch;
use crate::memory::Budget;

/// What an index of one-word keys takes for each row at the peak of its build.
pub const INDEX_BYTES_PER_ROW: usize = 44;
/// What each further key word adds: two slots and one sorted row.
const BYTES_PER_EXTRA_WORD: usize = 24;
/// At this many slots a row, a direct array is about as large as a hash table.
const DENSE_SPAN_PER_ROW: usize = 8;
const FREE_DENSE_SPAN: usize = 1024;
/// A bitmap of this many keys a row, and its copy, fit in [`INDEX_BYTES_PER_ROW`].
const RANKED_SPAN_PER_ROW: usize = 64;
/// Where memory is plentiful, a few rows may take more: a lookup then costs less than a hash.
const ROOMY_DENSE_SPAN: usize = 128 << 10;
const ROOMY_RANKED_SPAN_PER_ROW: usize = 1024;
const MAX_ROOMY_RANKED_SPAN: usize = 32 << 20;
/// Testing this many rows of a key costs no more than searching among them.
const MAX_MEAN_GROUP: usize = 8;
/// The probe side may ask for one long group again and again, however rare it is.
const MAX_GROUP: usize = 256;
const KEY_HASH_SEED: u64 = 0x1319_8A2E_0370_7344;

/// The build keys, segment by segment.
pub struct IndexInput {
    pub keys: Vec<Keys>,
    pub rows: usize,
    pub shift: u32,
    /// For each column, whether it has a NULL that a probe NULL must find.
    pub null_matches: Vec<bool>,
    pub tasks: usize,
    /// Whether the table is one bucket's. Too few probes follow to repay clearing a sparse array.
    pub is_bucketed: bool,
    pub hash_mask: u64,
}

impl IndexInput {
    fn locate(&self, address: u32) -> (&Keys, usize) {
        let (segment, row) = Addresses::locate(address, self.shift);
        (&self.keys[segment], row)
    }

    pub fn same_key(&self, left: u32, right: u32) -> bool {
        let ((left, left_row), (right, right_row)) = (self.locate(left), self.locate(right));
        left.same(left_row, right, right_row)
    }
}

/// Turns keys into the words that slots hold.
pub enum Coder {
    Integer,
    Packed(Packing),
    Hashed,
}

impl Coder {
    /// The codes of `rows`, in `scratch` unless the column stores them already.
    pub fn encode<'a, const N: usize>(
        &self,
        keys: &'a Keys,
        rows: Range<usize>,
        hash_mask: u64,
        scratch: &'a mut [[u64; N]],
    ) -> &'a [[u64; N]] {
        let codes = &mut scratch[..rows.len()];
        match self {
            Self::Integer => {
                let scratch = bytemuck::cast_slice_mut(codes.as_flattened_mut());
                return bytemuck::cast_slice(keys.columns[0].integers(rows, scratch))
                    .as_chunks()
                    .0;
            }
            Self::Packed(packing) => packing.pack(keys, rows, codes),
            Self::Hashed => {
                keys.hash(rows, KEY_HASH_SEED, codes.as_flattened_mut());
                codes
                    .as_flattened_mut()
                    .iter_mut()
                    .for_each(|hash| *hash &= hash_mask);
            }
        }
        codes
    }
}

enum Slots {
    None,
    Dense(DenseIndex),
    Ranked(RankedIndex),
    One(HashIndex<1>),
    Two(HashIndex<2>),
    Three(HashIndex<3>),
    Four(HashIndex<4>),
}

/// An index that needs no hashing, if the single integer key spans little enough.
async fn build_array(
    input: &Arc<IndexInput>,
    budget: &Arc<Budget>,
) -> Result<Option<(Slots, Groups)>> {
    let mut dense_span = input.rows * DENSE_SPAN_PER_ROW + FREE_DENSE_SPAN;
    let mut ranked_span = input.rows * RANKED_SPAN_PER_ROW;
    if !input.is_bucketed && budget.is_plentiful(2 * MAX_ROOMY_RANKED_SPAN / SPAN_PER_BYTE) {
        let roomy = input.rows * ROOMY_RANKED_SPAN_PER_ROW;
        dense_span = dense_span.max(roomy.min(ROOMY_DENSE_SPAN));
        ranked_span = ranked_span.max(roomy.min(MAX_ROOMY_RANKED_SPAN));
    }
    Ok(
        match KeyRanges::within(input, dense_span.max(ranked_span)) {
            None => None,
            Some(ranges) if ranges.span <= dense_span => {
                let (index, groups) = DenseIndex::build(ranges).await?;
                Some((Slots::Dense(index), groups))
            }
            Some(ranges) => {
                let (index, groups) = RankedIndex::build(ranges).await?;
                Some((Slots::Ranked(index), groups))
            }
        },
    )
}

pub struct Index {
    input: Arc<IndexInput>,
    coder: Arc<Coder>,
    slots: Slots,
    pub groups: Groups,
}

impl Index {
    /// Indexes `segments` by some of their columns, in each of which NULL may match NULL.
    pub async fn of(
        segments: &[&RecordBatch],
        (columns, nulls_match): (&[usize], &[bool]),
        shift: u32,
        options: &TableOptions<'_>,
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        let keys: Vec<_> = segments.iter().map(|it| Keys::new(it, columns)).collect();
        let rows = keys.iter().map(|keys| keys.rows).sum();
        check_addresses(keys.len(), shift, rows)?;
        let has_null = |column: usize| keys.iter().any(|keys| keys.columns[column].nulls.is_some());
        let null_matches = (0..columns.len()).map(|it| nulls_match[it] && has_null(it));
        let input = IndexInput {
            null_matches: null_matches.collect(),
            keys,
            rows,
            shift,
            tasks: options.tasks(rows),
            is_bucketed: options.is_bucketed,
            hash_mask: options.hash_mask,
        };
        Self::build(input, budget).await
    }

    /// The caller holds [`INDEX_BYTES_PER_ROW`]. Wider keys go inline only if `budget` has room.
    async fn build(input: IndexInput, budget: &Arc<Budget>) -> Result<Self> {
        let input = Arc::new(input);
        let Some(first) = input.keys.first() else {
            let coder = Arc::new(Coder::Hashed);
            return Ok(Self {
                input,
                coder,
                slots: Slots::None,
                groups: Groups::default(),
            });
        };
        let is_integer = input.null_matches == [false] && first.columns[0].is_integer();
        if is_integer && let Some((slots, groups)) = build_array(&input, budget).await? {
            return Ok(Self {
                input,
                coder: Arc::new(Coder::Integer),
                slots,
                groups,
            });
        }
        let packing = Packing::choose(&input.keys, &input.null_matches).and_then(|packing| {
            let held = budget.try_hold((packing.words() - 1) * BYTES_PER_EXTRA_WORD * input.rows);
            (held.is_ok() || packing.words() == 1).then_some((packing, held))
        });
        let (coder, words, _held) = match packing {
            _ if is_integer => (Coder::Integer, 1, None),
            Some((packing, held)) => {
                let words = packing.words();
                (Coder::Packed(packing), words, held.ok())
            }
            None => (Coder::Hashed, 1, None),
        };
        let coder = Arc::new(coder);
        let (slots, groups) = match words {
            1 => build(&input, &coder)
                .await
                .map(|(index, groups)| (Slots::One(index), groups))?,
            2 => build(&input, &coder)
                .await
                .map(|(index, groups)| (Slots::Two(index), groups))?,
            3 => build(&input, &coder)
                .await
                .map(|(index, groups)| (Slots::Three(index), groups))?,
            _ => build(&input, &coder)
                .await
                .map(|(index, groups)| (Slots::Four(index), groups))?,
        };
        Ok(Self {
            input,
            coder,
            slots,
            groups,
        })
    }

    pub fn kind(&self) -> Option<TableKind> {
        match (&self.slots, &*self.coder) {
            (Slots::None, _) => None,
            (Slots::Dense(_), _) => Some(TableKind::Dense),
            (Slots::Ranked(_), _) => Some(TableKind::Ranked),
            (_, Coder::Hashed) => Some(TableKind::String),
            _ => Some(TableKind::Inline),
        }
    }

    pub fn bytes(&self) -> usize {
        self.groups.bytes()
            + match &self.slots {
                Slots::None => 0,
                Slots::Dense(index) => size_of_val(index.slots()),
                Slots::Ranked(index) => index.bytes(),
                Slots::One(index) => index.bytes(),
                Slots::Two(index) => index.bytes(),
                Slots::Three(index) => index.bytes(),
                Slots::Four(index) => index.bytes(),
            }
    }

    /// The keys of each segment.
    pub fn keys(&self) -> &[Keys] {
        &self.input.keys
    }

    /// Whether a key has so many rows that searching among them beats testing each.
    pub fn is_crowded(&self) -> bool {
        let (mut extra_pairs, mut longest) = (0, 0);
        for len in self.groups.lengths() {
            (extra_pairs, longest) = (extra_pairs + len * (len - 1), len.max(longest));
        }
        longest > MAX_GROUP || extra_pairs >= MAX_MEAN_GROUP * self.input.rows.max(1)
    }

    /// The entry of each distinct key.
    pub fn entries(&self) -> Vec<u32> {
        let entries = |slots: &[u32]| {
            let stored = slots.iter().filter(|&&stored| stored != EMPTY);
            stored.map(|stored| stored - 1).collect()
        };
        match &self.slots {
            Slots::None => Vec::new(),
            Slots::Dense(index) => entries(index.slots()),
            Slots::Ranked(index) => entries(index.slots()),
            Slots::One(index) => index.entries(),
            Slots::Two(index) => index.entries(),
            Slots::Three(index) => index.entries(),
            Slots::Four(index) => index.entries(),
        }
    }

    /// The address of one row for each distinct key, in build order.
    pub fn distinct_rows(&self) -> Vec<u32> {
        let mut rows = self.entries();
        rows.iter_mut()
            .for_each(|entry| *entry = self.groups.rows(entry)[0]);
        rows.sort_unstable();
        rows
    }

    /// Replaces `hits` with the rows of `keys` that the build side has.
    pub fn find(&self, keys: &Keys, expect_misses: bool, hits: &mut Hits) {
        hits.clear();
        match &self.slots {
            Slots::None => return,
            Slots::Dense(index) => index.find(keys, hits),
            Slots::Ranked(index) => index.find(keys, hits),
            Slots::One(index) => self.find_hashed(index, keys, expect_misses, hits),
            Slots::Two(index) => self.find_hashed(index, keys, expect_misses, hits),
            Slots::Three(index) => self.find_hashed(index, keys, expect_misses, hits),
            Slots::Four(index) => self.find_hashed(index, keys, expect_misses, hits),
        }
        if let Some(matchable) = keys.without_nulls(|column| !self.input.null_matches[column]) {
            hits.retain_valid(&matchable);
        }
    }

    #[inline(never)]
    fn find_hashed<const N: usize>(
        &self,
        index: &HashIndex<N>,
        keys: &Keys,
        use_tags: bool,
        hits: &mut Hits,
    ) {
        let (mut codes, mut scratch) = ([[0; N]; BLOCK], Scratch::default());
        for rows in blocks(keys.rows) {
            let first_hit = hits.rows.len();
            let codes = self
                .coder
                .encode(keys, rows.clone(), self.input.hash_mask, &mut codes);
            index.find(codes, rows.start as u32, use_tags, &mut scratch, hits);
            if matches!(*self.coder, Coder::Hashed) {
                self.confirm(keys, first_hit, hits, |row| {
                    index.entries_of(codes[row - rows.start])
                });
            }
        }
    }

    /// Compares the real keys of the hits from `first_hit` on, whose hashes are equal.
    fn confirm<Entries: Iterator<Item = u32>>(
        &self,
        keys: &Keys,
        first_hit: usize,
        hits: &mut Hits,
        same_hash: impl Fn(usize) -> Entries,
    ) {
        const NO_ENTRY: u32 = u32::MAX;
        let first_row = |entry: u32| self.input.locate(self.groups.rows(&entry)[0]);
        let entries = &mut hits.entries[first_hit..];
        // Each pass starts the loads that the next one depends on.
        entries
            .iter()
            .for_each(|&entry| self.groups.prefetch(entry));
        for (build, row) in entries.iter().map(|&entry| first_row(entry)) {
            build.columns.iter().for_each(|column| column.prefetch(row));
        }
        for (build, row) in entries.iter().map(|&entry| first_row(entry)) {
            build
                .columns
                .iter()
                .filter_map(|column| column.value(row))
                .for_each(|value| {
                    prefetch(value, 0);
                    prefetch(value, value.len().saturating_sub(1));
                });
        }
        let mut lost = false;
        for (entry, &row) in entries.iter_mut().zip(&hits.rows[first_hit..]) {
            let matches = |entry: &u32| {
                let (build, build_row) = first_row(*entry);
                build.same(build_row, keys, row as usize)
            };
            if !matches(entry) {
                *entry = same_hash(row as usize).find(matches).unwrap_or(NO_ENTRY);
                lost = true;
            }
        }
        if lost {
            hits.retain_from(first_hit, |_, entry| entry != NO_ENTRY);
        }
    }
}
