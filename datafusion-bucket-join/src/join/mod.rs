//! Joins that leave bucketed inputs where they are.
//!
//! A *region* is a subtree whose nodes all have one partition for each group of buckets: pinned
//! scans, bucket exchanges, filters, projections, joins and aggregates. Its top node runs the groups
//! one after another, in as many partitions as the plan had there before.
//!
//! ```text
//! HashJoinExec: mode=Partitioned             SegmentedHashJoinExec: mode=BucketShuffle   (top)
//!   RepartitionExec: Hash([c.k])               BucketExchangeExec: c.k
//!     c                                          c
//!   HashJoinExec: mode=Partitioned      =>     SegmentedHashJoinExec: mode=Colocated
//!     RepartitionExec: Hash([a.k])               BucketScanExec: a, pinned
//!       BucketScanExec: a                        BucketScanExec: b, pinned
//!     RepartitionExec: Hash([b.k])
//!       BucketScanExec: b
//! ```
//!
//! No node declares the layout to DataFusion. It is derived from the plan, once to choose the joins
//! (`planning`) and once more to check the result (`exec::check`), both by the rules in `layout`.

mod exec;
mod layout;
mod planning;

use crate::scan::UnusedLayout;
pub use exec::{BucketAggregateExec, BucketExchangeExec, BucketRoute, Pairing};
pub(crate) use layout::source_column;
pub use layout::{Placement, Side};
pub use planning::{Replicator, use_bucket_joins, use_bucket_joins_across};
