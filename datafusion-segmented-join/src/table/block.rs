//! Lookups work through a batch in blocks, one short branch-free pass after another.

use std::ops::Range;

use datafusion::arrow::buffer::NullBuffer;

use super::groups::EMPTY;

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

    /// Adds the rows whose slot was not empty.
    #[inline(always)]
    pub fn extend(&mut self, rows: impl Iterator<Item = u32>, stored: &[u32]) {
        let start = self.rows.len();
        self.rows.extend(rows);
        self.entries
            .extend(stored.iter().map(|stored| stored.wrapping_sub(1)));
        if stored
            .iter()
            .fold(false, |any, &stored| any | (stored == EMPTY))
        {
            self.retain_from(start, |_, entry| entry != EMPTY.wrapping_sub(1));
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
