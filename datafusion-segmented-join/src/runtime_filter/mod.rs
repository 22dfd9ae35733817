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
//! A range join publishes the least or greatest value of a bound instead, which also prunes Parquet.
//!
//! The join still compares every row, so a filter may always let a row pass: before the set is there,
//! after a spill, or because it rejects too little to pay.

mod channel;
mod evaluator;
mod exec;
mod key;
mod parquet;
mod threshold;

use datafusion_joins_common::node::Saving;

pub use channel::{Offer, Publication, Publisher};
pub use exec::RuntimeFilterExec;
pub use key::{filtered_column, is_filterable};
pub use parquet::{can_filter as can_filter_in_scan, can_prune};
pub use threshold::comparison_of;

/// One key's filter, as a node beneath the join sees it.
#[derive(Clone, Debug)]
pub struct Filter {
    /// Names the join's [`Publication`].
    pub id: u64,
    /// What the column is tested against, for `EXPLAIN`.
    pub test: String,
    /// Whether it tests against a threshold, and not a set of keys.
    pub is_threshold: bool,
    pub column: usize,
    /// The most work that lies between the filter and its join.
    pub saves: Saving,
    /// The same filter runs beneath the input, whose output is therefore wrong for the keys that it
    /// rejects. Those rows could make an expression fail, so this filter never backs off.
    pub must_recheck: bool,
}
