//! Nested loops and cross joins as hash joins, so that one definition serves every join.

use datafusion::common::{JoinType, Result};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, HashJoinExecBuilder, NestedLoopJoinExec, PartitionMode,
};

/// The hash join that gives the rows of `node`, if that is a nested loop or a cross join. DataFusion
/// insists on a key, so it has `true = true`.
pub fn keyless_hash_join(node: &dyn ExecutionPlan) -> Result<Option<HashJoinExec>> {
    let (join_type, filter, projection) = match node.downcast_ref::<NestedLoopJoinExec>() {
        Some(join) => (
            *join.join_type(),
            join.filter().cloned(),
            join.projection().clone(),
        ),
        None if node.is::<CrossJoinExec>() => (JoinType::Inner, None, None),
        None => return Ok(None),
    };
    let [left, right] = [0, 1].map(|side| node.children()[side].clone());
    HashJoinExecBuilder::new(left, right, vec![(lit(true), lit(true))], join_type)
        .with_filter(filter)
        .with_projection_ref(projection)
        .with_partition_mode(PartitionMode::CollectLeft)
        .build()
        .map(Some)
}

/// The keys of `join`, without the one that [`keyless_hash_join`] makes up.
pub fn equal_keys(join: &HashJoinExec) -> &[(PhysicalExprRef, PhysicalExprRef)] {
    match join.on() {
        [(left, right)] if left.eq(&lit(true)) && right.eq(left) => &[],
        keys => keys,
    }
}
