//! The span of a single integer key, and how the tasks that build an array over it divide it.

use std::ops::Range;
use std::sync::Arc;

use super::IndexInput;
use super::block::{BLOCK, blocks};
use crate::gather::is_valid;
use crate::tasks::cooperate;

/// Each task reads all keys and keeps those of its part, so more tasks stop paying.
const MAX_TASKS: usize = 8;
/// Parts start at whole words of a bitmap.
const PART_ALIGNMENT: usize = 64;

/// The smallest and largest key of each segment, and of all.
pub struct KeyRanges {
    input: Arc<IndexInput>,
    segments: Vec<Option<(i64, i64)>>,
    pub min: i64,
    /// How many integers lie from the smallest key to the largest.
    pub span: usize,
}

/// A key's distance from the start of its part, and its row's address.
pub type Placed = (u32, u32);

impl KeyRanges {
    /// `None` if the keys span more than `max_span`, or are all NULL.
    pub fn within(input: &Arc<IndexInput>, max_span: usize) -> Option<Arc<Self>> {
        let max_span = max_span.min(i32::MAX as usize) as u64;
        let (mut min, mut max) = (i64::MAX, i64::MIN);
        let mut segments = Vec::with_capacity(input.keys.len());
        for keys in &input.keys {
            let range = keys.integer_range();
            if let Some((low, high)) = range {
                (min, max) = (min.min(low), max.max(high));
                if max.abs_diff(min) >= max_span {
                    return None;
                }
            }
            segments.push(range);
        }
        (min <= max).then(|| {
            Arc::new(Self {
                input: input.clone(),
                segments,
                min,
                span: max.abs_diff(min) as usize + 1,
            })
        })
    }

    /// One part for each task, which together cover the span and one more position, for all keys
    /// outside it.
    pub fn parts(&self) -> Vec<Range<usize>> {
        let all = self.span + 1;
        let step = all.div_ceil(self.input.tasks.min(MAX_TASKS));
        let step = step.next_multiple_of(PART_ALIGNMENT);
        let starts = (0..all).step_by(step);
        starts.map(|start| start..all.min(start + step)).collect()
    }

    /// Gives `visit` the rows whose keys lie in `part`, a block at a time, in build order.
    pub async fn for_each_block(&self, part: &Range<usize>, mut visit: impl FnMut(&mut [Placed])) {
        let position = |key: i64| key.abs_diff(self.min) as usize;
        for (segment, range) in self.segments.iter().enumerate() {
            if range
                .is_some_and(|(low, high)| position(high) >= part.start && position(low) < part.end)
            {
                self.visit_segment(segment, part, &mut visit);
                cooperate().await;
            }
        }
    }

    fn visit_segment(
        &self,
        segment: usize,
        part: &Range<usize>,
        visit: &mut impl FnMut(&mut [Placed]),
    ) {
        let keys = &self.input.keys[segment];
        let column = &keys.columns[0];
        let first_key = self.min.wrapping_add(part.start as i64);
        let first_address = (segment as u32) << self.input.shift;
        let (mut scratch, mut ours) = ([0; BLOCK], [(0, 0); BLOCK]);
        for rows in blocks(keys.rows) {
            let mut count = 0;
            for (key, row) in column.integers(rows.clone(), &mut scratch).iter().zip(rows) {
                let offset = key.wrapping_sub(first_key) as u64;
                ours[count % BLOCK] = (offset as u32, first_address + row as u32);
                count += usize::from((offset < part.len() as u64) & is_valid(&column.nulls, row));
            }
            visit(&mut ours[..count]);
        }
    }
}
