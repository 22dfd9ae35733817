//! Finds what keeps a query from being sent to workers.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::physical_plan::{CsvSource, FileScanConfig};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion_distributed::{DistributedLeafExec, MaybeEncoded, NetworkBoundaryExt};

use crate::Plan;
use crate::scans::{file_scans, nodes};

/// Stores that exist in one process only.
const PRIVATE_SCHEMES: [&str; 2] = ["memory", "stdin"];

/// A node that works only within one process.
pub(super) fn obstacle_in_nodes(plan: &Plan) -> Option<String> {
    // A scalar subquery shares its result in memory. A recursive query reruns its input, and a stage
    // runs once.
    let is_bound =
        |node: &&Plan| node.is::<ScalarSubqueryExec>() || node.is::<RecursiveQueryExec>();
    let node = nodes(plan).find(is_bound)?;
    Some(format!("its {} cannot be sent to workers", node.name()))
}

/// What DataFusion would encode without complaint, but not in full.
pub(super) fn obstacle_in_scans(plan: &Plan) -> Option<String> {
    let what = file_scans(plan).find_map(lost_in_encoding)?;
    Some(format!("a scan of {what} cannot be sent to workers"))
}

fn lost_in_encoding(scan: &FileScanConfig) -> Option<&'static str> {
    let source = &scan.file_source;
    let store: &url::Url = scan.object_store_url.as_ref();
    let mut files = scan.file_groups.iter().flat_map(|group| group.iter());
    let csv = source.downcast_ref::<CsvSource>();
    let obstacles = [
        (
            PRIVATE_SCHEMES.contains(&store.scheme()),
            "this process's memory",
        ),
        (
            scan.file_compression_type.is_compressed(),
            "compressed text files",
        ),
        (
            !source.supports_repartitioning(),
            "files that are read only whole",
        ),
        (
            csv.is_some_and(|csv| csv.terminator().is_some()),
            "CSV with its own line terminator",
        ),
        (
            scan.expr_adapter_factory.is_some(),
            "files with an expression adapter",
        ),
        (
            !source.table_schema().virtual_columns().is_empty(),
            "virtual columns",
        ),
        (
            scan.limit.is_some_and(|rows| rows > u32::MAX as usize),
            "so large a limit",
        ),
        (
            files.any(|file| !file.extensions.is_empty()),
            "files with extensions",
        ),
    ];
    obstacles
        .into_iter()
        .find_map(|(is_there, what)| is_there.then_some(what))
}

/// The node without a codec, if a stage for workers has one.
pub(super) fn obstacle_in_stages(plan: &Plan, task: &Arc<TaskContext>) -> Result<Option<String>> {
    let fails = |node: &Plan| MaybeEncoded::Decoded(node.clone()).encode(task).is_err();
    let mut obstacle = None;
    plan.apply(|node| {
        let Some(stage) = node
            .as_network_boundary()
            .and_then(|it| it.input_stage().local_plan())
        else {
            return Ok(TreeNodeRecursion::Continue);
        };
        let stage = as_first_task(stage.clone())?;
        if !fails(&stage) {
            return Ok(TreeNodeRecursion::Jump);
        }
        // DataFusion's own message prints the whole node, which may hold a secret.
        let mut culprit = &stage;
        while let Some(input) = culprit.children().into_iter().find(|input| fails(input)) {
            culprit = input;
        }
        obstacle = Some(format!("its {} cannot be sent to workers", culprit.name()));
        Ok(TreeNodeRecursion::Stop)
    })?;
    Ok(obstacle)
}

fn as_first_task(stage: Plan) -> Result<Plan> {
    stage
        .transform_up(|node| {
            Ok(match node.downcast_ref::<DistributedLeafExec>() {
                Some(leaf) => Transformed::yes(leaf.variants()[0].clone()),
                None => Transformed::no(node),
            })
        })
        .data()
}
