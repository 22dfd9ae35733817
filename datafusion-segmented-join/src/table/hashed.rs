//! An open-addressing table whose slots hold keys of `N` words, and its lookup.
//!
//! The top bits of a hash pick a *region*, a stretch of slots small enough to be built in cache by
//! one task. The low bits pick the home slot there; collisions take the next free slot. Beside the
//! slots lie *tags*, a small Bloom filter that turns most misses away before they touch a slot.

use bytemuck::{Pod, Zeroable};
use bytes::BytesMut;

use super::block::{BLOCK, Hits};
use super::groups::EMPTY;
use crate::hardware::{PREFETCH_DISTANCE, prefetch, prefetch_whole, with_newer_instructions};

/// Slots that share a word of tags.
pub const SLOTS_PER_TAG_WORD: usize = 16;
/// Marks the slot that ends a region; its key is the number of the region's first slot.
pub const WRAP: u32 = u32::MAX;

#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Slot<const N: usize> {
    pub key: [u64; N],
    pub stored: u32,
}

// SAFETY: a slot is nothing but integers, so zeroes are a valid one.
unsafe impl<const N: usize> Zeroable for Slot<N> {}
// SAFETY: a slot is nothing but integers, and `packed` leaves no padding between them.
unsafe impl<const N: usize> Pod for Slot<N> {}

#[derive(Clone, Copy)]
pub struct Region {
    pub first: u32,
    /// Not counting the [`WRAP`] slot.
    pub slots: u32,
}

impl Region {
    #[inline(always)]
    pub fn home(self, hash: u64) -> u32 {
        self.first + (((hash & 0xFFFF_FFFF) * u64::from(self.slots)) >> 32) as u32
    }
}

/// How keys are hashed and spread over regions.
#[derive(Clone, Copy)]
pub struct Hasher {
    /// Zero makes every hash collide, for tests.
    pub mask: u64,
    pub region_bits: u32,
}

impl Hasher {
    #[inline(always)]
    pub fn hash<const N: usize>(self, key: &[u64; N]) -> u64 {
        // 64-bit products, unlike wider ones, can be taken eight at a time.
        let round = |state: u64| (state ^ state >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93);
        let words = key.iter();
        let state = words.fold(0x243F_6A88_85A3_08D3, |state, word| round(state ^ word));
        // One round leaves patterns from evenly spaced keys, which linear probing turns into runs.
        let state = round(state);
        (state ^ state >> 32) & self.mask
    }

    #[inline(always)]
    pub fn region(self, hash: u64) -> usize {
        (hash >> 32 >> (32 - self.region_bits)) as usize
    }
}

/// Three bits, drawn from the part of the hash that picks neither region nor slot.
#[inline(always)]
pub fn tag(hash: u64) -> u64 {
    1 << ((hash >> 32) & 63) | 1 << ((hash >> 38) & 63) | 1 << ((hash >> 44) & 63)
}

#[inline(always)]
pub fn equal<const N: usize>(left: [u64; N], right: &[u64; N]) -> bool {
    left.iter()
        .zip(right)
        .fold(0, |difference, (left, right)| difference | (left ^ right))
        == 0
}

pub struct HashIndex<const N: usize> {
    pub hasher: Hasher,
    pub regions: Vec<Region>,
    pub slots: BytesMut,
    pub tags: BytesMut,
}

/// Working arrays for one block. The padding lets a loop look ahead without a check.
pub struct Scratch {
    homes: [u32; BLOCK + PREFETCH_DISTANCE],
    hashes: [u64; BLOCK],
    /// The rows that the tags let through.
    rows: [u32; BLOCK],
    stored: [u32; BLOCK],
    /// Positions whose slot held another key.
    pending: [u32; BLOCK],
}

impl Default for Scratch {
    fn default() -> Self {
        let homes = [0; BLOCK + PREFETCH_DISTANCE];
        Self {
            homes,
            hashes: [0; BLOCK],
            rows: [0; BLOCK],
            stored: [0; BLOCK],
            pending: [0; BLOCK],
        }
    }
}

impl<const N: usize> HashIndex<N> {
    pub fn slots(&self) -> &[Slot<N>] {
        bytemuck::cast_slice(&self.slots)
    }

    pub fn bytes(&self) -> usize {
        self.slots.len() + self.tags.len()
    }

    #[inline(always)]
    fn home(&self, hash: u64) -> u32 {
        self.regions[self.hasher.region(hash)].home(hash)
    }

