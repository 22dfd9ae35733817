//! Finds what keeps a query from being sent to workers. [`portable`] has the lists.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion_distributed::{DistributedLeafExec, NetworkBoundaryExt};

use crate::Plan;
use crate::codec::rehearse;
use crate::portable::{self, sources};
use crate::scans::{as_file_scan, file_scans, nodes};

/// The engine walks each stage recursively, on threads whose stacks we do not choose.
const MAX_DEPTH: usize = 500;
/// A task's operators call each other, and only a join grows the stack for its inputs.
const MAX_DEPTH_WITHOUT_JOIN: usize = 100;

/// What shows before the plan is shaped for workers, and without calling any.
pub(super) fn early_obstacle(plan: &Plan) -> Option<String> {
    // A scalar subquery shares its result in memory. A recursive query reruns its input, and a stage
    // runs once.
    let is_bound =
        |node: &&Plan| node.is::<ScalarSubqueryExec>() || node.is::<RecursiveQueryExec>();
    let bound = nodes(plan).find(is_bound);
    let obstacle = bound
        .map(|node| format!("its {}", node.name()))
        .or_else(|| file_scans(plan).find_map(|scan| sources::check_files(scan)?.err()))
        .or_else(|| is_too_deep(plan).then(|| "so deep a plan".into()));
    obstacle.as_deref().map(portable::reason)
}

fn is_too_deep(plan: &Plan) -> bool {
    let mut pending = vec![(plan, 1)];
    while let Some((node, chain)) = pending.pop() {
        let chain = if node.is::<HashJoinExec>()
            || node.is::<NestedLoopJoinExec>()
            || node.is::<CrossJoinExec>()
        {
            1
        } else {
            chain + 1
        };
        if chain > MAX_DEPTH_WITHOUT_JOIN {
            return true;
        }
        pending.extend(node.children().into_iter().map(|input| (input, chain)));
    }
    depth(plan) > MAX_DEPTH
}

pub(super) fn depth(plan: &Plan) -> usize {
    let levels = std::iter::successors(Some(vec![plan]), |level| {
        let inputs: Vec<_> = level.iter().flat_map(|node| node.children()).collect();
        (!inputs.is_empty()).then_some(inputs)
    });
    levels.count()
}

/// What would not arrive unchanged, in any stage but the coordinator's own.
pub(super) fn obstacle_in_stages(plan: &Plan, task: &Arc<TaskContext>) -> Result<Option<String>> {
    let mut obstacle = None;
    plan.apply(|node| {
        let Some(stage) = node
            .as_network_boundary()
            .and_then(|it| it.input_stage().local_plan())
        else {
            return Ok(TreeNodeRecursion::Continue);
        };
        obstacle = rehearse(&as_one_task(stage.clone())?, task).err();
        Ok(match obstacle {
            Some(_) => TreeNodeRecursion::Stop,
            None => TreeNodeRecursion::Jump,
        })
    })?;
    Ok(obstacle.as_deref().map(portable::reason))
}

/// `stage` with all files of each scan, and the first task's share of any other leaf.
fn as_one_task(stage: Plan) -> Result<Plan> {
    stage
        .transform_up(|node| {
            Ok(match node.downcast_ref::<DistributedLeafExec>() {
                Some(leaf) if as_file_scan(&node).is_some() => {
                    Transformed::yes(leaf.original().clone())
                }
                Some(leaf) => Transformed::yes(leaf.variants()[0].clone()),
                None => Transformed::no(node),
            })
        })
        .data()
}
