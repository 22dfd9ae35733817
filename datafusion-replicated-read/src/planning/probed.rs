//! Dimensions on the probe side of a join. They cannot be replicated, since each task must get only
//! its share of them. But their bytes are cached, and until they are, they start to load at once.
//!
//! - In a branch of a snowflake, `(region JOIN store) JOIN sales`, `store` probes `region`.
//! - Where a filter leaves few fact rows, the join builds on those, and the dimension probes them.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::physical_plan::buffer::BufferExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion_joins_common::Plan;
use datafusion_joins_common::node::RowFlow;
use datafusion_segmented_join::SegmentedHashJoinExec;

use super::Query;
use super::verdict::{Readers, has_replica, judge_files};
use crate::ReplicatedReadExec;
use crate::exec::{Subplan, file_scan};

/// Starting the scan is what matters, so it runs only a batch ahead.
const BUFFER_BYTES: usize = 1;

pub fn prefetch_probed_dimensions(plan: Plan, query: &Query) -> Result<Plan> {
    if !query.may_replicate() {
        return Ok(plan);
    }
    let rewritten = plan.transform_down(|node| {
        // A bucketed join relies on the very nodes beneath it.
        let is_bucketed = node
            .downcast_ref()
            .and_then(SegmentedHashJoinExec::pairing)
            .is_some();
        let Some(join) = query
            .nodes
            .as_hash_join(node.as_ref())
            .filter(|_| !is_bucketed)
        else {
            return Ok(Transformed::no(node));
        };
        let (mut build, mut probe) = (join.left().clone(), join.right().clone());
        if probes_with_dimension(join, query)? {
            probe = load_early(probe, query)?;
        } else if is_snowflake_branch(&build, &probe, query)? {
            build = load_early(build, query)?;
        }
        replace_children_if_necessary(node, vec![build, probe]).map(Transformed::yes)
    });
    Ok(rewritten?.data)
}

/// Whether the probe side is a small table, and the build side comes from a larger one.
fn probes_with_dimension(join: &HashJoinExec, query: &Query) -> Result<bool> {
    let Some(probe) = small_table(join.right(), query) else {
        return Ok(false);
    };
    let rows = |scan: &FileScanConfig| scan.statistics().num_rows.get_value().copied();
    // Rows tell a fact table better than bytes, since it is narrow.
    let is_larger = |scan: &FileScanConfig| match (rows(scan), rows(&probe.scan)) {
        (Some(build), Some(probe)) => build > probe,
        _ => bytes_of(scan) > bytes_of(&probe.scan),
    };
    join.left().exists(|node| {
        let replicated = node.downcast_ref().map(ReplicatedReadExec::scan);
        Ok(replicated.or(file_scan(node)).is_some_and(is_larger))
    })
}

fn small_table(plan: &Plan, query: &Query) -> Option<Subplan> {
    Subplan::of(plan, &query.nodes)
        .ok()
        .filter(|it| judge_files(it, &query.config, Readers::OneProcess).is_ok())
}

/// Whether `build` has a replicated read, only small tables besides, and fewer bytes than `probe`.
fn is_snowflake_branch(build: &Plan, probe: &Plan, query: &Query) -> Result<bool> {
    if !has_replica(build)? {
        return Ok(false);
    }
    let is_foreign = |node: &Plan| {
        let belongs = match node.children().len() {
            0 => node.is::<ReplicatedReadExec>() || small_table(node, query).is_some(),
            1 => query.nodes.row_flow(node.as_ref()) != RowFlow::Other,
            _ => query.nodes.as_hash_join(node.as_ref()).is_some(),
        };
        Ok(!belongs)
    };
    let bytes = scanned_bytes(build)?;
    Ok(!build.exists(is_foreign)?
        && bytes <= query.config.max_table_size
        && bytes < scanned_bytes(probe)?)
}

fn bytes_of(scan: &FileScanConfig) -> u64 {
    let files = scan.file_groups.iter().flat_map(|group| group.iter());
    files.map(|file| file.effective_size()).sum()
}

fn scanned_bytes(plan: &Plan) -> Result<u64> {
    let mut bytes = 0;
    plan.apply(|node| {
        bytes += file_scan(node).map_or(0, bytes_of);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(bytes)
}

fn load_early(branch: Plan, query: &Query) -> Result<Plan> {
    let rewritten = branch.transform_down(|node| {
        if node.is::<BufferExec>() && file_scan(node.children()[0]).is_some() {
            return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
        }
        let Some(scan) = file_scan(&node) else {
            return Ok(Transformed::no(node));
        };
        // A scan that starts early is too early for its join's filter, which matters more once warm.
        if query.keep_bytes_of(scan) {
            return Ok(Transformed::no(node));
        }
        let early: Plan = Arc::new(BufferExec::new(node, BUFFER_BYTES));
        Ok(Transformed::new(early, true, TreeNodeRecursion::Jump))
    });
    Ok(rewritten?.data)
}
