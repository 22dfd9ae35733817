//! Finds the files that a plan reads.

use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion_distributed::DistributedLeafExec;
use datafusion_joins::bucket_join::BucketScanExec;
use datafusion_joins::replicated_read::ReplicatedReadExec;

use crate::Plan;

/// The files that `node` reads, if they can be divided among tasks.
pub(crate) fn as_file_scan(node: &Plan) -> Option<&FileScanConfig> {
    if let Some(leaf) = node.downcast_ref::<DistributedLeafExec>() {
        return as_file_scan(leaf.original());
    }
    let stock = node.downcast_ref().map(BucketScanExec::stock_scan);
    stock
        .or(node.downcast_ref::<DataSourceExec>())?
        .data_source()
        .downcast_ref()
}

/// `plan` and all nodes beneath it, parents first.
pub(crate) fn nodes(plan: &Plan) -> impl Iterator<Item = &Plan> {
    let mut pending = vec![plan];
    std::iter::from_fn(move || {
        let node = pending.pop()?;
        pending.extend(node.children().into_iter().rev());
        Some(node)
    })
}

/// All that `plan` reads, replicated or not.
pub(crate) fn file_scans(plan: &Plan) -> impl Iterator<Item = &FileScanConfig> {
    nodes(plan).filter_map(|node| match node.downcast_ref::<ReplicatedReadExec>() {
        Some(read) => nodes(read.input()).find_map(as_file_scan),
        None => as_file_scan(node),
    })
}

pub(crate) fn files(scan: &FileScanConfig) -> impl Iterator<Item = &PartitionedFile> {
    scan.file_groups.iter().flat_map(|group| group.iter())
}

pub(crate) fn stored_bytes(scan: &FileScanConfig) -> usize {
    files(scan).map(|file| file.effective_size() as usize).sum()
}
