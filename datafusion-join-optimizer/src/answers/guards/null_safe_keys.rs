//! Gives each join key its own rule for NULLs.
//!
//! A DataFusion join has one `null_equality` for all its keys, and two rules mix keys regardless.
//! `ExtractEquijoinPredicate` adds `=` keys to a null-safe join. `EliminateCrossJoin` rebuilds a tree
//! of inner joins, and the `=` conditions above it, with the `null_equality` of the topmost.

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::common::tree_node::Transformed;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Join, JoinType, Limit, LogicalPlan, Operator, binary_expr};
use datafusion::optimizer::OptimizerConfig;
use datafusion::optimizer::eliminate_cross_join::EliminateCrossJoin;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion_joins_common::rules::Logical;

use super::wrappers::{Rewritten, guard_logical};

pub fn install_on(builder: &mut SessionStateBuilder) {
    guard_logical(builder, ExtractEquijoinPredicate::new(), extract_keys);
    guard_logical(builder, EliminateCrossJoin::new(), eliminate_cross_joins);
}

/// Before a null-safe join gets `=` keys, its own go back to its filter. `mixed_null_keys` has the
/// hash join use both kinds.
fn extract_keys(rule: &Logical, mut plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    let is_equality = |term: &Expr| matches!(term, Expr::BinaryExpr(it) if it.op == Operator::Eq);
    let mut is_changed = false;
    if let LogicalPlan::Join(join) = &mut plan
        && join.null_equality == NullEquality::NullEqualsNull
        && (join.filter.iter().flat_map(split_conjunction)).any(is_equality)
    {
        let keys = join.on.drain(..);
        let terms = keys.map(|(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right));
        join.filter = conjunction(terms.chain(join.filter.take()));
        join.null_equality = NullEquality::NullEqualsNothing;
        is_changed = true;
    }
    let mut extracted = rule.rewrite(plan, config)?;
    extracted.transformed |= is_changed;
    Ok(extracted)
}

/// While the rule runs, each null-safe inner join is fenced off from its parent and its inputs.
fn eliminate_cross_joins(
    rule: &Logical,
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Rewritten {
    let fenced = plan.transform_up_with_subqueries(|node| {
        Ok(match node {
            LogicalPlan::Join(
                mut join @ Join {
                    join_type: JoinType::Inner,
                    null_equality: NullEquality::NullEqualsNull,
                    ..
                },
            ) => {
                join.left = Arc::new(fence(join.left));
                join.right = Arc::new(fence(join.right));
                Transformed::yes(fence(Arc::new(LogicalPlan::Join(join))))
            }
            other => Transformed::no(other),
        })
    })?;
    let rewritten = rule.rewrite(fenced.data, config)?;
    if !fenced.transformed {
        return Ok(rewritten);
    }
    rewritten.data.transform_up_with_subqueries(|node| {
        Ok(match node {
            LogicalPlan::Limit(Limit {
                skip: None,
                fetch: None,
                input,
            }) => Transformed::yes(Arc::unwrap_or_clone(input)),
            other => Transformed::no(other),
        })
    })
}

/// A node that changes neither rows nor schema.
fn fence(input: Arc<LogicalPlan>) -> LogicalPlan {
    LogicalPlan::Limit(Limit {
        skip: None,
        fetch: None,
        input,
    })
}
