//! Tells the engine how many tasks a stage may have, and which files each task reads.

use datafusion::common::Result;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::{Distribution, Partitioning};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    BroadcastExec, DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedConfig,
    DistributedLeafExec, ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse,
};

use crate::Plan;
use crate::scans::{as_file_scan, stored_bytes};

pub(super) fn task_count(
    event: DesiredTaskCountEvent,
) -> Option<Result<DesiredTaskCountEventResponse>> {
    if needs_all_rows(event.plan) {
        return Some(Ok(DesiredTaskCountEventResponse::maximum(1)));
    }
    let bytes = stored_bytes(as_file_scan(event.plan)?);
    Some(tasks_for(bytes, event.session_config).map(DesiredTaskCountEventResponse::desired))
}

fn tasks_for(bytes: usize, config: &SessionConfig) -> Result<usize> {
    let share =
        DistributedConfig::from_session_config(config)?.file_scan_config_bytes_per_partition;
    Ok(bytes
        .div_ceil(share.max(1))
        .div_ceil(config.target_partitions())
        .max(1))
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

fn is_whole_in_each_task(input: &Plan) -> bool {
    let gather = input.downcast_ref::<CoalescePartitionsExec>();
    gather
        .map_or(input, |gather| gather.input())
        .is::<BroadcastExec>()
}

pub(super) fn split_leaf(
    event: ScaleUpLeafNodeEvent,
) -> Option<Result<ScaleUpLeafNodeEventResponse>> {
    let scan = as_file_scan(event.plan)?;
    let split = || {
        if event.task_count == 1 {
            return Ok(event.plan.clone());
        }
        let shares = split_scan(event.plan, scan, event.task_count)?.into_iter();
        let shares = shares.map(|share| DataSourceExec::from_data_source(share) as Plan);
        Ok(std::sync::Arc::new(DistributedLeafExec::try_new(event.plan.clone(), shares)?) as Plan)
    };
    Some(split().map(ScaleUpLeafNodeEventResponse::new))
}

/// One scan for each task, each with the partition count of the whole. The engine's own split fails
/// when there are too few bytes to go round, and cuts files that cannot be cut.
fn split_scan(node: &Plan, scan: &FileScanConfig, tasks: usize) -> Result<Vec<FileScanConfig>> {
    let partitions = node.output_partitioning().partition_count();
    let order = node.output_ordering().cloned();
    let cut = scan
        .file_source
        .repartitioned(partitions * tasks, 0, order, scan)?;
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
