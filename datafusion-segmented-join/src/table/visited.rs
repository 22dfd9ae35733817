//! Which build rows have matched, shared by everything that probes one table.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One bit for each address. Relaxed order is enough: the bits that decide the output are read only
/// after the probing tasks have been joined.
pub struct Visited(Vec<AtomicU64>);

impl Visited {
    pub fn new(addresses: usize) -> Self {
        Self(
            (0..addresses.div_ceil(64))
                .map(|_| AtomicU64::new(0))
                .collect(),
        )
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.0.as_slice())
    }

    #[inline(always)]
    pub fn contains(&self, address: u32) -> bool {
        self.0[address as usize / 64].load(Relaxed) >> (address % 64) & 1 == 1
    }

    #[inline(always)]
    pub fn insert(&self, address: u32) {
        // Reading first keeps the cache line shared between cores once its bits are set.
        if !self.contains(address) {
            self.0[address as usize / 64].fetch_or(1 << (address % 64), Relaxed);
        }
    }

    /// Those of `addresses` that are not in the set.
    pub fn absent(&self, addresses: Range<u32>) -> impl Iterator<Item = u32> {
        let words = addresses.start / 64..addresses.end.div_ceil(64);
        let absent = words.flat_map(|word| {
            let mut bits = !self.0[word as usize].load(Relaxed);
            std::iter::from_fn(move || {
                let bit = (bits != 0).then(|| bits.trailing_zeros())?;
                bits &= bits - 1;
                Some(word * 64 + bit)
            })
        });
        absent.filter(move |address| addresses.contains(address))
    }

    pub fn insert_all(&self) {
        self.0.iter().for_each(|word| word.store(u64::MAX, Relaxed));
    }
}
