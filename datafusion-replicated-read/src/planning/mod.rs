//! Choosing replicated reads, and checking versions while a query is planned.

mod clock;
mod planner;
mod probed;
mod query;
mod rule;
mod verdict;

pub(crate) use clock::ClockWatch;
pub(crate) use planner::VersionCheckingPlanner;
pub(crate) use query::Query;
pub(crate) use rule::optimize;
pub use rule::{replica_for_workers, replicate_for_workers, use_replicated_reads};
pub use verdict::{JoinVerdict, replication_verdicts};
