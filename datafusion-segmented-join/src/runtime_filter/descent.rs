//! Where a filter on one output column of a node may be applied instead, beneath the node.
//!
//! Dropping an input row is right when that changes only output rows that the filter rejects.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{JoinSide, JoinType};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::buffer::BufferExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::Saving;
use crate::SegmentedHashJoinExec;
use crate::join::JoinSpec;

/// Pairs of an input's number and a column of it, and what the node is spared.
pub type Descent = (Vec<(usize, usize)>, Saving);

/// `None` if the filter must stay above `node`.
pub fn descend(node: &dyn ExecutionPlan, column: usize) -> Option<Descent> {
    if node.fetch().is_some() {
        return None;
    }
    let only = |column, saving| Some((vec![(0, column)], saving));
    let through =
        |expression: &PhysicalExprRef| source_column(expression, &node.children()[0].schema());
    if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        only(through(&projection.expr()[column].expr)?, Saving::Decoding)
    } else if let Some(filter) = node.downcast_ref::<FilterExec>() {
        let kept = filter.projection().as_ref();
        only(kept.map_or(column, |kept| kept[column]), Saving::Predicate)
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        let groups = aggregate.group_expr();
        let is_plain = groups.is_single() && aggregate.limit_options().is_none();
        let (key, _) = groups.expr().get(column).filter(|_| is_plain)?;
        only(through(key)?, Saving::Operator)
    } else if let Some(windows) = windows_of(node) {
        let is_key = |key: &PhysicalExprRef| through(key) == Some(column);
        let partitions_by = |window: &Arc<dyn WindowExpr>| window.partition_by().iter().any(is_key);
        only(column, Saving::Operator).filter(|_| windows.iter().all(partitions_by))
    } else if let Some(join) = node.downcast_ref::<SegmentedHashJoinExec>() {
        Some((through_join(join.definition(), column)?, Saving::Operator))
    } else if node.is::<UnionExec>() || node.is::<InterleaveExec>() {
        let inputs = (0..node.children().len()).map(|input| (input, column));
        Some((inputs.collect(), Saving::Decoding))
    } else if let Some(exchange) = node.downcast_ref::<RepartitionExec>() {
        use datafusion::physical_expr::Partitioning::RoundRobinBatch;
        match exchange.partitioning() {
            RoundRobinBatch(_) => only(column, Saving::Decoding),
            _ => only(column, Saving::Operator),
        }
    } else if node.is::<SortExec>() || node.is::<SortPreservingMergeExec>() {
        only(column, Saving::Operator)
    } else if node.is::<CooperativeExec>()
        || node.is::<BufferExec>()
        || node.is::<CoalescePartitionsExec>()
    {
        only(column, Saving::Decoding)
    } else {
        None
    }
}

/// Whether `node`, with a filter in these `places` beneath it, can put out rows that it otherwise
/// would not: short groups, or rows that have lost their partners.
pub fn invents_rows(node: &dyn ExecutionPlan, places: &[(usize, usize)]) -> bool {
    use JoinType::{Inner, LeftSemi, RightSemi};
    if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        *aggregate.mode() != AggregateMode::Partial
    } else if let Some(join) = node.downcast_ref::<SegmentedHashJoinExec>() {
        places.len() > 1 && !matches!(join.definition().join_type, Inner | LeftSemi | RightSemi)
    } else {
        windows_of(node).is_some()
    }
}

fn windows_of(node: &dyn ExecutionPlan) -> Option<&[Arc<dyn WindowExpr>]> {
    let bounded = node.downcast_ref().map(BoundedWindowAggExec::window_expr);
    bounded.or_else(|| node.downcast_ref().map(WindowAggExec::window_expr))
}

/// The column's own side, unless the join pads it with NULLs; and, if it is a key, its partner, whose
/// rows could only match rows that are dropped.
fn through_join(join: &HashJoinExec, column: usize) -> Option<Vec<(usize, usize)>> {
    let schemas = [join.left().schema(), join.right().schema()];
    let (_, columns) = build_join_schema(&schemas[0], &schemas[1], &join.join_type);
    let origin = &columns[join.projection.as_ref().map_or(column, |kept| kept[column])];
    let follows_build = !matches!(join.join_type, JoinType::Right | JoinType::Full);
    let (own, other) = match origin.side {
        JoinSide::Left if follows_build => (0, 1),
        JoinSide::Right if JoinSpec::follows_probe(join.join_type) => (1, 0),
        _ => return None,
    };
    let partners = join.on().iter().filter_map(|(left, right)| {
        let key = |side: usize| source_column([left, right][side], &schemas[side]);
        Some((other, key(other)?)).filter(|_| key(own) == Some(origin.index) && !join.null_aware)
    });
    Some(partners.chain([(own, origin.index)]).collect())
}

/// The column that `expression` is, or widens in a way that a key set does not notice.
pub fn source_column(expression: &PhysicalExprRef, input: &Schema) -> Option<usize> {
    let Some(cast) = expression.downcast_ref::<CastExpr>() else {
        return Some(expression.downcast_ref::<Column>()?.index());
    };
    let column = cast.expr().downcast_ref::<Column>()?.index();
    let (from, to) = (input.field(column).data_type(), cast.cast_type());
    let widens = from.is_signed_integer()
        && to.is_signed_integer()
        && from.primitive_width() <= to.primitive_width();
    (widens || from.is_string() && to.is_string()).then_some(column)
}

/// Whether equal values of this type have equal bytes, in plain arrays.
pub fn is_filterable(data_type: &DataType) -> bool {
    use DataType::*;
    data_type.is_string()
        || data_type.is_numeric() && !data_type.is_floating()
        || matches!(
            data_type,
            Binary | LargeBinary | BinaryView | Date32 | Date64 | Timestamp(..)
        )
}
