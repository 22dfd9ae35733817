//! The candidates of a nested loop: every build row.

use datafusion::common::Result;

use super::Table;
use super::candidates::{Candidates, Matched, Pairs, Probe, is_settled};

/// A build row, by its segment and its position there.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct Place {
    segment: usize,
    row: usize,
}

pub struct AllPairs<'a> {
    table: &'a Table,
    matched: Option<Matched<'a>>,
    rows: Vec<u32>,
    /// The build rows that this pass covers.
    window: (Place, Place),
    /// The next of `rows`, and its next build row.
    cursor: (usize, Place),
    /// Whether the current row has had a candidate.
    has_any: bool,
}

impl<'a> AllPairs<'a> {
    pub fn new(table: &'a Table, matched: Option<Matched<'a>>) -> Self {
        Self {
            table,
            matched,
            rows: Vec::new(),
            window: Default::default(),
            cursor: Default::default(),
            has_any: false,
        }
    }

    /// The place `count` rows after `place`, or the end.
    fn after(&self, Place { mut segment, row }: Place, count: usize) -> Place {
        let mut row = row.saturating_add(count);
        while let Some(current) = self.table.segments.get(segment) {
            if row < current.batch.num_rows() {
                return Place { segment, row };
            }
            (segment, row) = (segment + 1, row - current.batch.num_rows());
        }
        Place { segment, row: 0 }
    }
}

impl Candidates for AllPairs<'_> {
    fn look_up(&mut self, probe: Probe) -> Result<usize> {
        let rows = probe.keys.0.num_rows() * usize::from(!self.table.is_empty());
        self.rows.clear();
        self.rows.extend(0..rows as u32);
        self.window = Default::default();
        Ok(rows)
    }

    fn start_pass(&mut self, per_row: usize, settled: &[bool]) -> bool {
        let start = self.window.1;
        self.window = (start, self.after(start, per_row));
        let is_over = start == self.window.1;
        self.rows
            .retain(|&row| !is_over && !is_settled(settled, row));
        (self.cursor, self.has_any) = ((0, start), false);
        !self.rows.is_empty()
    }

    fn next(&mut self, limit: usize, pairs: &mut Pairs) -> Option<u32> {
        pairs.clear();
        let ((mut at, mut place), (start, end)) = (self.cursor, self.window);
        while at < self.rows.len() && pairs.len() < limit {
            let addresses = self.table.addresses(place.segment);
            let last = match place.segment == end.segment {
                true => end.row,
                false => addresses.len(),
            };
            let count = (last - place.row).min(limit);
            let first = addresses.start + place.row as u32;
            let count = match self.matched {
                Some(matched) => {
                    let unmatched = matched.visited.absent(first..first + count as u32);
                    pairs.build.extend(unmatched);
                    count
                }
                None => {
                    let count = count.min(limit - pairs.len());
                    pairs.build.extend(first..first + count as u32);
                    count
                }
            };
            self.has_any |= pairs.build.len() > pairs.probe.len();
            pairs.probe.resize(pairs.build.len(), self.rows[at]);
            place = self.after(place, count);
            if place >= end {
                // Once every build row has matched, no other probe row can change anything.
                let has_any = std::mem::take(&mut self.has_any);
                (at, place) = (if has_any { at + 1 } else { self.rows.len() }, start);
            }
        }
        self.cursor = (at, place);
        self.rows.get(at).copied()
    }
}
