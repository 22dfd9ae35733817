//! Which partition holds each bucket.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Where `bucket`, one of `count`, is among `fewer` buckets, a divisor of `count`. The null bucket,
/// numbered as the count, stays the null bucket.
pub fn folded(bucket: usize, count: u32, fewer: u32) -> usize {
    match bucket == count as usize {
        true => fewer as usize,
        false => bucket % fewer as usize,
    }
}

/// Which partition holds each bucket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    count: u32,
    /// One for each bucket, and one for the null bucket.
    partition_of: Vec<u32>,
    partitions: usize,
}

impl Placement {
    /// The partition of a bucket whose rows are not needed.
    pub const NOWHERE: u32 = u32::MAX;

    /// Partition `i` holds the buckets in `groups[i]`, which are among `count` or the null bucket.
    pub fn new(count: u32, groups: &[Vec<u32>]) -> Self {
        let mut partition_of = vec![Self::NOWHERE; count as usize + 1];
        for (partition, group) in (0..).zip(groups) {
            for &bucket in group.iter().filter(|&&bucket| bucket <= count) {
                partition_of[bucket as usize] = partition;
            }
        }
        Self {
            count,
            partition_of,
            partitions: groups.len(),
        }
    }

    /// The number of buckets, without the null bucket.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The number of partitions.
    pub fn partitions(&self) -> usize {
        self.partitions
    }

    /// The partition that holds `bucket`, or [`Self::NOWHERE`].
    pub fn partition_of(&self, bucket: u32) -> u32 {
        self.partition_of[bucket as usize]
    }

    /// The buckets of each partition.
    pub fn groups(&self) -> Vec<Vec<u32>> {
        let mut groups = vec![Vec::new(); self.partitions];
        for (bucket, &partition) in (0..).zip(&self.partition_of) {
            if let Some(group) = groups.get_mut(partition as usize) {
                group.push(bucket);
            }
        }
        groups
    }

    /// The same for `count` buckets, a multiple of this count, without those whose `bytes` are 0.
    pub(crate) fn refined(&self, count: u32, bytes: &[u64]) -> Self {
        let place = |bucket| match bytes.get(bucket) {
            None | Some(0) => Self::NOWHERE,
            Some(_) => self.partition_of[folded(bucket, count, self.count)],
        };
        Self {
            count,
            partition_of: (0..=count as usize).map(place).collect(),
            partitions: self.partitions,
        }
    }

    /// The placement of the smaller count that both are part of, if there is one.
    pub(crate) fn merged(&self, other: &Self) -> Option<Self> {
        let count = self.count.min(other.count);
        let mut merged = Self::new(count, &vec![Vec::new(); self.partitions]);
        for side in [self, other] {
            if side.partitions != merged.partitions || !side.count.is_multiple_of(count) {
                return None;
            }
            let buckets = side.partition_of.iter().enumerate();
            for (bucket, &partition) in buckets.filter(|(_, place)| **place != Self::NOWHERE) {
                let known = &mut merged.partition_of[folded(bucket, side.count, count)];
                if ![Self::NOWHERE, partition].contains(known) {
                    return None;
                }
                *known = partition;
            }
        }
        Some(merged)
    }

    /// Deals `buckets` into `bins` of about equal `bytes`: the largest first, each to the lightest bin.
    pub(crate) fn deal(mut buckets: Vec<u32>, bytes: &[u64], bins: usize) -> Vec<Vec<u32>> {
        buckets.sort_by_key(|&bucket| Reverse(bytes[bucket as usize]));
        let mut dealt = vec![Vec::new(); bins];
        let mut loads: BinaryHeap<_> = (0..bins).map(|bin| Reverse((0, bin))).collect();
        for bucket in buckets {
            if let Some(mut lightest) = loads.peek_mut() {
                let Reverse((load, bin)) = &mut *lightest;
                *load = bytes[bucket as usize].saturating_add(*load);
                dealt[*bin].push(bucket);
            }
        }
        dealt
    }
}
