//! A bitmap over integer keys that fill little of their range, as a filtered table's do.
//!
//! A key that is present has as its slot the number of set bits before its own. A miss reads only
//! the bitmap, and keys that come in order read both arrays in order.

use std::ops::Range;
use std::sync::Arc;

use bytes::BytesMut;
use datafusion::common::Result;

use super::block::{BLOCK, Hits, blocks};
use super::dense::{fill_slots, read_each};
use super::groups::{EMPTY, Groups};
use super::key_ranges::{KeyRanges, Placed};
use super::keys::Keys;
use crate::hardware::with_newer_instructions;
use crate::tasks::in_parallel;

const WORD_KEYS: usize = 32;
/// The keys of the range that one byte of the bitmap covers.
pub const SPAN_PER_BYTE: usize = WORD_KEYS / size_of::<Word>();

#[derive(Clone, Copy, Default)]
struct Word {
    present: u32,
    /// The set bits in all earlier words.
    rank: u32,
}

impl Word {
    #[inline(always)]
    fn slot(self, offset: u32) -> u32 {
        self.rank + (self.present & ((1 << (offset % WORD_KEYS as u32)) - 1)).count_ones()
    }
}

pub struct RankedIndex {
    min: i64,
    /// The offset of a bit that is not set, for all keys outside the range.
    outside: u64,
    words: Vec<Word>,
    slots: BytesMut,
}

impl RankedIndex {
    pub async fn build(ranges: Arc<KeyRanges>) -> Result<(Self, Groups)> {
        let jobs = ranges.parts().into_iter();
        let jobs: Vec<_> = jobs.map(|part| mark(ranges.clone(), part)).collect();
        let (parts, sizes): (Vec<_>, Vec<_>) = in_parallel(jobs).await?.into_iter().unzip();
        let renumber = |part: usize| {
            let words: Arc<Vec<Word>> = Arc::clone(&parts[part]);
            move |rows: &mut [Placed]| {
                with_newer_instructions(|| {
                    for (offset, _) in rows {
                        *offset = words[*offset as usize / WORD_KEYS].slot(*offset);
                    }
                })
            }
        };
        let (slots, groups) = fill_slots(&ranges, &sizes, renumber).await?;

        let mut words = Vec::with_capacity((ranges.span + 1).div_ceil(WORD_KEYS));
        let mut before = 0;
        for (part, size) in parts.into_iter().zip(sizes) {
            words.extend(part.iter().map(|word| Word {
                rank: word.rank + before,
                ..*word
            }));
            before += size as u32;
        }
        let index = Self {
            min: ranges.min,
            outside: ranges.span as u64,
            words,
            slots,
        };
        Ok((index, groups))
    }

    pub fn slots(&self) -> &[u32] {
        bytemuck::cast_slice(&self.slots)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.words.as_slice()) + self.slots.len()
    }

    pub fn find(&self, keys: &Keys, hits: &mut Hits) {
        with_newer_instructions(
            #[inline(always)]
            || self.find_blocks(keys, hits),
        )
    }

    #[inline(always)]
    fn find_blocks(&self, keys: &Keys, hits: &mut Hits) {
        let (mut scratch, mut words) = ([0; BLOCK], [Word::default(); BLOCK]);
        let (mut offsets, mut found, mut stored) = ([0u32; BLOCK], [0u32; BLOCK], [EMPTY; BLOCK]);
        let mut slots = [0u32; BLOCK];
        for rows in blocks(keys.rows) {
            let values = keys.columns[0].integers(rows.clone(), &mut scratch);
            let offsets = &mut offsets[..values.len()];
            for (offset, key) in offsets.iter_mut().zip(values) {
                *offset = (key.wrapping_sub(self.min) as u64).min(self.outside) as u32;
            }
            let word_of = |offset: u32| offset as usize / WORD_KEYS;
            read_each(&self.words, offsets, word_of, &mut words);
            let mut count = 0;
            for (position, (offset, word)) in offsets.iter().zip(&words).enumerate() {
                found[count % BLOCK] = position as u32;
                count += (word.present >> (offset % WORD_KEYS as u32) & 1) as usize;
            }
            for (slot, &position) in slots.iter_mut().zip(&found[..count]) {
                *slot = words[position as usize].slot(offsets[position as usize]);
            }
            read_each(self.slots(), &slots[..count], |s| s as usize, &mut stored);
            hits.extend(|at| rows.start as u32 + found[at % BLOCK], &stored[..count]);
        }
    }
}

/// The bitmap of one part, ranked from its own start, and its number of keys.
async fn mark(ranges: Arc<KeyRanges>, part: Range<usize>) -> Result<(Arc<Vec<Word>>, usize)> {
    let mut words = vec![Word::default(); part.len().div_ceil(WORD_KEYS)];
    let set = |rows: &mut [Placed]| {
        for &(offset, _) in rows.iter() {
            words[offset as usize / WORD_KEYS].present |= 1 << (offset % WORD_KEYS as u32);
        }
    };
    ranges.for_each_block(&part, set).await;
    let keys = words.iter_mut().fold(0, |rank, word| {
        word.rank = rank;
        rank + word.present.count_ones()
    });
    Ok((Arc::new(words), keys as usize))
}
