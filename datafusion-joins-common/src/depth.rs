//! Deep plans: how deep they may be, and the stack that they need.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::LogicalPlan;

/// The most operators on any path from the root of a logical plan to a table.
pub const MAX_DEPTH: usize = 8192;

/// Enough for a few dozen operators and a Parquet decoder. Unoptimized code has far larger frames.
const SPARE_STACK: usize = if cfg!(debug_assertions) {
    1 << 20
} else {
    256 << 10
};
const NEW_STACK: usize = 8 << 20;
/// Some of DataFusion's rules recurse without growing the stack, in frames of 20 KB when unoptimized.
/// Only what is used of it is ever resident.
const PLANNING_STACK_PER_LEVEL: usize = 64 << 10;
/// Any thread has the stack to plan this many levels.
const SHALLOW: usize = 32;

/// Refuses a query that is `depth` operators deep, if that is more than [`MAX_DEPTH`].
pub fn check_depth(depth: usize) -> Result<()> {
    if depth <= MAX_DEPTH {
        return Ok(());
    }
    plan_err!(
        "the query is more than {MAX_DEPTH} operators deep, counting joins, CTEs and subqueries: put a part of it in a table first"
    )
}

/// Runs `work`, on a new stack if little is left of this one. DataFusion starts, polls and drops an
/// operator's inputs from within that operator.
pub fn with_spare_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(SPARE_STACK, NEW_STACK, work)
}

/// Runs `work` with enough stack to recurse through a plan of this depth.
pub fn with_stack_for<T>(depth: usize, work: impl FnOnce() -> T) -> T {
    if depth <= SHALLOW {
        return work();
    }
    let stack = depth * PLANNING_STACK_PER_LEVEL;
    stacker::maybe_grow(stack, stack + NEW_STACK, work)
}

/// The depth of `plan`, or the refusal of [`check_depth`].
pub fn depth_of(plan: &LogicalPlan) -> Result<usize> {
    depth_from(plan, 1)
}

#[recursive::recursive]
fn depth_from(plan: &LogicalPlan, level: usize) -> Result<usize> {
    check_depth(level)?;
    let mut deepest = level;
    let mut descend = |input: &LogicalPlan| {
        deepest = deepest.max(depth_from(input, level + 1)?);
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_subqueries(&mut descend)?;
    for input in plan.inputs() {
        descend(input)?;
    }
    Ok(deepest)
}
