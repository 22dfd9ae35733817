//! The index of range joins and as-of joins: the build rows of each key, sorted by one value.
//!
//! Each bound becomes a comparison of two 64-bit [`codes`]. A probe row searches for its first bound,
//! and for a second one on the same value, which gives it a stretch of the sorted rows. A bound on
//! another value picks from that stretch through a [`max_tree`], which skips the rows that fail it.
//!
//! For `t >= lo AND t <= hi` the rows are sorted by `lo`, downwards. With `t = 25`:
//!
//! ```text
//! lo      40   30 | 20   10    0         the search stops at the first lo <= 25
//! hi      45   35 | 27   12   99         the tree steps from 27 straight to 99
//! ```
//!
//! So a probe takes one search, and a climb of the tree for each match, whatever the lengths of the
//! intervals. Disjoint intervals never need the tree.

mod build;
mod codes;
mod max_tree;
mod probe;
mod search;

pub use build::{order_columns, order_converter};
use codes::Scale;
use max_tree::MaxTree;
use probe::RangeCandidates;
use search::SortedGroups;

use super::candidates::{Candidates, Matched, PairIndex};
use super::{Index, TableKind};
use crate::condition::Bounds;

/// What the index takes for each row at the peak of its build.
pub const RANGE_BYTES_PER_ROW: usize = 56;

/// How many rows ahead a loop asks for what it will read at random.
const AHEAD: usize = 32;

pub struct RangeIndex {
    bounds: Bounds,
    /// For `lower` and `upper`, then for `other`.
    scales: [Scale; 2],
    /// By the address of a key's first row, that key's group. Empty if the join has no keys.
    group_of: Vec<u32>,
    sorted: SortedGroups,
    addresses: Vec<u32>,
    ends: Option<MaxTree>,
}

impl PairIndex for RangeIndex {
    fn kind(&self) -> TableKind {
        match self.bounds.other {
            Some(_) => TableKind::Interval,
            None => TableKind::Sorted,
        }
    }

    fn bytes(&self) -> usize {
        self.scales.iter().map(Scale::bytes).sum::<usize>()
            + size_of_val(&self.group_of[..])
            + self.sorted.bytes()
            + size_of_val(&self.addresses[..])
            + self.ends.as_ref().map_or(0, MaxTree::bytes)
    }

    fn candidates<'a>(
        &'a self,
        keys: Option<&'a Index>,
        matched: Option<Matched<'a>>,
    ) -> Box<dyn Candidates + 'a> {
        Box::new(RangeCandidates::new(self, keys, matched))
    }
}
