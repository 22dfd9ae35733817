//! Lookups work through a batch in blocks, one short branch-free pass after another.

use std::ops::Range;

use datafusion::arrow::buffer::NullBuffer;

use super::groups::EMPTY;
use crate::hardware::with_newer_instructions;

/// Rows in a block: its working arrays fit the first-level cache.
pub const BLOCK: usize = 1024;

pub fn blocks(rows: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows)
        .step_by(BLOCK)
        .map(move |start| start..rows.min(start + BLOCK))
}

/// The probe rows of a batch that found their key, in order, and the entries that they found.
#[derive(Default)]
pub struct Hits {
    pub rows: Vec<u32>,
    pub entries: Vec<u32>,
}

impl Hits {
    pub fn clear(&mut self) {
        self.rows.clear();
        self.entries.clear();
    }

    /// Adds the rows whose slot was not empty. `row_at` gives the row for a position in `stored`.
    #[inline(always)]
    pub fn extend(&mut self, row_at: impl Fn(usize) -> u32, stored: &[u32]) {
        with_newer_instructions(
            #[inline(always)]
            || {
                let found = stored.iter().map(|&stored| u32::from(stored != EMPTY));
                match found.sum::<u32>() as usize {
                    found if found == stored.len() => {
                        self.rows.extend((0..found).map(row_at));
                        self.entries.extend(stored.iter().map(|stored| stored - 1));
                    }
                    found => self.extend_with_some(row_at, stored, found),
                }
            },
        );
    }

    /// Walks a bit mask of the `found` hits, so that a miss costs next to nothing.
    #[inline(always)]
    fn extend_with_some(&mut self, row_at: impl Fn(usize) -> u32, stored: &[u32], found: usize) {
        let start = self.rows.len();
        self.rows.resize(start + found, 0);
        self.entries.resize(start + found, 0);
        let mut hits = self.rows[start..]
            .iter_mut()
            .zip(&mut self.entries[start..]);
        let (whole, rest) = stored.as_chunks::<64>();
        let mut last = [EMPTY; 64];
        last[..rest.len()].copy_from_slice(rest);
        for (number, stored) in whole.iter().chain([&last]).enumerate() {
            let mut mask = (0..64).fold(0, |mask, at| mask | u64::from(stored[at] != EMPTY) << at);
            for (row, entry) in hits.by_ref().take(mask.count_ones() as usize) {
                let at = mask.trailing_zeros() as usize % 64;
                (*row, *entry) = (row_at(64 * number + at), stored[at] - 1);
                mask &= mask - 1;
            }
        }
    }

    /// Drops the rows whose key has a NULL that matches nothing.
    pub fn retain_valid(&mut self, valid: &NullBuffer) {
        self.retain_from(0, |row, _| valid.is_valid(row as usize));
    }

    #[inline(always)]
    pub fn retain_from(&mut self, start: usize, mut keep: impl FnMut(u32, u32) -> bool) {
        let rows = &mut self.rows[start..];
        let entries = &mut self.entries[start..][..rows.len()];
        let mut kept = 0;
        for index in 0..rows.len() {
            let (row, entry) = (rows[index], entries[index]);
            rows[kept] = row;
            entries[kept] = entry;
            kept += usize::from(keep(row, entry));
        }
        self.rows.truncate(start + kept);
        self.entries.truncate(start + kept);
    }
}
