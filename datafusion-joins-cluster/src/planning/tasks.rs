//! Tells the engine how many tasks a stage may have, and which files each task reads.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::{CsvSource, FileGroup, FileScanConfig};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::{Distribution, Partitioning};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion_distributed::{
    BroadcastExec, DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedConfig,
    DistributedLeafExec, ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse,
};

use datafusion_joins::bucket_join::{
    BucketAggregateExec, BucketExchangeExec, BucketJoinConfig, BucketScanExec,
};
use datafusion_joins::replicated_read::ReplicatedReadExec;
use datafusion_joins::segmented_join::{JoinMode, SegmentedHashJoinExec};
use datafusion_joins_common::node::follows_probe;

use crate::scans::{as_file_scan, files, stored_bytes};
use crate::{Plan, buckets};

/// The most tasks in a stage. With only one, the engine would leave a lone worker idle.
pub(super) fn most_tasks(options: &ConfigOptions, workers: usize) -> usize {
    let settings = options.extensions.get::<DistributedConfig>();
    let chosen = settings
        .map(|it| it.max_tasks_per_stage)
        .filter(|&tasks| tasks > 0);
    chosen.unwrap_or(workers.max(2))
}

/// How many tasks `scan` would keep busy.
pub(super) fn tasks_for(scan: &FileScanConfig, options: &ConfigOptions) -> usize {
    let is_forced = options
        .extensions
        .get::<BucketJoinConfig>()
        .is_some_and(|it| it.force);
    let settings = options
        .extensions
        .get::<DistributedConfig>()
        .filter(|_| !is_forced);
    let share = settings.map_or(1, |it| it.file_scan_config_bytes_per_partition.max(1));
    let partitions = options.execution.target_partitions.max(1);
    let tasks = stored_bytes(scan).div_ceil(share).div_ceil(partitions);
    tasks.max(if is_forced { 2 } else { 1 })
}

pub(super) fn task_count(
    event: DesiredTaskCountEvent,
) -> Option<Result<DesiredTaskCountEventResponse>> {
    Some(Ok(if needs_all_rows(event.plan) {
        DesiredTaskCountEventResponse::maximum(1)
    } else if event.plan.is::<ReplicatedReadExec>() {
        // The probe side decides, and every task gets this leaf as it is.
        DesiredTaskCountEventResponse::desired(1)
    } else {
        DesiredTaskCountEventResponse::desired(tasks_for(
            as_file_scan(event.plan)?,
            event.session_config.options(),
        ))
    }))
}

pub(super) fn as_shared_join(node: &Plan) -> Option<&SegmentedHashJoinExec> {
    node.downcast_ref::<SegmentedHashJoinExec>()
        .filter(|join| join.mode() == JoinMode::Shared)
}

/// Whether `node` works through groups of buckets, each of which is whole in one task.
pub(super) fn is_bucket_operator(node: &Plan) -> bool {
    let join = node.downcast_ref::<SegmentedHashJoinExec>();
    node.is::<BucketAggregateExec>() || join.is_some_and(|join| join.pairing().is_some())
}

/// Whether `node` is right only if one task sees all of its rows.
///
/// DataFusion plans no exchange above an input of one partition, and the engine would still split
/// that input among tasks: each would then aggregate, sort or limit its own share.
fn needs_all_rows(node: &Plan) -> bool {
    let is_single = node.output_partitioning().partition_count() == 1;
    let inputs = node.children();
    if is_single && node.fetch().is_some() {
        return true;
    }
    if is_bucket_operator(node) || node.is::<BucketExchangeExec>() {
        return false;
    }
    if let Some(join) = as_shared_join(node).map(SegmentedHashJoinExec::definition) {
        // Each task would emit the build rows that its own share of the probe side leaves over.
        return !(follows_probe(join.join_type) && is_whole_in_each_task(join.left()));
    }
    if inputs.is_empty() {
        // A scan that declares where its keys lie would lose that in the split.
        return matches!(
            node.output_partitioning(),
            Partitioning::Hash(..) | Partitioning::Range(_)
        );
    }
    let requirements = node.input_distribution_requirements();
    let mut split = inputs
        .into_iter()
        .enumerate()
        .filter(|(_, input)| !is_whole_in_each_task(input));
    split.any(|(position, input)| {
        let partitions = input.output_partitioning().partition_count();
        match requirements.child_distribution(position) {
            None | Some(Distribution::UnspecifiedDistribution) => is_single && partitions > 1,
            Some(Distribution::SinglePartition) => true,
            Some(_) => partitions == 1,
        }
    })
}

