//! Rows that share a key, kept side by side.
//!
//! An index maps a key to an *entry*: the address of its only row, or, with the top bit set, the
//! position in [`Groups`] of a count followed by that many addresses. Slots store the entry plus
//! one, so that zeroed memory is an empty index.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::hardware::prefetch;

pub const EMPTY: u32 = 0;
const GROUP: u32 = 1 << 31;

#[derive(Default)]
pub struct Groups(Vec<u32>);

impl Groups {
    /// Joins what each part of an index got from [`GroupBuilder::finish`].
    pub fn assemble(mut parts: Vec<PlacedGroups>) -> Self {
        parts.sort_by_key(|part| part.start);
        let mut all = Vec::with_capacity(parts.iter().map(|part| part.rows.len()).sum());
        parts.into_iter().for_each(|part| all.extend(part.rows));
        Self(all)
    }

    /// Whether every key has one row, so that every entry is an address.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.0.as_slice())
    }

    /// The number of rows of each key that has several.
    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let len = *rest.first()? as usize;
            rest = &rest[1 + len..];
            Some(len)
        })
    }

    /// The addresses of an entry's rows, in build order.
    #[inline(always)]
    pub fn rows<'a>(&'a self, entry: &'a u32) -> &'a [u32] {
        let (tail, len) = self.rows_and_beyond(entry);
        &tail[..len]
    }

    /// A slice that starts with [`Self::rows`], and their number. It lets callers copy whole blocks.
    #[inline(always)]
    pub fn rows_and_beyond<'a>(&'a self, entry: &'a u32) -> (&'a [u32], usize) {
        if entry & GROUP == 0 {
            return (std::slice::from_ref(entry), 1);
        }
        let start = (entry & !GROUP) as usize;
        (&self.0[start + 1..], self.0[start] as usize)
    }

    #[inline(always)]
    pub fn prefetch(&self, entry: u32) {
        prefetch(
            &self.0,
            if entry & GROUP == 0 {
                0
            } else {
                (entry & !GROUP) as usize
            },
        );
    }
}

/// Collects the duplicates in one part of an index.
#[derive(Default)]
pub struct GroupBuilder {
    heads: Vec<Head>,
    /// Group number and address of each row after its group's first.
    followers: Vec<(u32, u32)>,
}

struct Head {
    slot: u32,
    first: u32,
    len: u32,
}

pub struct PlacedGroups {
    start: u32,
    rows: Vec<u32>,
}

impl GroupBuilder {
    /// What `slot`, which stores `stored`, must store once the row at `address` joins it.
    #[inline(always)]
    pub fn add(&mut self, slot: usize, stored: u32, address: u32) -> u32 {
        if stored == EMPTY {
            return address + 1;
        }
        let mut group = stored & !GROUP;
        if stored & GROUP == 0 {
            group = self.heads.len() as u32;
            self.heads.push(Head {
                slot: slot as u32,
                first: stored - 1,
                len: 1,
            });
        }
        self.heads[group as usize].len += 1;
        self.followers.push((group, address));
        GROUP | group
    }

    /// The first row of a slot that [`Self::add`] filled.
    pub fn first_row(&self, stored: u32) -> u32 {
        match stored & GROUP {
            0 => stored - 1,
            _ => self.heads[(stored & !GROUP) as usize].first,
        }
    }

    /// Lays the groups out at the next free position, and calls `store(slot, value)` for each.
    pub fn finish(self, next_free: &AtomicU32, mut store: impl FnMut(usize, u32)) -> PlacedGroups {
        let mut rows = vec![0; 2 * self.heads.len() + self.followers.len()];
        let start = next_free.fetch_add(rows.len() as u32, Relaxed);
        let mut cursors = Vec::with_capacity(self.heads.len());
        let mut position = 0;
        for head in self.heads {
            store(head.slot as usize, (GROUP | (start + position)) + 1);
            rows[position as usize] = head.len;
            rows[position as usize + 1] = head.first;
            cursors.push(position + 2);
            position += 1 + head.len;
        }
        for (group, address) in self.followers {
            let cursor = &mut cursors[group as usize];
            rows[*cursor as usize] = address;
            *cursor += 1;
        }
        PlacedGroups { start, rows }
    }
}
