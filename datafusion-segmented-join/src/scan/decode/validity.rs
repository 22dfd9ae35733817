//! Which rows of a page are not NULL. Only those have values in it.

use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use datafusion::common::Result;

use super::Rows;
use super::hybrid::{Cursor, Run, SHORT_RUN, word_at};
use crate::hardware::with_newer_instructions;

/// Values past the end that [`Validity::spread`] may copy.
pub const SPARE: usize = 128;
const FEW_NULLS: u32 = 8;

pub struct Validity {
    words: ScalarBuffer<u64>,
    /// The values before each word.
    ranks: Vec<u32>,
    pub values: usize,
}

impl Validity {
    /// From definition levels of one bit. `None` if no row is NULL.
    pub fn new(levels: &[u8], rows: usize) -> Result<Option<Self>> {
        let (mut words, mut cursor) = (vec![0u64; rows / 64 + 2], Cursor::default());
        // The bits of the byte that is being filled.
        let (bytes, mut pending) = (bytemuck::cast_slice_mut::<_, u8>(&mut words), 0);
        let mut append = |row: usize, count: usize, bits: u64| {
            pending |= (bits & ((1 << count) - 1)) << (row % 8);
            bytes[row / 8..][..8].copy_from_slice(&pending.to_le_bytes());
            pending >>= (row % 8 + count) / 8 * 8;
        };
        while cursor.values < rows {
            let mut row = cursor.values;
            if let Some(bits) = cursor.next_short_of_bits(levels, rows) {
                append(row, cursor.values - row, bits);
                continue;
            }
            let (first, run) = (row, cursor.next(levels, 1, rows)?);
            if cursor.values - first == rows && matches!(run, Run::Repeated(1)) {
                return Ok(None);
            }
            while row < cursor.values {
                let bits = match run {
                    Run::Repeated(level) => u64::from(level != 0).wrapping_neg(),
                    Run::Packed(start) => word_at(levels, start + (row - first) / 8),
                };
                append(row, (cursor.values - row).min(SHORT_RUN), bits);
                row += SHORT_RUN;
            }
        }
        words
            .iter_mut()
            .for_each(|word| *word = u64::from_le(*word));
        let mut values = 0;
        let rank = |word: &u64| {
            values += word.count_ones();
            values - word.count_ones()
        };
        let ranks = words.iter().map(rank).collect();
        Ok((values as usize != rows).then(|| Self {
            words: words.into(),
            ranks,
            values: values as usize,
        }))
    }

    /// `rows` count from `start`.
    pub fn nulls(&self, rows: &Rows, start: usize) -> NullBuffer {
        NullBuffer::new(match rows {
            Rows::All(range) => {
                BooleanBuffer::new(self.words.inner().clone(), range.start - start, range.len())
            }
            Rows::Some(rows) => BooleanBuffer::collect_bool(rows.len(), |position| {
                let row = rows[position] as usize - start;
                self.words[row / 64] >> (row % 64) & 1 == 1
            }),
        })
    }

    /// Replaces each of `rows` with the position of its value. A NULL gets a neighbour's, so there must
    /// be a value.
    pub fn to_positions(&self, rows: &mut [u32]) {
        let (words, last) = (&*self.words, self.values as u32 - 1);
        with_newer_instructions(
            #[inline(always)]
            || {
                for row in rows {
                    let word = *row as usize / 64;
                    let before = words[word] & ((1 << (*row % 64)) - 1);
                    *row = (self.ranks[word] + before.count_ones()).min(last);
                }
            },
        );
    }

    /// A value for each of `rows`, with a neighbour's for a NULL. `values` has [`SPARE`] more.
    pub fn spread(&self, values: &[u32], rows: usize) -> Vec<u32> {
        let mut spread = vec![0; rows + SPARE];
        let words = self.words.iter().zip(&self.ranks).take(rows.div_ceil(64));
        with_newer_instructions(
            #[inline(always)]
            || {
                for (number, (&word, &rank)) in words.enumerate() {
                    spread_word(
                        word,
                        &values[rank as usize..][..SPARE],
                        &mut spread[64 * number..][..SPARE],
                    );
                }
            },
        );
        spread
    }
}

/// Fills the first 64 of `spread`, and may overwrite the others.
#[inline(always)]
fn spread_word(word: u64, values: &[u32], spread: &mut [u32]) {
    if word.count_zeros() > FEW_NULLS {
        let mut next = 0;
        for (bit, value) in spread[..64].iter_mut().enumerate() {
            *value = values[next % 64];
            next += (word >> bit & 1) as usize;
        }
        return;
    }
    // After each NULL the values lie one further on. A copy of fixed length takes no branch.
    spread[..64].copy_from_slice(&values[..64]);
    let (mut nulls, mut passed) = (!word, 0);
    while nulls != 0 {
        let null = nulls.trailing_zeros() as usize;
        spread[null + 1..][..64].copy_from_slice(&values[null - passed..][..64]);
        (nulls, passed) = (nulls & (nulls - 1), passed + 1);
    }
}
