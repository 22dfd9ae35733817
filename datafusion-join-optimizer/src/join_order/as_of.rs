//! Builds each as-of join on its right side, whatever its size: a row looks for its nearest among those.

use std::sync::Arc;

use datafusion::common::{JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::joins::{
    HashJoinExec, HashJoinExecBuilder, NestedLoopJoinExec, SortMergeJoinExec,
};
use datafusion_joins_common::estimate::{Estimator, JoinShape};

use super::cost::{self, Size};
use super::{Plan, rewrite_each};

/// Makes each as-of join in `plan` a hash join or a nested loop that streams the rows that it keeps.
pub fn stream_as_of_joins(plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    let mut estimator = Estimator::new(options);
    rewrite_each(plan, |node| {
        let Some(shape) = JoinShape::of(node.as_ref()).filter(JoinShape::takes_first_match) else {
            return Ok(None);
        };
        let must_swap = shape.join_type == JoinType::Left;
        if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
            return must_swap.then(|| join.swap_inputs()).transpose();
        }
        let [build, probe] = [must_swap, !must_swap].map(|side| node.children()[usize::from(side)]);
        let mode = cost::partition_mode(Size::of(build, &estimator.guess(build)), probe, options);
        let join = match (
            node.downcast_ref::<HashJoinExec>(),
            node.downcast_ref::<SortMergeJoinExec>(),
        ) {
            (Some(join), _) if must_swap => return join.swap_inputs(mode).map(Some),
            (_, Some(join)) => {
                let (left, right) = (join.left().clone(), join.right().clone());
                HashJoinExecBuilder::new(left, right, join.on().to_vec(), shape.join_type)
                    .with_filter(shape.filter)
                    .with_null_equality(join.null_equality())
                    .with_partition_mode(mode)
                    .build()?
            }
            _ => return Ok(None),
        };
        match must_swap {
            true => join.swap_inputs(mode).map(Some),
            false => Ok(Some(Arc::new(join))),
        }
    })
}
