//! The candidates of an equi-join: the build rows with the probe row's key.

use datafusion::common::{HashSet, Result};

use super::candidates::{Candidates, Matched, Pairs, Probe, is_settled};
use super::{Hits, Index, Keys};

/// Groups are scattered, but each is longer than a row, so a shorter look ahead will do.
const GROUP_PREFETCH_DISTANCE: usize = 12;
/// Pairing a shorter group again costs less than remembering it.
const MIN_REMEMBERED_GROUP: usize = 16;

/// Finds the keys of batch after batch.
pub struct KeyLookup<'a> {
    pub index: &'a Index,
    pub hits: Hits,
    /// Whether many rows of the last batch found no key.
    expect_misses: bool,
}

impl<'a> KeyLookup<'a> {
    pub fn new(index: &'a Index) -> Self {
        Self {
            index,
            hits: Hits::default(),
            expect_misses: false,
        }
    }

    pub fn find(&mut self, probe: Probe) {
        let keys = Keys::new(probe.keys.0, probe.keys.1);
        self.index.find(&keys, self.expect_misses, &mut self.hits);
        self.expect_misses = 4 * self.hits.rows.len() < 3 * keys.rows;
    }
}

pub struct ByKey<'a> {
    lookup: KeyLookup<'a>,
    /// The positions in each group that this pass covers.
    window: (usize, usize),
    /// The next hit, and the next position in its group.
    cursor: (usize, usize),
    /// Whether a group goes on after the window.
    has_more: bool,
    /// The groups that were given already, if once is enough.
    given: Option<HashSet<u32>>,
}

impl<'a> ByKey<'a> {
    pub fn new(index: &'a Index, matched: Option<Matched>) -> Self {
        Self {
            lookup: KeyLookup::new(index),
            window: (0, 0),
            cursor: (0, 0),
            has_more: false,
            given: matched.is_some_and(|it| it.is_exact).then(HashSet::new),
        }
    }
}

impl Candidates for ByKey<'_> {
    fn look_up(&mut self, probe: Probe) -> Result<usize> {
        self.lookup.find(probe);
        (self.window, self.has_more) = ((0, 0), true);
        Ok(self.lookup.hits.rows.len())
    }

    fn start_pass(&mut self, per_row: usize, settled: &[bool]) -> bool {
        let (hits, groups) = (&mut self.lookup.hits, &self.lookup.index.groups);
        let done = self.window.1;
        if !std::mem::take(&mut self.has_more) {
            hits.clear();
        } else if done > 0 || !settled.is_empty() {
            hits.retain_from(0, |row, entry| {
                !is_settled(settled, row) && groups.rows(&entry).len() > done
            });
        } else if let Some(given) = &mut self.given {
            hits.retain_from(0, |_, entry| {
                groups.rows(&entry).len() < MIN_REMEMBERED_GROUP || given.insert(entry)
            });
        }
        self.window = (done, done.saturating_add(per_row));
        self.cursor = (0, done);
        !hits.rows.is_empty()
    }

    fn next(&mut self, limit: usize, pairs: &mut Pairs) -> Option<u32> {
        pairs.clear();
        let (hits, groups) = (&mut self.lookup.hits, &self.lookup.index.groups);
        if groups.is_empty() {
            std::mem::swap(&mut pairs.build, &mut hits.entries);
            std::mem::swap(&mut pairs.probe, &mut hits.rows);
            return None;
        }
        let ((mut hit, mut taken), (start, end)) = (self.cursor, self.window);
        let mut longest = 0;
        while hit < hits.rows.len() && pairs.len() < limit {
            if let Some(&ahead) = hits.entries.get(hit + GROUP_PREFETCH_DISTANCE) {
                groups.prefetch(ahead);
            }
            let (tail, len) = groups.rows_and_beyond(&hits.entries[hit]);
            longest = len.max(longest);
            let rest = len.min(end) - taken;
            let count = rest.min(limit - pairs.len());
            pairs.extend(&tail[taken..], count, hits.rows[hit]);
            (hit, taken) = match count == rest {
                true => (hit + 1, start),
                false => (hit, taken + count),
            };
        }
        self.has_more |= longest > end;
        self.cursor = (hit, taken);
        hits.rows.get(hit).copied()
    }

    fn hits(&self) -> Option<&Hits> {
        Some(&self.lookup.hits)
    }
}
