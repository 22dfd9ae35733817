//! Keeps `CommonSubexprEliminate` out of `DELETE` and `UPDATE`.
//!
//! The physical planner gives the table the statement's filters and new values, which must read only
//! the table's columns. The rule makes them read a `__common_expr` of a projection that never runs.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;

use super::wrappers::guard_logical;
use crate::answers::modify::modifies_rows;

pub fn install_on(builder: &mut SessionStateBuilder) {
    guard_logical(
        builder,
        CommonSubexprEliminate::new(),
        |rule, plan, config| {
            let modifies =
                |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::Dml(it) if modifies_rows(it)));
            match plan.exists(modifies)? {
                true => Ok(Transformed::no(plan)),
                false => rule.rewrite(plan, config),
            }
        },
    );
}
