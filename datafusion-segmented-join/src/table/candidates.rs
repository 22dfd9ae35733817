//! What the prober asks of an index: the candidate pairs of a batch.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;

use super::{Hits, Index, TableKind, Visited};

/// Addresses of build rows, each with a row of the probe batch.
#[derive(Default)]
pub struct Pairs {
    pub build: Vec<u32>,
    pub probe: Vec<u32>,
}

impl Pairs {
    pub fn len(&self) -> usize {
        self.build.len()
    }

    pub fn clear(&mut self) {
        self.build.clear();
        self.probe.clear();
    }

    #[inline(always)]
    pub fn push(&mut self, build: u32, probe: u32) {
        self.build.push(build);
        self.probe.push(probe);
    }

    /// Pairs probe row `row` with the first `count` of `addresses`.
    #[inline(always)]
    pub fn extend(&mut self, addresses: &[u32], count: usize, row: u32) {
        /// Up to this many are copied as one fixed-size block.
        const SHORT: usize = 8;
        let end = self.len() + count;
        match addresses.first_chunk::<SHORT>() {
            Some(block) if count <= SHORT => {
                self.build.extend_from_slice(block);
                self.probe.extend_from_slice(&[row; SHORT]);
                self.build.truncate(end);
                self.probe.truncate(end);
            }
            _ if count == 1 => self.push(addresses[0], row),
            _ => {
                self.build.extend_from_slice(&addresses[..count]);
                self.probe.resize(end, row);
            }
        }
    }
}

/// One batch of probe rows.
#[derive(Clone, Copy)]
pub struct Probe<'a> {
    /// A batch, and its columns that are keys.
    pub keys: (&'a RecordBatch, &'a [usize]),
    /// The same rows as [`Operands::view`](crate::condition::Operands::view) gives them.
    pub operands: &'a RecordBatch,
}

/// For a join that asks only which build rows match. An index may leave out those known to.
#[derive(Clone, Copy)]
pub struct Matched<'a> {
    pub visited: &'a Visited,
    /// Whether every candidate is a match.
    pub is_exact: bool,
}

/// Gives one prober the pairs that may match, batch by batch. It gives each pair at most once.
///
/// A batch is read in *passes*. Most joins make one, over all candidates. A join that needs one match
/// for each probe row takes a few candidates of each, then more of the rows that had none.
pub trait Candidates: Send {
    /// Moves on to another batch, and returns how many of its rows have candidates.
    fn look_up(&mut self, probe: Probe) -> Result<usize>;

    /// Starts a pass over the next `per_row` candidates of each row that is not `settled`, which may
    /// be empty. Returns false if there are none.
    fn start_pass(&mut self, per_row: usize, settled: &[bool]) -> bool;

    /// Replaces `pairs` with the next of this pass, in probe order. There are about `limit` at most,
    /// or one for each probe row. Returns the first row that may have more, or `None` at the end.
    fn next(&mut self, limit: usize, pairs: &mut Pairs) -> Option<u32>;

    /// What [`Self::look_up`] found, if the candidates are whole groups of the table's keys.
    fn hits(&self) -> Option<&Hits> {
        None
    }
}

/// An index that narrows the pairs with equal keys, by the join's filter.
pub trait PairIndex: Send + Sync {
    fn kind(&self) -> TableKind;

    fn bytes(&self) -> usize;

    /// `keys` is the index on the equal keys that this one was built beside, if there are any.
    fn candidates<'a>(
        &'a self,
        keys: Option<&'a Index>,
        matched: Option<Matched<'a>>,
    ) -> Box<dyn Candidates + 'a>;
}

pub fn is_settled(settled: &[bool], row: u32) -> bool {
    settled.get(row as usize) == Some(&true)
}
