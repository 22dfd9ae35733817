//! Gives two decimal keys one type again, after the optimizer has changed the type of one.
//!
//! The type of `round(d, 1)` depends on whether its second argument is a literal, and that is a cast
//! until `SimplifyExpressions` folds it. No rule coerces the keys afterwards, so DataFusion's joins
//! compare digits of different scales.

use datafusion::common::tree_node::Transformed;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::type_coercion::binary::decimal_coercion;
use datafusion::logical_expr::{ExprSchemable, LogicalPlan};
use datafusion::optimizer::optimize_projections::OptimizeProjections;

use super::wrappers::{Rewritten, guard_logical};

pub fn install_on(builder: &mut SessionStateBuilder) {
    // It is the last rule of a pass, and renews the schemas.
    guard_logical(builder, OptimizeProjections::new(), |rule, plan, config| {
        (rule.rewrite(plan, config)?)
            .transform_data(|plan| plan.transform_up_with_subqueries(coerce_keys))
    });
}

fn coerce_keys(mut plan: LogicalPlan) -> Rewritten {
    let mut is_changed = false;
    if let LogicalPlan::Join(join) = &mut plan {
        let (left, right) = (join.left.schema(), join.right.schema());
        for (left_key, right_key) in &mut join.on {
            if let (Ok(a), Ok(b)) = (left_key.get_type(left), right_key.get_type(right))
                && a != b
                && a.is_decimal()
                && b.is_decimal()
                && let Some(common) = decimal_coercion(&a, &b)
            {
                *left_key = std::mem::take(left_key).cast_to(&common, left)?;
                *right_key = std::mem::take(right_key).cast_to(&common, right)?;
                is_changed = true;
            }
        }
    }
    Ok(Transformed::new_transformed(plan, is_changed))
}
