//! The candidates of a range join: for each probe row, a stretch of the sorted build rows.

use std::hint::select_unpredictable;

use datafusion::arrow::buffer::NullBuffer;
use datafusion::common::Result;

use super::{AHEAD, MaxTree, RangeIndex};
use crate::condition::Bound;
use crate::hardware::prefetch;
use crate::table::by_key::KeyLookup;
use crate::table::candidates::{Candidates, Matched, Pairs, Probe, is_settled};
use crate::table::{Hits, Index};

pub struct RangeCandidates<'a> {
    index: &'a RangeIndex,
    lookup: Option<KeyLookup<'a>>,
    matched: Option<Matched<'a>>,
    /// The probe rows that have candidates left, in order.
    stretches: Vec<Stretch>,
    /// By probe row, what a candidate's value in the tree must reach.
    floors: Vec<u64>,
    /// Whether each stretch is one row, which is known to reach its floor.
    are_single: bool,
    per_row: usize,
    /// The next stretch, and how many candidates it has given in this pass.
    cursor: (usize, usize),
}

#[derive(Clone, Copy)]
struct Stretch {
    row: u32,
    from: u32,
    to: u32,
}

impl<'a> RangeCandidates<'a> {
    pub fn new(
        index: &'a RangeIndex,
        keys: Option<&'a Index>,
        matched: Option<Matched<'a>>,
    ) -> Self {
        Self {
            index,
            lookup: keys.map(KeyLookup::new),
            matched,
            stretches: Vec::new(),
            floors: Vec::new(),
            are_single: false,
            per_row: 0,
            cursor: (0, 0),
        }
    }

    /// The probe rows that have a group, and in place of entries those groups.
    fn groups(&mut self, probe: Probe) -> Hits {
        let Some(lookup) = &mut self.lookup else {
            let rows = probe.operands.num_rows();
            return Hits {
                rows: (0..rows as u32).collect(),
                entries: vec![0; rows],
            };
        };
        lookup.find(probe);
        let mut hits = std::mem::take(&mut lookup.hits);
        for entry in &mut hits.entries {
            *entry = self.index.group_of[lookup.index.groups.rows(entry)[0] as usize];
        }
        hits
    }

    /// Settles each stretch in which no row after the first can match, and drops the empty ones.
    fn narrow(&mut self) {
        let (mut kept, mut longest) = (0, 0);
        for at in 0..self.stretches.len() {
            let mut stretch = self.stretches[at];
            let later = self.stretches.get(at + AHEAD).unwrap_or(&stretch).from as usize;
            prefetch(&self.index.addresses, later);
            if let Some(ends) = &self.index.ends {
                ends.prefetch(later);
                // An empty stretch may lie at the very end, and stays empty whatever it reads.
                let first = (stretch.from as usize).min(self.index.addresses.len() - 1);
                let ((end, beyond), floor) = (ends.leaf(first), self.floors[stretch.row as usize]);
                let is_last = (beyond < floor) | (stretch.to == stretch.from + 1);
                let settled = stretch.to.min(stretch.from + u32::from(end >= floor));
                stretch.to = select_unpredictable(is_last, settled, stretch.to);
            }
            let length = stretch.to.saturating_sub(stretch.from);
            longest = length.max(longest);
            self.stretches[kept] = stretch;
            kept += usize::from(length > 0);
        }
        self.stretches.truncate(kept);
        self.are_single = longest <= 1;
    }

    /// Adds up to `room` rows of `stretch` that reach its floor. Returns where to go on.
    #[inline(always)]
    fn pick(&self, ends: &MaxTree, stretch: Stretch, room: usize, pairs: &mut Pairs) -> u32 {
        let (mut at, to) = (stretch.from as usize, stretch.to as usize);
        let (floor, full) = (self.floors[stretch.row as usize], pairs.len() + room);
        while at < to && pairs.len() < full {
            let (end, beyond) = ends.leaf(at);
            if end >= floor {
                let address = self.index.addresses[at];
                match self.matched {
                    Some(matched) if matched.visited.contains(address) => ends.retire(at),
                    Some(matched) if matched.is_exact => {
                        pairs.push(address, stretch.row);
                        ends.retire(at);
                    }
                    _ => pairs.push(address, stretch.row),
                }
            }
            at = match (beyond < floor, end >= floor) {
                (true, _) => to,
                (false, true) => at + 1,
                (false, false) => ends.seek(at + 1, to, floor),
            };
        }
        at as u32
    }
}

