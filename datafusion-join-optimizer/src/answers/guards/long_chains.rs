//! Spares a long chain of joins `EliminateCrossJoin`, if each join has its keys already. That rule takes
//! time that is cubic in the joins even then.

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{JoinType, LogicalPlan};
use datafusion::optimizer::OptimizerConfig;
use datafusion::optimizer::eliminate_cross_join::EliminateCrossJoin;
use datafusion_joins_common::rules::Logical;

use super::wrappers::{Rewritten, guard_logical};

const MANY_JOINS: usize = 100;

/// Call it before the rule's other guards, which must run whether or not the rule does.
pub fn install_on(builder: &mut SessionStateBuilder) {
    guard_logical(builder, EliminateCrossJoin::new(), unless_needless);
}

fn unless_needless(rule: &Logical, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    let (mut joins, mut all_have_keys) = (0, true);
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::Join(join) = node
            && join.join_type == JoinType::Inner
        {
            joins += 1;
            all_have_keys &= !join.on.is_empty();
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    match joins >= MANY_JOINS && all_have_keys {
        true => Ok(Transformed::no(plan)),
        false => rule.rewrite(plan, config),
    }
}
