//! How a join's inputs are laid out over partitions.

use std::any::Any;
use std::fmt::{Debug, Display};

use datafusion::common::Result;
use datafusion::physical_plan::joins::HashJoinExec;

/// The `mode=` that `EXPLAIN` shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JoinMode {
    /// One table, built by all partitions at once. Neither input needs an exchange.
    Shared,
    /// One table for each partition of two inputs that are partitioned by the keys.
    Partitioned,
    /// One table for each bucket of two inputs that are bucketed alike.
    Colocated,
    /// One table for each bucket; one input stays, and the other is routed by its hash.
    BucketShuffle,
}

/// The `index=` that `EXPLAIN` shows: how a probe row finds its build rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JoinIndex {
    /// By equal keys.
    Hash,
    /// By a search among the sorted rows of its key, for one or two inequalities.
    Range,
    /// As for [`Self::Range`], up to the first match.
    AsOf,
    /// By an index for each branch of an `OR`.
    Or,
    /// By trying all of them.
    NestedLoop,
}

/// What a join's output keeps of its probe input's layout. A join that guarantees less runs faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guarantees {
    /// Output follows the order of the probe rows. That costs a merge after a spill.
    pub order: bool,
    /// A row leaves by the partition that its probe row came by.
    pub partitioning: bool,
}

impl Guarantees {
    /// Both guarantees.
    pub const ALL: Self = Self {
        order: true,
        partitioning: true,
    };
    /// Neither.
    pub const NONE: Self = Self {
        order: false,
        partitioning: false,
    };
}

/// Vouches that two inputs can be joined partition by partition, and says in which order.
///
/// Its [`Display`] form appears in `EXPLAIN`, after the mode.
pub trait BucketPairing: Any + Debug + Display + Send + Sync {
    /// [`JoinMode::Colocated`] or [`JoinMode::BucketShuffle`].
    fn mode(&self) -> JoinMode;

    /// For each output partition, the input partitions that it joins, one after another. An input
    /// partition that is not listed is not read.
    fn schedule(&self) -> &[Vec<usize>];

    /// Fails unless equal keys of `join`'s inputs still lie in partitions of the same number.
    fn check(&self, join: &HashJoinExec) -> Result<()>;
}