impl Candidates for RangeCandidates<'_> {
    fn look_up(&mut self, probe: Probe) -> Result<usize> {
        let (index, bounds) = (self.index, &self.index.bounds);
        self.stretches.clear();
        if index.addresses.is_empty() {
            return Ok(0);
        }
        let mut valid = None;
        let mut codes = |bound: &Option<Bound>, scale: usize| -> Result<Option<Vec<u64>>> {
            let Some(bound) = bound else { return Ok(None) };
            let codes = index.scales[scale].of_probe(bound, probe.operands)?;
            valid = NullBuffer::union(valid.as_ref(), codes.valid.as_ref());
            Ok(Some(codes.values))
        };
        let (lower, upper) = (codes(&bounds.lower, 0)?, codes(&bounds.upper, 0)?);
        self.floors = match (codes(&bounds.other, 1)?, &index.ends) {
            (Some(floors), _) => floors,
            (None, Some(_)) => vec![1; probe.operands.num_rows()],
            (None, None) => Vec::new(),
        };
        let mut hits = self.groups(probe);
        if let Some(valid) = &valid {
            hits.retain_valid(valid);
        }

        let whole = hits.rows.iter().zip(&hits.entries).map(|(&row, &group)| {
            let positions = index.sorted.positions(group);
            Stretch {
                row,
                from: positions.start,
                to: positions.end,
            }
        });
        self.stretches.extend(whole);
        let (rows, mut found) = (hits.rows.iter().map(|&row| row as usize), Vec::new());
        if let Some(codes) = lower {
            let targets: Vec<_> = rows.clone().map(|row| codes[row]).collect();
            index.sorted.search(&hits.entries, &targets, &mut found);
            (self.stretches.iter_mut().zip(&found)).for_each(|(it, &from)| it.from = from);
        }
        if let Some(codes) = upper {
            // These codes run against the order. The first to fail is the complement plus one, which
            // wraps to zero if none fails.
            let targets: Vec<_> = rows.map(|row| codes[row].wrapping_neg()).collect();
            index.sorted.search(&hits.entries, &targets, &mut found);
            for ((stretch, &to), target) in self.stretches.iter_mut().zip(&found).zip(targets) {
                stretch.to = if target == 0 { stretch.to } else { to };
            }
        }
        self.narrow();
        self.per_row = 0;
        Ok(self.stretches.len())
    }

    fn start_pass(&mut self, per_row: usize, settled: &[bool]) -> bool {
        if self.per_row > 0 || !settled.is_empty() {
            (self.stretches).retain(|it| it.from < it.to && !is_settled(settled, it.row));
        }
        (self.per_row, self.cursor) = (per_row, (0, 0));
        !self.stretches.is_empty()
    }

    fn next(&mut self, limit: usize, pairs: &mut Pairs) -> Option<u32> {
        pairs.clear();
        let index = self.index;
        if self.are_single || self.per_row == 1 && index.ends.is_none() {
            let stretches = self.stretches.iter();
            (pairs.build).extend(
                stretches
                    .clone()
                    .map(|it| index.addresses[it.from as usize]),
            );
            pairs.probe.extend(stretches.map(|it| it.row));
            self.stretches.iter_mut().for_each(|it| it.from += 1);
            return None;
        }
        let (mut at, mut given) = self.cursor;
        while at < self.stretches.len() && pairs.len() < limit {
            let (stretch, before) = (self.stretches[at], pairs.len());
            let room = (limit - before).min(self.per_row - given);
            let from = match &index.ends {
                Some(ends) => self.pick(ends, stretch, room, pairs),
                None => {
                    let count = room.min((stretch.to - stretch.from) as usize);
                    pairs.extend(
                        &index.addresses[stretch.from as usize..],
                        count,
                        stretch.row,
                    );
                    stretch.from + count as u32
                }
            };
            self.stretches[at].from = from;
            given += pairs.len() - before;
            if from == stretch.to || given == self.per_row {
                (at, given) = (at + 1, 0);
            }
        }
        self.cursor = (at, given);
        self.stretches.get(at).map(|it| it.row)
    }
}
