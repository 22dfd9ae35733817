//! Keeps an as-of join an outer join.
//!
//! Beneath a filter that rejects its padded rows, `EliminateOuterJoin` would make it an inner join.
//! The filter would then move into its right input, and change which row is the nearest.

use datafusion::common::tree_node::Transformed;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::OptimizerConfig;
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion_joins_common::first_match;
use datafusion_joins_common::rules::Logical;

use super::wrappers::{Rewritten, guard_logical, register};

pub fn install_on(builder: &mut SessionStateBuilder) {
    register(builder, first_match::function());
    guard_logical(builder, EliminateOuterJoin::new(), eliminate_outer_join);
}

fn eliminate_outer_join(
    rule: &Logical,
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Rewritten {
    if let LogicalPlan::Filter(filter) = &plan {
        let mut input = &filter.input;
        while let LogicalPlan::Projection(projection) = input.as_ref() {
            input = &projection.input;
        }
        if matches!(input.as_ref(), LogicalPlan::Join(join) if first_match::is_in_join(join)) {
            return Ok(Transformed::no(plan));
        }
    }
    rule.rewrite(plan, config)
}
