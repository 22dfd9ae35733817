//! Keeps the type of a decimal `sum` that stands beside a `DISTINCT` aggregate.
//!
//! DataFusion's `SingleDistinctToGroupBy` turns the sum into a sum of sums, which has ten more digits.
//! The casts above it were made for the old type, so a join on it gets keys of two types.

use datafusion::common::tree_node::Transformed;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use datafusion::optimizer::OptimizerConfig;
use datafusion::optimizer::single_distinct_to_groupby::SingleDistinctToGroupBy;
use datafusion_joins_common::rules::Logical;

use super::wrappers::{Rewritten, guard_logical};

pub fn install_on(builder: &mut SessionStateBuilder) {
    guard_logical(builder, SingleDistinctToGroupBy::new(), keep_types);
}

fn keep_types(rule: &Logical, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    let declared = plan.schema().clone();
    let rewritten = rule.rewrite(plan, config)?;
    let actual = rewritten.data.schema().clone();
    let columns = || actual.iter().zip(declared.fields());
    if !rewritten.transformed || columns().all(|((_, a), b)| a.data_type() == b.data_type()) {
        return Ok(rewritten);
    }
    let restored = columns().map(|((table, field), wanted)| {
        let column = Expr::from((table, field));
        match field.data_type() == wanted.data_type() {
            true => column,
            false => cast(column, wanted.data_type().clone())
                .alias_qualified(table.cloned(), field.name()),
        }
    });
    let builder = LogicalPlanBuilder::from(rewritten.data);
    builder.project(restored)?.build().map(Transformed::yes)
}
