//! Spreads buckets over partitions, and gathers small ones into groups that are joined together.

use super::Settings;
use super::survey::Layout;
use crate::join::layout::Placement;

/// A table of this many rows stays in a core's cache, and is worth what it costs to set up.
const GROUP_ROWS: usize = 32 << 10;
/// However small the estimate, a partition holds only this share of its buckets at a time.
const MIN_GROUPS_PER_PARTITION: usize = 4;
/// Each group is a partition of every node in the region, with metrics of its own.
const MAX_GROUPS: usize = 4096;

/// The buckets that have rows, in `bins` of about equal work.
pub fn spread(layout: &Layout, bins: usize) -> Vec<Vec<u32>> {
    let buckets = (0..).zip(&layout.bytes).filter(|(_, bytes)| **bytes > 0);
    Placement::deal(
        buckets.map(|(bucket, _)| bucket).collect(),
        &layout.bytes,
        bins,
    )
}

/// The groups of a region, and those that each of its top's `partitions` runs.
pub fn schedule(
    layout: &Layout,
    partitions: usize,
    settings: &Settings,
) -> (Placement, Vec<Vec<usize>>) {
    let per_partition = ((layout.table_rows / GROUP_ROWS).min(MAX_GROUPS) / partitions)
        .max(MIN_GROUPS_PER_PARTITION * settings.workers);
    // With fewer partitions than its target, a later optimizer pass would add a round robin.
    let at_least = settings.target_partitions.div_ceil(partitions);
    let mut groups = Vec::new();
    let mut schedule = Vec::new();
    for buckets in spread(layout, partitions) {
        let count = per_partition.min(buckets.len()).max(at_least);
        schedule.push((groups.len()..groups.len() + count).collect());
        groups.extend(Placement::deal(buckets, &layout.bytes, count));
    }
    (Placement::new(layout.spec.count(), &groups), schedule)
}
