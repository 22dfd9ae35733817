//! Sorted codes, group by group, and the search of a whole batch in them.
//!
//! A *directory* divides each group's range of codes into about as many equal buckets as it has rows,
//! so evenly spread codes need a step or two of binary search. All rows of a batch take each step
//! together, and their cache misses overlap.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::AHEAD;
use crate::hardware::prefetch;

/// A group this small is searched without a directory.
const MAX_PLAIN_ROWS: usize = 8;
/// Buckets need not cover this share of the rows at either end, where open ends and sentinels lie.
const OUTLIER_SHARE: usize = 64;

#[derive(Default)]
pub struct SortedGroups {
    codes: Vec<u64>,
    groups: Vec<Group>,
    /// For each bucket its first position, and after a group's last bucket the end of that group.
    directory: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Group {
    least: u64,
    shift: u32,
    first_bucket: u32,
    last_bucket: u32,
}

impl Group {
    #[inline(always)]
    fn bucket(self, code: u64) -> usize {
        let bucket = (code.saturating_sub(self.least) >> self.shift).min(self.last_bucket.into());
        self.first_bucket as usize + bucket as usize
    }
}

impl SortedGroups {
    /// `codes` has one group after another, each sorted, of the given `lengths`.
    pub fn new(codes: Vec<u64>, lengths: &[u32]) -> Self {
        let (mut groups, mut directory) = (Vec::with_capacity(lengths.len()), vec![0]);
        let mut start = 0;
        for &length in lengths {
            let own = &codes[start..start + length as usize];
            let mut group = Group {
                least: 0,
                shift: 0,
                first_bucket: directory.len() as u32 - 1,
                last_bucket: 0,
            };
            if let [first, .., last] = *own
                && own.len() > MAX_PLAIN_ROWS
            {
                let outliers = own.len().div_ceil(OUTLIER_SHARE);
                let (low, high) = (own[outliers], own[own.len() - 1 - outliers]);
                let margin = (high - low) / 4;
                group.least = first.max(low.saturating_sub(margin));
                let span = last.min(high.saturating_add(margin)) - group.least;
                group.shift = (span / own.len() as u64).checked_ilog2().unwrap_or(0);
                group.last_bucket = (span >> group.shift) as u32;
                for (position, &code) in (start as u32..).zip(own) {
                    directory.resize(group.bucket(code) + 1, position);
                }
            }
            start += own.len();
            directory.resize(
                (group.first_bucket + group.last_bucket + 2) as usize,
                start as u32,
            );
            groups.push(group);
        }
        directory.shrink_to_fit();
        Self {
            codes,
            groups,
            directory,
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.codes[..])
            + size_of_val(&self.groups[..])
            + size_of_val(&self.directory[..])
    }

    pub fn group_count(&self) -> u32 {
        self.groups.len() as u32
    }

    #[inline(always)]
    pub fn positions(&self, group: u32) -> Range<u32> {
        let group = self.groups[group as usize];
        let first = group.first_bucket as usize;
        self.directory[first]..self.directory[first + group.last_bucket as usize + 1]
    }

    /// For each of `groups`, the first position in it whose code is at least its target.
    pub fn search(&self, groups: &[u32], targets: &[u64], found: &mut Vec<u32>) {
        // Each search that is not over, and how many codes are left to it.
        let mut pending = vec![(0u32, 0u32); groups.len()];
        let mut waiting = 0;
        found.resize(groups.len(), 0);
        for ((found, &group), &target) in found.iter_mut().zip(groups).zip(targets) {
            *found = self.groups[group as usize].bucket(target) as u32;
        }
        for search in 0..found.len() {
            if let Some(&bucket) = found.get(search + AHEAD) {
                prefetch(&self.directory, bucket as usize);
            }
            let found = &mut found[search];
            let bucket = *found as usize;
            *found = self.directory[bucket];
            let left = self.directory[bucket + 1] - *found;
            pending[waiting] = (search as u32, left);
            waiting += usize::from(left > 0);
        }
        while waiting > 0 {
            let pending = &mut pending[..std::mem::take(&mut waiting)];
            for at in 0..pending.len() {
                if let Some(&(search, left)) = pending.get(at + AHEAD) {
                    prefetch(&self.codes, (found[search as usize] + left / 2) as usize);
                }
                let (search, left) = pending[at];
                let (start, half) = (&mut found[search as usize], left / 2);
                let is_before = self.codes[(*start + half) as usize] < targets[search as usize];
                *start += select_unpredictable(is_before, half + 1, 0);
                let left = select_unpredictable(is_before, left - half - 1, half);
                pending[waiting] = (search, left);
                waiting += usize::from(left > 0);
            }
        }
    }
}
