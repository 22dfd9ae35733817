//! A direct array for integer keys that fill much of their range.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use bytes::BytesMut;
use datafusion::common::Result;

use super::arena;
use super::block::{BLOCK, Hits, blocks};
use super::groups::{EMPTY, GroupBuilder, Groups, PlacedGroups};
use super::key_ranges::{KeyRanges, Placed};
use super::keys::Keys;
use crate::hardware::{CACHED_BYTES, PREFETCH_DISTANCE, prefetch};
use crate::tasks::in_parallel;

pub struct DenseIndex {
    min: i64,
    /// A slot for each key of the range, then an empty one for all keys outside it.
    slots: BytesMut,
}

impl DenseIndex {
    pub async fn build(ranges: Arc<KeyRanges>) -> Result<(Self, Groups)> {
        let parts = ranges.parts();
        let sizes: Vec<_> = parts.iter().map(Range::len).collect();
        let (slots, groups) = fill_slots(&ranges, &sizes, |_| |_: &mut [Placed]| ()).await?;
        let min = ranges.min;
        Ok((Self { min, slots }, groups))
    }

    pub fn slots(&self) -> &[u32] {
        bytemuck::cast_slice(&self.slots)
    }

    pub fn find(&self, keys: &Keys, hits: &mut Hits) {
        let slots = self.slots();
        let outside = slots.len() as u64 - 1;
        let slot_of = |key: i64| (key.wrapping_sub(self.min) as u64).min(outside) as usize;
        let (mut scratch, mut stored) = ([0; BLOCK], [EMPTY; BLOCK]);
        for rows in blocks(keys.rows) {
            let values = keys.columns[0].integers(rows.clone(), &mut scratch);
            read_each(slots, values, slot_of, &mut stored);
            hits.extend(|at| (rows.start + at) as u32, &stored[..values.len()]);
        }
    }
}

/// Sets each of `found` to the item of `array` that the key in its position leads to.
#[inline(always)]
pub fn read_each<Item: Copy, Key: Copy>(
    array: &[Item],
    keys: &[Key],
    index_of: impl Fn(Key) -> usize,
    found: &mut [Item],
) {
    let mut done = 0;
    if size_of_val(array) > CACHED_BYTES && keys.len() > PREFETCH_DISTANCE {
        let ahead = &keys[PREFETCH_DISTANCE..];
        for ((found, &key), &ahead) in found.iter_mut().zip(keys).zip(ahead) {
            prefetch(array, index_of(ahead));
            *found = array[index_of(key)];
        }
        done = ahead.len();
    }
    for (found, &key) in found[done..].iter_mut().zip(&keys[done..]) {
        *found = array[index_of(key)];
    }
}

/// An array with `sizes[i]` slots for part `i` of `ranges`. What `renumber(i)` returns turns the
/// offsets of that part's keys into the numbers of its slots.
pub async fn fill_slots<Renumber: Fn(&mut [Placed]) + Send + Sync + 'static>(
    ranges: &Arc<KeyRanges>,
    sizes: &[usize],
    renumber: impl Fn(usize) -> Renumber,
) -> Result<(BytesMut, Groups)> {
    let next_free = Arc::new(AtomicU32::new(0));
    let memory = arena::allocate(&sizes.iter().map(|slots| 4 * slots).collect::<Vec<_>>());
    let parts = ranges.parts().into_iter().zip(memory).enumerate();
    let jobs = parts.map(|(number, (part, memory))| {
        let (ranges, next_free) = (ranges.clone(), next_free.clone());
        fill_part(ranges, part, memory, renumber(number), next_free)
    });
    let jobs: Vec<_> = jobs.collect();
    let (parts, groups): (Vec<_>, _) = in_parallel(jobs).await?.into_iter().unzip();
    Ok((arena::rejoin(parts), Groups::assemble(groups)))
}

async fn fill_part(
    ranges: Arc<KeyRanges>,
    part: Range<usize>,
    memory: arena::Part,
    renumber: impl Fn(&mut [Placed]),
    next_free: Arc<AtomicU32>,
) -> Result<(BytesMut, PlacedGroups)> {
    let mut memory = memory.zeroed();
    let slots: &mut [u32] = bytemuck::cast_slice_mut(&mut memory);
    let mut groups = GroupBuilder::default();
    let insert = |rows: &mut [Placed]| {
        renumber(rows);
        for (index, &(slot, address)) in rows.iter().enumerate() {
            if let Some(&(ahead, _)) = rows.get(index + PREFETCH_DISTANCE) {
                prefetch(slots, ahead as usize);
            }
            let slot = slot as usize;
            slots[slot] = groups.add(slot, slots[slot], address);
        }
    };
    ranges.for_each_block(&part, insert).await;
    let groups = groups.finish(&next_free, |slot, stored| slots[slot] = stored);
    Ok((memory, groups))
}
