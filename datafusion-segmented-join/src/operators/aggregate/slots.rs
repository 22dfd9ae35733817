//! A hash table that gives each new key the next number. The keys are kept elsewhere, by that number.

use crate::hardware::{CACHED_BYTES, prefetch};

/// Open addressing, at most half full.
#[derive(Default)]
pub struct Slots {
    /// The hash in the high half, so that growing reads no key, and the number plus one in the low.
    slots: Vec<u64>,
    shift: u32,
    len: usize,
}

impl Slots {
    /// Leaves room for a batch before hashes or numbers run out of bits.
    pub const MAX_LEN: usize = 1 << 29;

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        8 * self.slots.len()
    }

    pub fn is_cached(&self) -> bool {
        32 * self.len <= CACHED_BYTES
    }

    /// Makes room for so many more keys.
    pub fn reserve(&mut self, keys: usize) {
        let wanted = (2 * (self.len + keys)).next_power_of_two().max(2);
        if wanted <= self.slots.len() {
            return;
        }
        self.shift = 32 - wanted.ilog2();
        let old = std::mem::replace(&mut self.slots, vec![0; wanted]);
        // A key's home is the top of its hash, so this reads and writes from front to back.
        for slot in old.into_iter().filter(|&slot| slot != 0) {
            let mut at = self.home((slot >> 32) as u32);
            while self.slots[at] != 0 {
                at = (at + 1) & (wanted - 1);
            }
            self.slots[at] = slot;
        }
    }

    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        (hash >> self.shift) as usize
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u32) {
        prefetch(&self.slots, self.home(hash));
    }

    /// The number that a search for `hash` meets first. It is out of range if there is none.
    #[inline(always)]
    pub fn peek(&self, hash: u32) -> usize {
        (self.slots[self.home(hash)] as u32).wrapping_sub(1) as usize
    }

    /// The number of the key that `is_same`, or else a new one, which is the former [`Self::len`].
    #[inline(always)]
    pub fn find_or_add(&mut self, hash: u32, is_same: impl Fn(usize) -> bool) -> usize {
        let (mut at, mask) = (self.home(hash), self.slots.len() - 1);
        loop {
            let slot = self.slots[at];
            if slot == 0 {
                self.len += 1;
                self.slots[at] = u64::from(hash) << 32 | self.len as u64;
                return self.len - 1;
            }
            let number = (slot as u32 - 1) as usize;
            if (slot >> 32) as u32 == hash && is_same(number) {
                return number;
            }
            at = (at + 1) & mask;
        }
    }
}
