//! Keeps a filter above an aggregate that yields a row for no input.
//!
//! DataFusion's `PushDownFilter` moves a condition beneath an aggregate if all its columns are groups,
//! which a condition without columns passes. A false one then empties the input, and the total stays.

use datafusion::common::tree_node::Transformed;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::OptimizerConfig;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion_joins_common::rules::Logical;

use super::wrappers::{Rewritten, guard_logical};

pub fn install_on(builder: &mut SessionStateBuilder) {
    guard_logical(builder, PushDownFilter::new(), push_down);
}

fn push_down(rule: &Logical, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    let mut input = &plan;
    while let LogicalPlan::Filter(filter) = input {
        input = &filter.input;
    }
    // The rule moves no other condition through these aggregates.
    let has_total = matches!(input, LogicalPlan::Aggregate(aggregate)
        if matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)]));
    match has_total {
        true => Ok(Transformed::no(plan)),
        false => rule.rewrite(plan, config),
    }
}
