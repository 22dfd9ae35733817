//! The properties of DataFusion's own nodes.

use std::sync::Arc;

use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_expr::{Partitioning, PhysicalExprRef};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::buffer::BufferExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PiecewiseMergeJoinExec, SortMergeJoinExec,
    SymmetricHashJoinExec,
};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, InputOrderMode};

use super::Reliance::{Always, Never, PassedOn};
use super::{
    FilterPath, NodeProperties, NodeRegistry, Reliance, RowFlow, Saving, follows_probe,
    input_column,
};
use crate::cast::is_lossless;

/// Implements [`NodeProperties`] for each list of nodes, and registers them all.
macro_rules! stock_nodes {
    ($($($node:ty),+ => $methods:tt)+) => {
        $($(impl NodeProperties for $node $methods)+)+

        pub(super) fn register(registry: NodeRegistry) -> NodeRegistry {
            registry $($(.with::<$node>())+)+
        }
    };
}

stock_nodes! {
    CooperativeExec, BufferExec => {
        fn row_flow(&self) -> RowFlow {
            RowFlow::PassThrough
        }
    }

    ProjectionExec => {
        fn row_flow(&self) -> RowFlow {
            RowFlow::RowWise
        }

        fn input_expr(&self, column: usize) -> Option<PhysicalExprRef> {
            Some(self.expr()[column].expr.clone())
        }
    }

    FilterExec => {
        fn row_flow(&self) -> RowFlow {
            RowFlow::RowWise
        }

        fn input_expr(&self, column: usize) -> Option<PhysicalExprRef> {
            let column = self.projection().as_ref().map_or(column, |kept| kept[column]);
            Some(input_column(self, 0, column))
        }

        fn filter_path(&self, column: usize) -> Option<FilterPath> {
            FilterPath::to(self.input_expr(column), Saving::Predicate)
        }
    }

    SortPreservingMergeExec => {
        fn row_flow(&self) -> RowFlow {
            RowFlow::Exchange
        }
    }

    RepartitionExec => {
        fn row_flow(&self) -> RowFlow {
            RowFlow::Exchange
        }

        fn filter_path(&self, column: usize) -> Option<FilterPath> {
            let saving = match self.partitioning() {
                Partitioning::RoundRobinBatch(_) => Saving::Decoding,
                _ => Saving::Operator,
            };
            FilterPath::to(self.input_expr(column), saving)
        }
    }

    CoalescePartitionsExec => {
        fn row_flow(&self) -> RowFlow {
            RowFlow::Exchange
        }

        fn order_reliance(&self, _: usize) -> Reliance {
            match self.input().output_partitioning().partition_count() {
                1 => PassedOn,
                _ => Never,
            }
        }

        fn filter_path(&self, column: usize) -> Option<FilterPath> {
            FilterPath::to(self.input_expr(column), Saving::Decoding)
        }
    }

    SortExec => {
        fn partitioning_reliance(&self, _: usize) -> Reliance {
            PassedOn
        }

        fn order_reliance(&self, _: usize) -> Reliance {
            Never
        }

        fn filter_path(&self, column: usize) -> Option<FilterPath> {
            FilterPath::to(Some(input_column(self, 0, column)), Saving::Operator)
        }
    }

    LocalLimitExec, GlobalLimitExec => {
        fn partitioning_reliance(&self, _: usize) -> Reliance {
            PassedOn
        }
    }

    AggregateExec => {
        fn partitioning_reliance(&self, _: usize) -> Reliance {
            PassedOn
        }

        fn order_reliance(&self, _: usize) -> Reliance {
            let is_unordered = *self.input_order_mode() == InputOrderMode::Linear
                && self.aggr_expr().iter().all(|it| it.order_bys().is_empty());
            if is_unordered { Never } else { Always }
        }

        fn filter_path(&self, column: usize) -> Option<FilterPath> {
            let groups = self.group_expr();
            let is_plain = groups.is_single() && self.limit_options().is_none();
            let (key, _) = groups.expr().get(column).filter(|_| is_plain)?;
            Some(FilterPath {
                targets: vec![(0, key.clone())],
                saving: Saving::Operator,
                must_recheck: *self.mode() != AggregateMode::Partial,
            })
        }
    }

    WindowAggExec, BoundedWindowAggExec => {
        fn filter_path(&self, column: usize) -> Option<FilterPath> {
            let is_key = |key: &PhysicalExprRef| {
                let cast = key.downcast_ref::<CastExpr>();
                let source = cast.map_or(key, CastExpr::expr);
                source.downcast_ref().map(Column::index) == Some(column)
                    && cast.is_none_or(|it| {
                        is_lossless(self.schema().field(column).data_type(), it.cast_type())
                    })
            };
            let partitions_by = |it: &Arc<dyn WindowExpr>| it.partition_by().iter().any(is_key);
            self.window_expr().iter().all(partitions_by).then(|| FilterPath {
                targets: vec![(0, input_column(self, 0, column))],
                saving: Saving::Operator,
                must_recheck: true,
            })
        }
    }

    UnionExec => {
        fn partitioning_reliance(&self, _: usize) -> Reliance {
            PassedOn
        }

        fn order_reliance(&self, _: usize) -> Reliance {
            PassedOn
        }

        fn filter_path(&self, column: usize) -> Option<FilterPath> {
            Some(to_every_input(self, column))
        }
    }

    InterleaveExec => {
        fn filter_path(&self, column: usize) -> Option<FilterPath> {
            Some(to_every_input(self, column))
        }
    }

    SortMergeJoinExec, PiecewiseMergeJoinExec, SymmetricHashJoinExec => {
        fn is_join(&self) -> bool {
            true
        }
    }

    CrossJoinExec, NestedLoopJoinExec => {
        fn is_join(&self) -> bool {
            true
        }

        fn partitioning_reliance(&self, _: usize) -> Reliance {
            PassedOn
        }

        fn order_reliance(&self, _: usize) -> Reliance {
            PassedOn
        }
    }

    UnnestExec, ScalarSubqueryExec => {
        fn partitioning_reliance(&self, _: usize) -> Reliance {
            PassedOn
        }

        fn order_reliance(&self, _: usize) -> Reliance {
            PassedOn
        }
    }

    HashJoinExec => {
        fn partitioning_reliance(&self, _: usize) -> Reliance {
            if follows_probe(self.join_type) { PassedOn } else { Never }
        }

        fn order_reliance(&self, input: usize) -> Reliance {
            hash_join_order_reliance(self, input)
        }

        fn as_hash_join(&self) -> Option<&HashJoinExec> {
            Some(self)
        }
    }

    AnalyzeExec => {
        fn partitioning_reliance(&self, _: usize) -> Reliance {
            Never
        }
    }
}

fn to_every_input(union: &dyn ExecutionPlan, column: usize) -> FilterPath {
    let inputs = 0..union.children().len();
    FilterPath {
        targets: (inputs.map(|input| (input, input_column(union, input, column)))).collect(),
        saving: Saving::Decoding,
        must_recheck: false,
    }
}

/// [`NodeProperties::order_reliance`] for a node that declares the order of a stock hash join.
pub fn hash_join_order_reliance(join: &dyn ExecutionPlan, input: usize) -> Reliance {
    // DataFusion takes the matches of each probe row to come in the build side's order.
    let is_ordered = |input: &&Arc<dyn ExecutionPlan>| input.output_ordering().is_some();
    let matters = input == 1 || join.children().iter().all(is_ordered);
    match join.maintains_input_order()[1] && matters {
        true => PassedOn,
        false => Never,
    }
}
