//! The order of our rules, among themselves and among DataFusion's.

use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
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
    /// Refuses a plan that is too deep, before any rule spends time on it.
    LimitDepth,
    /// Brings back the statement that [`Self::DeferSubqueries`] put away.
    ResumeSubqueries,
    /// Takes over `DELETE` and `COPY` for bucketed tables.
    BucketedStatements,
    /// Repairs `USING`, `EXCEPT ALL`, `DELETE` and their kin, while they have the SQL planner's shapes.
    RestoreMeaning,
    /// Types the outer columns that the SQL planner took for fields of an inner column.
    OuterAliases,
    /// Casts a decimal to the float that it is compared with, before DataFusion casts the float.
    DecimalFloatKeys,
    /// Makes the readers of a volatile CTE share one run, before unnesting hides any of them.
    VolatileCtes,
    /// Makes the readers of a repeated aggregate share one run.
    ShareSubplans,
    /// Turns subqueries into joins.
    UnnestSubqueries,
    /// Compares a difference of timestamps with an interval by their lengths.
    IntervalLengths,
    /// The watchdog judges the shape of each join.
    WatchdogShapes,
    /// Hides a statement with a subquery from `PREPARE`, which would optimize it unanalyzed.
    DeferSubqueries,
    /// [`Self::RestoreMeaning`] for `PREPARE`, which runs no analyzer.
    RestorePreparedMeaning,
    /// Replicated reads notice `now()` before it is folded into a literal.
    ClockWatch,
    /// Removes the group keys that DataFusion added to those of the query.
    ImplicitGroupKeys,
    /// Keeps the physical planner, or a second analysis, from misreading the optimized plan.
    KeepMeaning,
    /// Makes Parquet's bounds of floats inexact, since they leave NaN out.
    FloatBounds,
    /// Turns piecewise merge joins, which lose rows, into nested loops.
    PiecewiseJoins,
    /// Turns the null-safe equalities in a hash join's filter into keys.
    MixedNullKeys,
    /// The watchdog judges sizes. A join that statistics answer for is gone by then.
    WatchdogSizes,
    /// Orders joins and chooses build sides. DataFusion's `JoinSelection` would undo that, and its
    /// later rules tie joins to exchanges, sorts and dynamic filters.
    JoinOrder,
    /// Judges the joins in the order and shape in which our operator will run them.
    WatchdogOrdered,
    /// Hides the orders and constants that joins claim falsely, once the joins have their places.
    FalseOrderings,
    /// On a cluster, chooses each join's mode by the bytes that it would move.
    BroadcastOrShuffle,
    /// Keeps the filters that a NaN could pass from pruning.
    FloatFilters,
    /// Sorts again above a union whose order DataFusion has lost.
    SortedUnions,
    /// Removes the exchanges that a bucket layout makes needless.
    BucketJoin,
    /// Reads small remote build sides through the cache.
    ReplicatedRead,
    /// On a cluster, stands in for the two steps before it and the one after it.
    ClusterJoins,
    /// Puts our operator in place of each join that is left, and adds runtime filters.
    SegmentedJoin,
    /// Puts each shared subplan beneath its first reader, for `EXPLAIN`.
    ShowSharedPlans,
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
        Self::LimitDepth,
        Self::ResumeSubqueries,
        Self::BucketedStatements,
        Self::RestoreMeaning,
        Self::OuterAliases,
        Self::DecimalFloatKeys,
        Self::VolatileCtes,
        Self::ShareSubplans,
        Self::UnnestSubqueries,
        Self::IntervalLengths,
        Self::WatchdogShapes,
        Self::DeferSubqueries,
        Self::RestorePreparedMeaning,
        Self::ClockWatch,
        Self::ImplicitGroupKeys,
        Self::KeepMeaning,
        Self::FloatBounds,
        Self::PiecewiseJoins,
        Self::MixedNullKeys,
        Self::WatchdogSizes,
        Self::JoinOrder,
        Self::WatchdogOrdered,
        Self::FalseOrderings,
        Self::BroadcastOrShuffle,
        Self::FloatFilters,
        Self::SortedUnions,
        Self::BucketJoin,
        Self::ReplicatedRead,
        Self::ClusterJoins,
        Self::SegmentedJoin,
        Self::ShowSharedPlans,
    ];

    /// What the step's rule must give as its name. `EXPLAIN VERBOSE` shows it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::RestoreMeaning | Self::RestorePreparedMeaning => "restore_meaning",
            Self::LimitDepth => "limit_depth",
            Self::KeepMeaning => "keep_meaning",
            Self::ResumeSubqueries => "resume_subqueries",
            Self::BucketedStatements => "bucketed_statements",
            Self::OuterAliases => "outer_aliases",
            Self::UnnestSubqueries => "unnest_subqueries",
            Self::DeferSubqueries => "defer_subqueries",
            Self::WatchdogShapes | Self::WatchdogSizes => "join_watchdog",
            Self::ClockWatch | Self::ReplicatedRead => "replicated_read",
            Self::DecimalFloatKeys => "decimal_float_keys",
            Self::ImplicitGroupKeys => "implicit_group_keys",
            Self::IntervalLengths => "interval_lengths",
            Self::FloatBounds => "float_bounds",
            Self::FloatFilters => "float_filters",
            Self::PiecewiseJoins => "piecewise_joins",
            Self::MixedNullKeys => "mixed_null_keys",
            Self::FalseOrderings => "false_orderings",
            Self::SortedUnions => "sorted_unions",
            Self::JoinOrder => "join_order",
            Self::WatchdogOrdered => "ordered_join_watchdog",
            Self::BroadcastOrShuffle => "broadcast_or_shuffle",
            Self::BucketJoin => "bucket_join",
            Self::ClusterJoins => "cluster_joins",
            Self::SegmentedJoin => "segmented_join",
            Self::VolatileCtes => "volatile_ctes",
            Self::ShareSubplans => "share_subplans",
            Self::ShowSharedPlans => "show_shared_plans",
        }
    }

    pub(super) fn position(self) -> (List, Place) {
        let physical = |place| (List::Physical, place);
        match self {
            Self::LimitDepth | Self::RestoreMeaning | Self::BucketedStatements => {
                (List::Analyzer, Place::First)
            }
            Self::RestorePreparedMeaning => (List::Logical, Place::First),
            Self::KeepMeaning => (List::Logical, Place::Last),
            Self::DecimalFloatKeys => (
                List::Analyzer,
                Place::Before(vec![TypeCoercion::new().name().to_owned()]),
            ),
            Self::ResumeSubqueries | Self::OuterAliases => (List::Analyzer, Place::First),
            Self::DeferSubqueries => (List::Logical, Place::First),
            Self::VolatileCtes
            | Self::ShareSubplans
            | Self::UnnestSubqueries
            | Self::IntervalLengths
            | Self::WatchdogShapes => (List::Analyzer, Place::Last),
            Self::ClockWatch | Self::ImplicitGroupKeys => (List::Logical, Place::First),
            Self::FloatBounds => physical(Place::Before(vec![name_of(AggregateStatistics::new())])),
            Self::PiecewiseJoins | Self::MixedNullKeys | Self::WatchdogSizes => {
                physical(Place::After(name_of(AggregateStatistics::new())))
            }
            Self::JoinOrder | Self::WatchdogOrdered => physical(Place::Before(vec![
                name_of(LimitedDistinctAggregation::new()),
                name_of(FilterPushdown::new()),
                name_of(EnsureRequirements::new()),
            ])),
            Self::FalseOrderings | Self::BroadcastOrShuffle => {
                physical(Place::Before(vec![name_of(EnsureRequirements::new())]))
            }
            Self::FloatFilters
            | Self::SortedUnions
            | Self::BucketJoin
            | Self::ReplicatedRead
            | Self::ClusterJoins
            | Self::SegmentedJoin
            | Self::ShowSharedPlans => {
                physical(Place::Before(vec![name_of(SanityCheckPlan::new())]))
            }
        }
    }
}

fn name_of(rule: impl PhysicalOptimizerRule) -> String {
    rule.name().to_owned()
}
