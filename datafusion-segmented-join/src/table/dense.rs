//! A direct array for integer keys that fill much of their range.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use bytes::BytesMut;
use datafusion::common::Result;

use super::block::{BLOCK, Hits, blocks};
use super::groups::{EMPTY, GroupBuilder, Groups, PlacedGroups};
use super::keys::Keys;
use super::{IndexInput, arena};
use crate::gather::is_valid;
use crate::hardware::{CACHED_BYTES, PREFETCH_DISTANCE, prefetch};
use crate::tasks::{cooperate, in_parallel};

/// At this many slots a row, the array is about as large as a hash table.
const MAX_SLOTS_PER_ROW: u64 = 8;
const FREE_SLOTS: u64 = 1024;
/// Each task reads all keys and keeps those of its range, so more tasks stop paying.
const MAX_TASKS: usize = 8;

/// The smallest and largest key of each segment, and of all.
pub struct KeyRanges {
    segments: Vec<(i64, i64)>,
    min: i64,
    slots: usize,
}

impl KeyRanges {
    /// The ranges of a single integer key, if it is dense.
    pub fn if_dense(input: &IndexInput) -> Option<Self> {
        let max_slots = (input.rows as u64 * MAX_SLOTS_PER_ROW + FREE_SLOTS).min(u32::MAX.into());
        let (mut min, mut max) = (i64::MAX, i64::MIN);
        let mut segments = Vec::with_capacity(input.keys.len());
        for keys in &input.keys {
            let (low, high) = range_of(keys);
            (min, max) = (min.min(low), max.max(high));
            if min <= max && max.abs_diff(min) >= max_slots {
                return None;
            }
            segments.push((low, high));
        }
        (min <= max).then(|| Self {
            segments,
            min,
            slots: max.abs_diff(min) as usize + 1,
        })
    }
}

fn range_of(keys: &Keys) -> (i64, i64) {
    let column = &keys.columns[0];
    let mut scratch = [0; BLOCK];
    let widen = |(min, max): (i64, i64), key: &i64| (min.min(*key), max.max(*key));
    blocks(keys.rows).fold((i64::MAX, i64::MIN), |range, rows| {
        let values = column.integers(rows.clone(), &mut scratch).iter();
        match &column.nulls {
            None => values.fold(range, widen),
            Some(nulls) => {
                let valid = values.zip(rows).filter(|(_, row)| nulls.is_valid(*row));
                valid.map(|(key, _)| key).fold(range, widen)
            }
        }
    })
}

pub struct DenseIndex {
    min: i64,
    /// A slot for each key of the range, then an empty one for all keys outside it.
    slots: BytesMut,
}

impl DenseIndex {
    pub async fn build(input: &Arc<IndexInput>, ranges: KeyRanges) -> Result<(Self, Groups)> {
        let (min, slots) = (ranges.min, ranges.slots + 1);
        let step = slots.div_ceil(input.tasks.min(MAX_TASKS));
        let sizes: Vec<_> = (0..slots)
            .step_by(step)
            .map(|start| 4 * step.min(slots - start))
            .collect();
        let (ranges, next_free) = (Arc::new(ranges), Arc::new(AtomicU32::new(0)));
        let jobs = arena::allocate(&sizes)
            .into_iter()
            .enumerate()
            .map(|(task, part)| {
                fill(
                    input.clone(),
                    ranges.clone(),
                    task * step,
                    part,
                    next_free.clone(),
                )
            });
        let jobs: Vec<_> = jobs.collect();
        let (parts, groups): (Vec<_>, _) = in_parallel(jobs).await?.into_iter().unzip();
        Ok((
            Self {
                min,
                slots: arena::rejoin(parts),
            },
            Groups::assemble(groups),
        ))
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
            let mut done = 0;
            if self.slots.len() > CACHED_BYTES && values.len() > PREFETCH_DISTANCE {
                let ahead = &values[PREFETCH_DISTANCE..];
                for ((stored, &key), &ahead) in stored.iter_mut().zip(values).zip(ahead) {
                    prefetch(slots, slot_of(ahead));
                    *stored = slots[slot_of(key)];
                }
                done = ahead.len();
            }
            for (stored, &key) in stored[done..].iter_mut().zip(&values[done..]) {
                *stored = slots[slot_of(key)];
            }
            hits.extend(rows.start as u32..rows.end as u32, &stored[..values.len()]);
        }
    }
}

/// Fills the slots from `first_slot` on with the rows whose keys fall there.
async fn fill(
    input: Arc<IndexInput>,
    ranges: Arc<KeyRanges>,
    first_slot: usize,
    part: arena::Part,
    next_free: Arc<AtomicU32>,
) -> Result<(BytesMut, PlacedGroups)> {
    let mut memory = part.zeroed();
    let slots: &mut [u32] = bytemuck::cast_slice_mut(&mut memory);
    let first_key = ranges.min.wrapping_add(first_slot as i64);
    let mut groups = GroupBuilder::default();
    for (segment, &(low, high)) in ranges.segments.iter().enumerate() {
        let slot_of = |key: i64| key.abs_diff(ranges.min) as usize;
        if low <= high && slot_of(high) >= first_slot && slot_of(low) < first_slot + slots.len() {
            let first_address = (segment as u32) << input.shift;
            insert(
                &input.keys[segment],
                first_address,
                first_key,
                slots,
                &mut groups,
            );
            cooperate().await;
        }
    }
    let groups = groups.finish(&next_free, |slot, stored| slots[slot] = stored);
    Ok((memory, groups))
}

fn insert(
    keys: &Keys,
    first_address: u32,
    first_key: i64,
    slots: &mut [u32],
    groups: &mut GroupBuilder,
) {
    let column = &keys.columns[0];
    let (mut scratch, mut ours) = ([0; BLOCK], [(0, 0); BLOCK]);
    for rows in blocks(keys.rows) {
        let mut count = 0;
        for (key, row) in column.integers(rows.clone(), &mut scratch).iter().zip(rows) {
            let slot = key.wrapping_sub(first_key) as u64;
            ours[count % BLOCK] = (slot as u32, first_address + row as u32);
            count += usize::from((slot < slots.len() as u64) & is_valid(&column.nulls, row));
        }
        for (index, &(slot, address)) in ours[..count].iter().enumerate() {
            prefetch(slots, ours[(index + PREFETCH_DISTANCE) % BLOCK].0 as usize);
            let slot = slot as usize;
            slots[slot] = groups.add(slot, slots[slot], address);
        }
    }
}
