//! The values of one key column, in a form small enough to test a scan's rows against.

use datafusion::arrow::buffer::BooleanBuffer;

use super::block::{BLOCK, blocks};
use super::dense::read_each;
use super::hashed::tag;
use super::keys::{Keys, mix};
use crate::gather::is_valid;
use crate::hardware::with_newer_instructions;

/// A larger set would miss the cache as often as the table itself.
const MAX_BYTES: usize = 8 << 20;
/// Clearing a bitmap of this many bits a row costs about as much as hashing the row.
const MAX_BITS_PER_ROW: u64 = 4096;
const FREE_BITS: u64 = 1 << 22;
/// With three bits a key, about 1% of absent keys pass.
const BLOOM_BITS_PER_ROW: usize = 16;
const SEED: u64 = 0xA409_3822_299F_31D0;

/// Holds every value that it was made from, and few others. Integers are compared by value,
/// whatever their width, and strings whatever their encoding.
pub struct KeySet {
    shape: Shape,
    words: Vec<u64>,
    has_null: bool,
}

#[derive(Clone, Copy)]
enum Shape {
    /// A bit for each of `span` integers, then a clear one for all others.
    Bitmap { min: i64, span: u64 },
    /// A Bloom filter that keeps the bits of one value in one word.
    Bloom,
}

impl KeySet {
    /// The set of the single column of `segments`, unless it is too large or `afford(bytes)` refuses.
    pub fn new(
        segments: &[Keys],
        null_matches: bool,
        afford: impl FnOnce(usize) -> bool,
    ) -> Option<Self> {
        let rows: usize = segments.iter().map(|keys| keys.rows).sum();
        let shape = bitmap_shape(segments, rows as u64).unwrap_or(Shape::Bloom);
        let words = match shape {
            Shape::Bitmap { span, .. } => span as usize / 64 + 1,
            Shape::Bloom => rows * BLOOM_BITS_PER_ROW / 64 + 1,
        };
        if 8 * words > MAX_BYTES || !afford(8 * words) {
            return None;
        }
        let has_nulls = |keys: &Keys| keys.columns[0].nulls.is_some();
        let mut set = Self {
            shape,
            words: vec![0; words],
            has_null: null_matches && segments.iter().any(has_nulls),
        };
        segments.iter().for_each(|keys| set.insert(keys));
        Some(set)
    }

    fn insert(&mut self, keys: &Keys) {
        let (mut words, mut masks) = ([0; BLOCK], [0; BLOCK]);
        for rows in blocks(keys.rows) {
            self.locate(keys, rows.clone(), &mut words, &mut masks);
            for ((&word, mask), row) in words.iter().zip(&masks).zip(rows) {
                if is_valid(&keys.columns[0].nulls, row) {
                    self.words[word as usize] |= mask;
                }
            }
        }
    }

    /// Which rows of the single column of `keys` may be in the set.
    pub fn contains(&self, keys: &Keys) -> BooleanBuffer {
        let present = with_newer_instructions(
            #[inline(always)]
            || self.contains_values(keys),
        );
        match &keys.columns[0].nulls {
            None => present,
            Some(valid) if self.has_null => &present | &!valid.inner(),
            Some(valid) => &present & valid.inner(),
        }
    }

    #[inline(always)]
    fn contains_values(&self, keys: &Keys) -> BooleanBuffer {
        let (mut words, mut masks, mut found) = ([0; BLOCK], [0; BLOCK], [0; BLOCK]);
        let mut present = Vec::with_capacity(keys.rows.div_ceil(64));
        for rows in blocks(keys.rows) {
            let count = rows.len();
            self.locate(keys, rows, &mut words, &mut masks);
            read_each(&self.words, &words[..count], |at| at as usize, &mut found);
            let (found, masks) = (found.as_chunks::<64>().0, masks.as_chunks::<64>().0);
            for (found, masks) in found.iter().zip(masks).take(count.div_ceil(64)) {
                let bit = |at: usize| u64::from(found[at] & masks[at] == masks[at]) << at;
                present.push((0..64).fold(0u64, |all, at| all | bit(at)).to_le());
            }
        }
        BooleanBuffer::new(present.into(), 0, keys.rows)
    }

    /// The word and the bits in it that stand for each of `rows`.
    #[inline(always)]
    fn locate(
        &self,
        keys: &Keys,
        rows: std::ops::Range<usize>,
        words: &mut [u32; BLOCK],
        masks: &mut [u64; BLOCK],
    ) {
        let (column, count, mut scratch) = (&keys.columns[0], rows.len(), [0; BLOCK]);
        if let Shape::Bitmap { min, span } = self.shape {
            let values = column.integers(rows, &mut scratch);
            for ((word, mask), value) in words.iter_mut().zip(masks).zip(values) {
                let bit = (value.wrapping_sub(min) as u64).min(span);
                (*word, *mask) = ((bit / 64) as u32, 1 << (bit % 64));
            }
            return;
        }
        if column.is_integer() {
            for (hash, &value) in masks.iter_mut().zip(column.integers(rows, &mut scratch)) {
                *hash = mix(mix(SEED, value as u64), 0);
            }
        } else {
            keys.hash(rows, SEED, &mut masks[..count]);
        }
        for (word, hash) in words.iter_mut().zip(&mut masks[..count]) {
            *word = (((*hash & 0xFFFF_FFFF) * self.words.len() as u64) >> 32) as u32;
            *hash = tag(*hash);
        }
    }

    /// The share of the integers from `low` to `high` that are in the set, if it can tell.
    pub fn share_of(&self, low: i64, high: i64) -> Option<f64> {
        let Shape::Bitmap { min, span } = self.shape else {
            return None;
        };
        let bit = |value: i64| (i128::from(value) - i128::from(min)).clamp(0, span.into()) as usize;
        let words = self.words.get(bit(low) / 64..=bit(high) / 64)?;
        let present: u32 = words.iter().map(|word| word.count_ones()).sum();
        Some((f64::from(present) / (high.abs_diff(low) as f64 + 1.0)).min(1.0))
    }
}

fn bitmap_shape(segments: &[Keys], rows: u64) -> Option<Shape> {
    if !segments.first()?.columns[0].is_integer() {
        return None;
    }
    let ranges = segments.iter().filter_map(Keys::integer_range);
    let (min, max) = ranges.reduce(|all, next| (all.0.min(next.0), all.1.max(next.1)))?;
    let span = max.abs_diff(min).checked_add(1)?;
    let limit = (rows * MAX_BITS_PER_ROW + FREE_BITS).min(8 * MAX_BYTES as u64 - 64);
    (span <= limit).then_some(Shape::Bitmap { min, span })
}
