//! What a plan node relies on in the layout of its inputs. A node that is not known here is taken
//! to rely on everything.

use std::sync::Arc;

use datafusion::physical_expr::Distribution;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::buffer::BufferExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, InputOrderMode};

use crate::join::JoinSpec;
use crate::{JoinMode, RuntimeFilterExec, SegmentedHashJoinExec};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reliance {
    Never,
    /// Only if something above relies on the same in this node's output.
    PassedOn,
    Always,
}

/// Whether `node` relies on which partition each row of its input number `input` is in.
pub fn on_partitioning(node: &dyn ExecutionPlan, input: usize) -> Reliance {
    match node
        .input_distribution_requirements()
        .child_distribution(input)
    {
        Some(Distribution::UnspecifiedDistribution) => {}
        // No rewrite gives a single partition a second.
        Some(Distribution::SinglePartition) => return Reliance::Never,
        _ => return Reliance::Always,
    }
    if let Some(join) = node.downcast_ref::<SegmentedHashJoinExec>() {
        return match join.mode() {
            JoinMode::Shared if input == 1 && join.keeps_rows_in_place() => Reliance::PassedOn,
            JoinMode::Shared => Reliance::Never,
            _ => Reliance::Always,
        };
    }
    if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        return if JoinSpec::follows_probe(join.join_type) {
            Reliance::PassedOn
        } else {
            Reliance::Never
        };
    }
    let is_exchange = is_bucket_exchange(node)
        || node.is::<RepartitionExec>()
        || node.is::<CoalescePartitionsExec>()
        || node.is::<SortPreservingMergeExec>();
    if is_exchange || node.is::<AnalyzeExec>() {
        Reliance::Never
    } else if works_row_by_row(node)
        || node.is::<AggregateExec>()
        || node.is::<SortExec>()
        || is_limit(node)
    {
        Reliance::PassedOn
    } else {
        Reliance::Always
    }
}

/// Whether anything relies on the order of `node`'s input number `input`, given whether anything
/// relies on that of `node`.
pub fn relies_on_order(node: &dyn ExecutionPlan, input: usize, above: bool) -> bool {
    match on_order(node, input) {
        Reliance::Never => false,
        Reliance::PassedOn => above,
        Reliance::Always => true,
    }
}

/// Whether `node` relies on the order of its input number `input`.
pub fn on_order(node: &dyn ExecutionPlan, input: usize) -> Reliance {
    if node.required_input_ordering()[input].is_some() {
        return Reliance::Always;
    }
    if node.is::<SortExec>() {
        return Reliance::Never;
    }
    if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        let is_unordered = *aggregate.input_order_mode() == InputOrderMode::Linear
            && aggregate
                .aggr_expr()
                .iter()
                .all(|function| function.order_bys().is_empty());
        return if is_unordered {
            Reliance::Never
        } else {
            Reliance::Always
        };
    }
    let is_join = node.is::<HashJoinExec>() || node.is::<SegmentedHashJoinExec>();
    // DataFusion takes the matches of each probe row to come in the build side's order.
    let is_ordered = |input: &&Arc<dyn ExecutionPlan>| input.output_ordering().is_some();
    if is_join
        && input == 0
        && node.maintains_input_order()[1]
        && node.children().iter().all(is_ordered)
    {
        return Reliance::PassedOn;
    }
    let is_known = is_join
        || is_bucket_exchange(node)
        || works_row_by_row(node)
        || node.is::<RepartitionExec>()
        || node.is::<CoalescePartitionsExec>();
    let passes_order = node.maintains_input_order()[input]
        || works_row_by_row(node)
        || node.is::<CoalescePartitionsExec>()
            && node.children()[0]
                .properties()
                .partitioning
                .partition_count()
                == 1;
    match (is_known, passes_order) {
        (false, _) => Reliance::Always,
        (true, false) => Reliance::Never,
        // Which rows a limit keeps depends on their order.
        (true, true) if node.fetch().is_some() => Reliance::Always,
        (true, true) => Reliance::PassedOn,
    }
}

/// Whether `node` gives the same rows however its input is laid out.
fn works_row_by_row(node: &dyn ExecutionPlan) -> bool {
    node.is::<ProjectionExec>()
        || node.is::<FilterExec>()
        || node.is::<RuntimeFilterExec>()
        || node.is::<CooperativeExec>()
        || node.is::<BufferExec>()
        || node.is::<UnionExec>()
        || node.is::<UnnestExec>()
        || node.is::<ScalarSubqueryExec>()
        || node.is::<CrossJoinExec>()
        || node.is::<NestedLoopJoinExec>()
}

fn is_limit(node: &dyn ExecutionPlan) -> bool {
    node.is::<LocalLimitExec>() || node.is::<GlobalLimitExec>()
}

/// Its crate depends on this one, so its type cannot be named here.
fn is_bucket_exchange(node: &dyn ExecutionPlan) -> bool {
    node.name() == "BucketExchangeExec"
}
