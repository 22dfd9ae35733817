//! One allocation that several tasks fill, each in its own part.

use bytes::BytesMut;

use crate::hardware::advise_huge_pages;

const CACHE_LINE: usize = 64;

/// Consecutive parts of the given sizes, not yet touched. The first starts on a cache line.
pub fn allocate(sizes: &[usize]) -> Vec<Part> {
    let mut memory = BytesMut::with_capacity(sizes.iter().sum::<usize>() + CACHE_LINE);
    let mut memory = memory.split_off(memory.as_ptr().align_offset(CACHE_LINE));
    advise_huge_pages(memory.spare_capacity_mut());
    let mut parts = Vec::with_capacity(sizes.len());
    for &size in sizes {
        let rest = memory.split_off(size);
        parts.push(Part {
            memory: std::mem::replace(&mut memory, rest),
            size,
        });
    }
    parts
}

pub struct Part {
    memory: BytesMut,
    size: usize,
}

impl Part {
    /// Zeroes the part, which also brings it into the cache of the task that fills it.
    pub fn zeroed(mut self) -> BytesMut {
        self.memory.resize(self.size, 0);
        self.memory
    }
}

/// Puts filled parts together again, in order, without copying.
pub fn rejoin(parts: impl IntoIterator<Item = BytesMut>) -> BytesMut {
    let mut whole = BytesMut::new();
    parts.into_iter().for_each(|part| whole.unsplit(part));
    whole
}
