//! The order of our rules, among themselves and among DataFusion's.

use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::limited_distinct_aggregation::LimitedDistinctAggregation;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;

/// Our rules, in the order in which a query meets them, whatever the order of installing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Step {
    /// The watchdog judges the shape of each join.
    WatchdogShapes,
    /// Replicated reads notice `now()` before it is folded into a literal.
    ClockWatch,
    /// The watchdog judges sizes. A join that statistics answer for is gone by then.
    WatchdogSizes,
    /// Orders joins and chooses build sides. DataFusion's `JoinSelection` would undo that, and its
    /// later rules tie joins to exchanges, sorts and dynamic filters.
    JoinOrder,
    /// On a cluster, chooses each join's mode by the bytes that it would move.
    BroadcastOrShuffle,
    /// Removes the exchanges that a bucket layout makes needless.
    BucketJoin,
    /// Reads small remote build sides through the cache.
    ReplicatedRead,
    /// On a cluster, stands in for the two steps before it and the one after it.
    ClusterJoins,
    /// Puts our operator in place of each hash join that is left, and adds runtime filters.
    SegmentedJoin,
}

/// One of a session's three lists of rules.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum List {
    Analyzer,
    Logical,
    Physical,
}

/// Where a step goes among the rules that are not ours.
pub(super) enum Place {
    First,
    Last,
    /// Or first, if that rule is missing.
    After(String),
    /// Before the first of these, or last if all are missing.
    Before(Vec<String>),
}

impl Step {
    pub(super) const ALL: &[Self] = &[
        Self::WatchdogShapes,
        Self::ClockWatch,
        Self::WatchdogSizes,
        Self::JoinOrder,
        Self::BroadcastOrShuffle,
        Self::BucketJoin,
        Self::ReplicatedRead,
        Self::ClusterJoins,
        Self::SegmentedJoin,
    ];

    /// What the step's rule must give as its name. `EXPLAIN VERBOSE` shows it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::WatchdogShapes | Self::WatchdogSizes => "join_watchdog",
            Self::ClockWatch | Self::ReplicatedRead => "replicated_read",
            Self::JoinOrder => "join_order",
            Self::BroadcastOrShuffle => "broadcast_or_shuffle",
            Self::BucketJoin => "bucket_join",
            Self::ClusterJoins => "cluster_joins",
            Self::SegmentedJoin => "segmented_join",
        }
    }

    pub(super) fn position(self) -> (List, Place) {
        let physical = |place| (List::Physical, place);
        match self {
            Self::WatchdogShapes => (List::Analyzer, Place::Last),
            Self::ClockWatch => (List::Logical, Place::First),
            Self::WatchdogSizes => physical(Place::After(name_of(AggregateStatistics::new()))),
            Self::JoinOrder => physical(Place::Before(vec![
                name_of(LimitedDistinctAggregation::new()),
                name_of(FilterPushdown::new()),
                name_of(EnsureRequirements::new()),
            ])),
            Self::BroadcastOrShuffle => {
                physical(Place::Before(vec![name_of(EnsureRequirements::new())]))
            }
            Self::BucketJoin | Self::ReplicatedRead | Self::ClusterJoins | Self::SegmentedJoin => {
                physical(Place::Before(vec![name_of(SanityCheckPlan::new())]))
            }
        }
    }
}

fn name_of(rule: impl PhysicalOptimizerRule) -> String {
    rule.name().to_owned()
}
