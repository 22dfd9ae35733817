//! What feeds one side of a join.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_bucket_join::BucketScanExec;
use datafusion_joins_common::estimate::Estimator;
use datafusion_replicated_read::ReplicatedReadExec;

use super::Plan;
use super::names::TableNames;

const MAX_COLUMNS: usize = 2;

/// One side of a join.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Input {
    /// The tables that it reads. One whose name is unknown goes by its file or folder, or else by its
    /// first columns: `(a, b, ...)`.
    pub sources: Vec<String>,
    /// The planner's estimate of its rows.
    pub estimated_rows: Option<usize>,
    /// The planner's estimate of its size in memory.
    pub estimated_bytes: Option<usize>,
}

impl Input {
    pub(super) fn of(input: &Plan, names: &TableNames, estimator: &mut Estimator) -> Self {
        let mut sources = Vec::new();
        let _ = input.apply(|node| {
            if node.children().is_empty() {
                let name = names.of_leaf(node, estimator);
                let name = name.unwrap_or_else(|| source(node.as_ref()));
                sources.extend((!sources.contains(&name)).then_some(name));
            }
            Ok(TreeNodeRecursion::Continue)
        });
        let size = estimator
            .of(input)
            .map(|it| (it.rows as usize, it.bytes() as usize));
        let (estimated_rows, estimated_bytes) = size.unzip();
        Self {
            sources,
            estimated_rows,
            estimated_bytes,
        }
    }
}

/// A physical plan has no table names, so a source goes by its file or folder, or else its columns.
pub fn source(leaf: &dyn ExecutionPlan) -> String {
    files(leaf).and_then(common_name).unwrap_or_else(|| {
        let schema = leaf.schema();
        let mut names: Vec<_> = schema.fields().iter().map(|f| f.name().as_str()).collect();
        if names.len() > MAX_COLUMNS {
            names.splice(MAX_COLUMNS.., ["..."]);
        }
        format!("({})", names.join(", "))
    })
}

pub fn files(leaf: &dyn ExecutionPlan) -> Option<&FileScanConfig> {
    if let Some(scan) = leaf.downcast_ref::<BucketScanExec>() {
        return files(scan.stock_scan());
    } else if let Some(replica) = leaf.downcast_ref::<ReplicatedReadExec>() {
        return files(chain(replica.input()).last()?.as_ref());
    }
    leaf.downcast_ref::<DataSourceExec>()?
        .data_source()
        .downcast_ref()
}

fn common_name(scan: &FileScanConfig) -> Option<String> {
    let files = scan.file_groups.iter().flat_map(|group| group.iter());
    let paths = files.map(|file| file.path().as_ref().split('/').collect::<Vec<_>>());
    let common = paths.reduce(|mut common, path| {
        common.truncate(common.iter().zip(path).take_while(|(a, b)| *a == b).count());
        common
    })?;
    let table = common.into_iter().take_while(|part| !part.contains('='));
    table.last().map(String::from)
}

/// `input`, and the nodes beneath it for as long as there is only one way down.
pub fn chain(input: &Plan) -> impl Iterator<Item = &Plan> {
    std::iter::successors(Some(input), |node| match node.children()[..] {
        [only] => Some(only),
        _ => None,
    })
}

pub fn replica(build: &Plan) -> Option<&ReplicatedReadExec> {
    chain(build).last()?.downcast_ref()
}
