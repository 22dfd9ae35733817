//! Builds a [`HashIndex`] in parallel, without locks or atomics on the slots.
//!
//! First each task sorts the keys of its segments by region. Then each task fills whole regions, which
//! are sized by their rows, so that no skew can overfill one.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use bytes::BytesMut;
use datafusion::common::Result;

use super::block::{BLOCK, blocks};
use super::groups::{EMPTY, GroupBuilder, Groups, PlacedGroups};
use super::hashed::{HashIndex, Hasher, Region, SLOTS_PER_TAG_WORD, Slot, WRAP, equal, tag};
use super::{Coder, IndexInput, arena};
use crate::gather::is_valid;
use crate::tasks::{cooperate, divide, in_parallel};

/// A region of this many rows fits the second-level cache while it is filled.
const REGION_ROWS: usize = 16 << 10;
/// Sorting into more lists than this misses the cache on every row.
const MAX_REGIONS: usize = 1024;

/// A key, with its row's address where a slot has its entry.
type Row<const N: usize> = Slot<N>;

fn slots_for(rows: usize, table_rows: usize) -> usize {
    // A small table stays in cache either way, and emptier means fewer collisions.
    let slots_per_row = if table_rows <= REGION_ROWS { 4 } else { 2 };
    (rows * slots_per_row + 2).next_multiple_of(SLOTS_PER_TAG_WORD)
}

pub async fn build<const N: usize>(
    input: &Arc<IndexInput>,
    coder: &Arc<Coder>,
) -> Result<(HashIndex<N>, Groups)> {
    let region_count = input
        .rows
        .div_ceil(REGION_ROWS)
        .next_power_of_two()
        .min(MAX_REGIONS);
    let hasher = Hasher {
        mask: input.hash_mask,
        region_bits: region_count.ilog2(),
    };
    let sorts = divide(0..input.keys.len(), input.tasks).into_iter();
    let sorts: Vec<_> = sorts
        .map(|segments| sort::<N>(input.clone(), coder.clone(), hasher, segments))
        .collect();
    let mut rows: Vec<Vec<Vec<Row<N>>>> = vec![Vec::new(); region_count];
    for lists in in_parallel(sorts).await? {
        rows.iter_mut()
            .zip(lists)
            .for_each(|(region, list)| region.push(list));
    }

    let sizes: Vec<_> = rows
        .iter()
        .map(|lists| slots_for(lists.iter().map(Vec::len).sum(), input.rows))
        .collect();
    let mut regions = Vec::with_capacity(region_count);
    sizes.iter().fold(0, |first, &size| {
        regions.push(Region {
            first,
            slots: size as u32 - 1,
        });
        first + size as u32
    });
    let allocate = |bytes: fn(usize) -> usize| {
        arena::allocate(&sizes.iter().copied().map(bytes).collect::<Vec<_>>())
    };
    let slots = allocate(|slots| slots * size_of::<Slot<N>>());
    let tags = allocate(|slots| slots / SLOTS_PER_TAG_WORD * 8);
    let work = regions.iter().zip(rows).zip(slots).zip(tags);
    let work: Vec<_> = work
        .map(|(((&region, rows), slots), tags)| Unfilled {
            region,
            rows,
            slots,
            tags,
        })
        .collect();

    let next_free = Arc::new(AtomicU32::new(0));
    let keys_are_hashes = matches!(**coder, Coder::Hashed);
    let mut fills = Vec::new();
    for regions in divide(work, input.tasks) {
        let (input, next_free) = (input.clone(), next_free.clone());
        fills.push(async move {
            let mut filled = Vec::with_capacity(regions.len());
            for region in regions {
                let same = |left, right| !keys_are_hashes || input.same_key(left, right);
                filled.push(region.fill(hasher, same, &next_free));
                cooperate().await;
            }
            Ok(filled)
        });
    }
    let (slots, tags, groups): (Vec<_>, Vec<_>, Vec<_>) =
        in_parallel(fills).await?.into_iter().flatten().collect();
    let index = HashIndex {
        hasher,
        regions,
        slots: arena::rejoin(slots),
        tags: arena::rejoin(tags),
    };
    Ok((index, Groups::assemble(groups)))
}

/// The matchable rows of `segments`, in one list for each region.
async fn sort<const N: usize>(
    input: Arc<IndexInput>,
    coder: Arc<Coder>,
    hasher: Hasher,
    segments: Vec<usize>,
) -> Result<Vec<Vec<Row<N>>>> {
    let rows: usize = segments
        .iter()
        .map(|&segment| input.keys[segment].rows)
        .sum();
    let mean = rows >> hasher.region_bits;
    let capacity = mean + 4 * mean.isqrt();
    let mut lists: Vec<_> = (0..1 << hasher.region_bits)
        .map(|_| Vec::with_capacity(capacity))
        .collect();
    let mut scratch = vec![[0; N]; BLOCK.min(rows)];
    for segment in segments {
        let keys = &input.keys[segment];
        let matchable = keys.without_nulls(|column| !input.null_matches[column]);
        for rows in blocks(keys.rows) {
            let codes = coder.encode(keys, rows.clone(), input.hash_mask, &mut scratch);
            for (key, row) in codes
                .iter()
                .zip(rows)
                .filter(|(_, row)| is_valid(&matchable, *row))
            {
                let address = (segment as u32) << input.shift | row as u32;
                lists[hasher.region(hasher.hash(key))].push(Row {
                    key: *key,
                    stored: address,
                });
            }
        }
        cooperate().await;
    }
    Ok(lists)
}

struct Unfilled<const N: usize> {
    region: Region,
    rows: Vec<Vec<Row<N>>>,
    slots: arena::Part,
    tags: arena::Part,
}

impl<const N: usize> Unfilled<N> {
    /// `same` confirms that two rows whose slot keys are equal have equal keys.
    fn fill(
        self,
        hasher: Hasher,
        same: impl Fn(u32, u32) -> bool,
        next_free: &AtomicU32,
    ) -> (BytesMut, BytesMut, PlacedGroups) {
        let (mut slot_memory, mut tag_memory) = (self.slots.zeroed(), self.tags.zeroed());
        let slots: &mut [Slot<N>] = bytemuck::cast_slice_mut(&mut slot_memory);
        let tags: &mut [u64] = bytemuck::cast_slice_mut(&mut tag_memory);
        let local = Region {
            first: 0,
            ..self.region
        };
        let end = local.slots as usize;
        slots[end] = Slot {
            key: [self.region.first.into(); N],
            stored: WRAP,
        };
        let mut groups = GroupBuilder::default();
        for list in self.rows {
            for Row {
                key,
                stored: address,
            } in list
            {
                let hash = hasher.hash(&key);
                let mut at = local.home(hash) as usize;
                tags[at / SLOTS_PER_TAG_WORD] |= tag(hash);
                while slots[at].stored != EMPTY
                    && !(equal(slots[at].key, &key)
                        && same(groups.first_row(slots[at].stored), address))
                {
                    at = if at + 1 == end { 0 } else { at + 1 };
                }
                slots[at] = Slot {
                    key,
                    stored: groups.add(at, slots[at].stored, address),
                };
            }
        }
        let groups = groups.finish(next_free, |slot, stored| slots[slot].stored = stored);
        (slot_memory, tag_memory, groups)
    }
}
