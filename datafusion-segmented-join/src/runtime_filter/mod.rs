//! Drops probe rows at their scan, before the joins, aggregates and exchanges in between work on them.
//!
//! ```text
//! SegmentedHashJoinExec: on=[(p_partkey, l_partkey)]     publishes its set of p_partkey
//!   part, filtered
//!   AggregateExec: gby=[l_partkey]
//!     RuntimeFilterExec: l_partkey in p_partkey          tests each row against it
//!       lineitem
//! ```
//!
//! The join still compares every row, so a filter may always let a row pass: before the set is there,
//! after a spill, or because it rejects too little to pay.

mod channel;
mod descent;
mod exec;
mod parquet;
mod placement;
mod sieve;

pub(crate) use channel::{Publication, Publisher};
pub use exec::RuntimeFilterExec;
pub use placement::add_runtime_filters;

/// One key's filter, as a node beneath the join sees it.
#[derive(Clone, Debug)]
struct Filter {
    /// Names the join's [`Publication`].
    id: u64,
    /// The build key, for `EXPLAIN`.
    source: String,
    column: usize,
    saves: Saving,
}

/// The most that lies between a filter and its join.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Saving {
    /// Nothing: only a scan that skips decoding gains.
    Decoding,
    /// A predicate.
    Predicate,
    /// A join, aggregate, sort or exchange.
    Operator,
    /// The node beneath has lost some of the rows that the set rejects, so what it makes of the others
    /// is wrong, and could make an expression fail. This filter never rests.
    FalseErrors,
}
