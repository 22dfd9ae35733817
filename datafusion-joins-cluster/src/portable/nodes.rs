//! The stock plan nodes that may go to a worker.

use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::async_func::AsyncFuncExec;
use datafusion::physical_plan::buffer::BufferExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec,
};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::{Obstacle, sources, unless};
use crate::Plan;

pub(super) type Verdict = Result<(), Obstacle>;

/// Each entry answers for one type of node. Expressions are checked as they are encoded.
const NODES: &[fn(&Plan) -> Option<Verdict>] = &[
    whole::<AsyncFuncExec>,
    whole::<BufferExec>,
    whole::<CooperativeExec>,
    whole::<CrossJoinExec>,
    whole::<EmptyExec>,
    whole::<HashJoinExec>,
    whole::<InterleaveExec>,
    whole::<NestedLoopJoinExec>,
    whole::<PlaceholderRowExec>,
    whole::<RepartitionExec>,
    whole::<SortExec>,
    whole::<SortMergeJoinExec>,
    whole::<SortPreservingMergeExec>,
    whole::<UnionExec>,
    whole::<UnnestExec>,
    // Our codec adds what DataFusion's leaves out of these three.
    whole::<BoundedWindowAggExec>,
    whole::<ProjectionExec>,
    whole::<WindowAggExec>,
    with_short_limit::<CoalescePartitionsExec>,
    with_short_limit::<FilterExec>,
    with_short_limit::<LocalLimitExec>,
    |node| {
        Some(is_short(Some(
            node.downcast_ref::<GlobalLimitExec>()?.skip(),
        )))
    },
    |node| node.downcast_ref().map(aggregate),
    |node| node.downcast_ref().map(series),
    |node| sources::check(node.downcast_ref::<DataSourceExec>()?),
];

/// `None` if the node is not listed, and so needs a codec.
pub(crate) fn check(node: &Plan) -> Option<Verdict> {
    NODES.iter().find_map(|entry| entry(node))
}

fn whole<T: ExecutionPlan>(node: &Plan) -> Option<Verdict> {
    node.is::<T>().then_some(Ok(()))
}

fn with_short_limit<T: ExecutionPlan>(node: &Plan) -> Option<Verdict> {
    node.is::<T>().then(|| is_short(node.fetch()))
}

/// For a count of rows that is encoded in 32 bits.
pub(super) fn is_short(rows: Option<usize>) -> Verdict {
    let is_long = rows.is_some_and(|rows| u32::try_from(rows).is_err());
    unless(is_long, "so large a LIMIT or OFFSET")
}

fn aggregate(node: &AggregateExec) -> Verdict {
    // The sets are encoded as one flag for each key, so without keys their number is lost.
    let keys = node.group_expr();
    unless(
        keys.has_grouping_set() && keys.expr().is_empty(),
        "GROUPING SETS without any key",
    )
}

fn series(node: &LazyMemoryExec) -> Verdict {
    // The projection is lost.
    let is_projected = node.schema().fields().len() != 1;
    unless(is_projected, "a series whose column is not used")
}

/// Compares a node with what was decoded from it. A node works out much from its inputs, and an input
/// that crosses the network no longer says how it is ordered or which of its columns are constant.
pub(crate) fn compare(sent: &Plan, arrived: &Plan) -> Verdict {
    let partitions = |node: &Plan| node.output_partitioning().partition_count();
    let is_same = sent.schema().fields() == arrived.schema().fields()
        && partitions(sent) == partitions(arrived)
        && sent.fetch() == arrived.fetch()
        && keeps_order(sent, arrived)
        && sources::has_same_options(sent, arrived);
    unless(!is_same, &format!("its {}, as planned,", sent.name()))
}

fn keeps_order(sent: &Plan, arrived: &Plan) -> bool {
    if let Some(exchange) = sent.downcast_ref::<RepartitionExec>() {
        let merges = arrived.downcast_ref().map(RepartitionExec::preserve_order);
        return merges == Some(exchange.preserve_order());
    }
    if let (Some(aggregate), Some(order)) =
        (sent.downcast_ref::<AggregateExec>(), sent.output_ordering())
    {
        let mode = arrived.downcast_ref().map(AggregateExec::input_order_mode);
        let facts = arrived.equivalence_properties();
        return mode == Some(aggregate.input_order_mode())
            || facts.ordering_satisfy(order.clone()).unwrap_or(false);
    }
    // A window finds the ends of its partitions by these keys, and fails without them.
    let sorted_keys = |node: &Plan| {
        let bounded = node
            .downcast_ref()
            .map(BoundedWindowAggExec::partition_by_sort_keys);
        let keys = bounded.or_else(|| {
            node.downcast_ref()
                .map(WindowAggExec::partition_by_sort_keys)
        });
        keys.map(|keys| keys.map(|keys| keys.len()).ok())
    };
    sorted_keys(sent) == sorted_keys(arrived)
}
