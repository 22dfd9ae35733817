//! Replaces each `PiecewiseMergeJoinExec` with the nested loop that it stands for.
//!
//! That operator, which `enable_piecewise_merge_join` turns on, drops the unmatched rows that have a
//! NULL key and claims an order that its rows lack.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_plan::joins::utils::{JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{NestedLoopJoinExec, PiecewiseMergeJoinExec};
use datafusion_joins_common::Plan;
use datafusion_joins_common::rules::Step;

pub fn install_on(builder: &mut SessionStateBuilder) {
    let step = Step::PiecewiseJoins;
    step.install(builder, step.physical_rule(use_nested_loops));
}

fn use_nested_loops(plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    if !options.optimizer.enable_piecewise_merge_join {
        return Ok(plan);
    }
    let rewritten = plan.transform_up(|node| match node.downcast_ref() {
        Some(join) => nested_loop(join).map(Transformed::yes),
        None => Ok(Transformed::no(node)),
    });
    Ok(rewritten?.data)
}

fn nested_loop(join: &PiecewiseMergeJoinExec) -> Result<Plan> {
    let (left, right) = (join.buffered.clone(), join.streamed.clone());
    let (schema, columns) = build_join_schema(&left.schema(), &right.schema(), &JoinType::Inner);
    let offset = left.schema().fields().len();
    let shifted = join.on.1.clone().transform_up(|node| {
        Ok(match node.downcast_ref::<Column>() {
            Some(it) => Transformed::yes(Arc::new(Column::new(it.name(), offset + it.index()))),
            None => Transformed::no(node),
        })
    });
    let comparison: PhysicalExprRef = Arc::new(BinaryExpr::new(
        join.on.0.clone(),
        join.operator,
        shifted?.data,
    ));
    let filter = Some(JoinFilter::new(comparison, columns, Arc::new(schema)));
    Ok(Arc::new(NestedLoopJoinExec::try_new(
        left,
        right,
        filter,
        &join.join_type,
        None,
    )?))
}