    /// Looks up one block of keys, the first of which is probe row `first_row`. Tags pay only when
    /// many keys miss.
    pub fn find(
        &self,
        keys: &[[u64; N]],
        first_row: u32,
        use_tags: bool,
        scratch: &mut Scratch,
        hits: &mut Hits,
    ) {
        let Scratch {
            homes,
            hashes,
            rows,
            stored,
            pending,
        } = scratch;
        with_newer_instructions(
            #[inline(always)]
            || self.locate(keys, hashes, homes),
        );
        if use_tags {
            let count = self.keep_tagged(&hashes[..keys.len()], homes, rows);
            let key_at = |position: usize| &keys[rows[position % BLOCK] as usize];
            self.resolve(count, key_at, homes, stored, pending);
            hits.extend(|at| first_row + rows[at % BLOCK], &stored[..count]);
        } else {
            self.resolve(
                keys.len(),
                |position| &keys[position],
                homes,
                stored,
                pending,
            );
            hits.extend(|at| first_row + at as u32, &stored[..keys.len()]);
        }
    }

    #[inline(always)]
    fn locate(&self, keys: &[[u64; N]], hashes: &mut [u64], homes: &mut [u32]) {
        let hasher = self.hasher;
        for (hash, key) in hashes.iter_mut().zip(keys) {
            *hash = hasher.hash(key);
        }
        let pairs = homes.iter_mut().zip(&hashes[..keys.len()]);
        match self.regions[..] {
            [only] => pairs.for_each(|(home, &hash)| *home = only.home(hash)),
            _ => pairs.for_each(|(home, &hash)| *home = self.home(hash)),
        }
    }

    /// Moves the homes of the rows that pass the tags to the front, and returns their number.
    #[inline(always)]
    fn keep_tagged(
        &self,
        hashes: &[u64],
        homes: &mut [u32; BLOCK + PREFETCH_DISTANCE],
        rows: &mut [u32; BLOCK],
    ) -> usize {
        let tags: &[u64] = bytemuck::cast_slice(&self.tags);
        let mut count = 0;
        for (row, &hash) in hashes.iter().enumerate().take(BLOCK) {
            prefetch(
                tags,
                homes[row + PREFETCH_DISTANCE] as usize / SLOTS_PER_TAG_WORD,
            );
            let (home, tag) = (homes[row], tag(hash));
            homes[count % BLOCK] = home;
            rows[count % BLOCK] = row as u32;
            count += usize::from(tags[home as usize / SLOTS_PER_TAG_WORD] & tag == tag);
        }
        count
    }

    /// Sets `stored` for `count` keys: first from their home slots, then, for those that met
    /// another key, one slot further in each pass.
    #[inline(always)]
    fn resolve<'a>(
        &self,
        count: usize,
        key_at: impl Fn(usize) -> &'a [u64; N],
        homes: &mut [u32; BLOCK + PREFETCH_DISTANCE],
        stored: &mut [u32; BLOCK],
        pending: &mut [u32; BLOCK],
    ) {
        let slots = self.slots();
        let mut waiting = 0;
        homes[..PREFETCH_DISTANCE]
            .iter()
            .for_each(|&home| prefetch_whole(slots, home as usize));
        for position in 0..count.min(BLOCK) {
            prefetch_whole(slots, homes[position + PREFETCH_DISTANCE] as usize);
            let slot = slots[homes[position] as usize];
            stored[position] = slot.stored;
            pending[waiting % BLOCK] = position as u32;
            waiting += usize::from(!equal(slot.key, key_at(position)) & (slot.stored != EMPTY));
        }
        while waiting > 0 {
            // The next slot may end on another cache line.
            for &position in &pending[..waiting] {
                prefetch(slots, homes[position as usize % BLOCK] as usize + 2);
            }
            for index in 0..std::mem::take(&mut waiting).min(BLOCK) {
                let position = pending[index] as usize % BLOCK;
                let next = Self::next(slots, homes[position] as usize);
                let slot = slots[next];
                homes[position] = next as u32;
                stored[position] = slot.stored;
                pending[waiting % BLOCK] = position as u32;
                waiting += usize::from(!equal(slot.key, key_at(position)) & (slot.stored != EMPTY));
            }
        }
    }

    #[inline(always)]
    fn next(slots: &[Slot<N>], slot: usize) -> usize {
        let Slot { key, stored } = slots[slot + 1];
        if stored == WRAP {
            key[0] as usize
        } else {
            slot + 1
        }
    }

    /// The entries of all slots that hold `key`. There are several only where keys are hashes.
    pub fn entries_of(&self, key: [u64; N]) -> impl Iterator<Item = u32> {
        let slots = self.slots();
        let home = self.home(self.hasher.hash(&key)) as usize;
        std::iter::successors(Some(home), move |&slot| Some(Self::next(slots, slot)))
            .map(move |slot| slots[slot])
            .take_while(|slot| slot.stored != EMPTY)
            .filter(move |slot| equal(slot.key, &key))
            .map(|slot| slot.stored - 1)
    }

    pub fn entries(&self) -> Vec<u32> {
        let stored = self.slots().iter().map(|slot| slot.stored);
        stored
            .filter(|&stored| stored != EMPTY && stored != WRAP)
            .map(|stored| stored - 1)
            .collect()
    }
}