pub(super) fn is_whole_in_each_task(input: &Plan) -> bool {
    let gather = input.downcast_ref::<CoalescePartitionsExec>();
    let source = gather.map_or(input, |gather| gather.input());
    source.is::<BroadcastExec>() || source.is::<ReplicatedReadExec>()
}

pub(super) fn split_leaf(
    event: ScaleUpLeafNodeEvent,
) -> Option<Result<ScaleUpLeafNodeEventResponse>> {
    let (leaf, tasks) = (event.plan, event.task_count);
    let scan = as_file_scan(leaf)?;
    let bucketed = leaf.downcast_ref::<BucketScanExec>();
    let split = || {
        if tasks == 1 {
            return Ok(leaf.clone());
        }
        let shares = match bucketed.and_then(|scan| Some((scan, scan.groups()?))) {
            Some((scan, groups)) => buckets::split_scan(scan, groups, tasks)?,
            None => {
                let as_leaf = |share| {
                    let stock: Plan = DataSourceExec::from_data_source(share);
                    bucketed.map_or(Ok(stock.clone()), |scan| scan.with_stock_scan(stock))
                };
                split_scan(leaf, scan, tasks, event.session_config.options())?
                    .into_iter()
                    .map(as_leaf)
                    .collect::<Result<_>>()?
            }
        };
        Ok(Arc::new(DistributedLeafExec::try_new(leaf.clone(), shares)?) as Plan)
    };
    Some(split().map(ScaleUpLeafNodeEventResponse::new))
}

/// A cut through a quoted line break changes a CSV file's rows, so such files are cut only if one
/// machine would cut them too.
fn may_cut_files(scan: &FileScanConfig, options: &ConfigOptions) -> bool {
    options.optimizer.repartition_file_scans
        && (!scan.file_source.is::<CsvSource>() || files(scan).any(|file| file.range.is_some()))
}

/// One scan for each task, each with the partition count of the whole. The engine's own split fails
/// when there are too few bytes to go round, and cuts files that cannot be cut.
fn split_scan(
    node: &Plan,
    scan: &FileScanConfig,
    tasks: usize,
    options: &ConfigOptions,
) -> Result<Vec<FileScanConfig>> {
    let partitions = node.output_partitioning().partition_count();
    let order = node.output_ordering().cloned();
    let cut = match may_cut_files(scan, options) {
        true => (scan.file_source).repartitioned(partitions * tasks, 0, order, scan)?,
        false => None,
    };
    let mut shares = vec![vec![FileGroup::default(); partitions]; tasks];
    match cut.filter(|cut| cut.file_groups.len() <= partitions * tasks) {
        Some(cut) => {
            for (position, group) in cut.file_groups.into_iter().enumerate() {
                shares[position % tasks][position / tasks] = group;
            }
        }
        None => {
            let groups = scan.file_groups.iter().enumerate();
            let files = groups
                .flat_map(|(partition, group)| group.iter().map(move |file| (partition, file)));
            for (position, (partition, file)) in files.enumerate() {
                shares[position % tasks][partition].push(file.clone());
            }
        }
    }
    let mut template = scan.clone();
    template.file_groups.clear();
    let share = |file_groups| {
        let mut share = template.clone();
        share.file_groups = file_groups;
        share
    };
    Ok(shares.into_iter().map(share).collect())
}
