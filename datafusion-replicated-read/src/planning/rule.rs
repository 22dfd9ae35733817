//! Puts [`ReplicatedReadExec`] in place of each small build side.
//!
//! ```text
//! HashJoinExec: mode=Partitioned          SegmentedHashJoinExec: mode=Shared
//!   RepartitionExec: Hash([a])       =>     ReplicatedReadExec
//!     FilterExec                            probe input
//!       DataSourceExec
//!   RepartitionExec: Hash([b])
//!     probe input
//! ```
//!
//! Each probe row meets the whole build side, and the join emits nothing for a build row alone, so
//! the probe rows may be divided among partitions and processes in any way.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion_joins_common::node::NodeRegistry;
use datafusion_segmented_join::planning::replace_build_sides;

use super::verdict::{Readers, judge};
use super::{Query, probed};
use crate::pinning::pin_listed_scans;
use crate::{ReplicatedReadConfig, ReplicatedReadExec};

/// The rule: [`use_replicated_reads`], and what only a query with a version check can do.
pub(crate) fn optimize(
    plan: Arc<dyn ExecutionPlan>,
    options: &ConfigOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    let plan = optimize_for(plan, options, Readers::OneProcess)?;
    match Query::current() {
        Some(query) => pin_listed_scans(plan, &query),
        None => Ok(plan),
    }
}

/// Replicates the small build sides of the stock hash joins in a fully optimized `plan`.
///
/// The versions that it pins are those that the scans were planned with. They are current if the
/// crate is installed in the session that planned them.
pub fn use_replicated_reads(
    plan: Arc<dyn ExecutionPlan>,
    options: &ConfigOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    replicate(plan, options, Readers::OneProcess)
}

/// What the `replicated_read` rule does, for a `plan` that a cluster's workers will run.
pub fn replicate_for_workers(
    plan: Arc<dyn ExecutionPlan>,
    options: &ConfigOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    optimize_for(plan, options, Readers::Workers)
}

/// The replicated read that can stand in for the build side of `join` on each worker, if any can.
pub fn replica_for_workers(
    join: &HashJoinExec,
    config: &ReplicatedReadConfig,
    nodes: &NodeRegistry,
) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    replica_for(join, config, nodes, Readers::Workers)
}

fn optimize_for(
    plan: Arc<dyn ExecutionPlan>,
    options: &ConfigOptions,
    readers: Readers,
) -> Result<Arc<dyn ExecutionPlan>> {
    let plan = replicate(plan, options, readers)?;
    let Some(query) = Query::current() else {
        return Ok(plan);
    };
    query.note_verdicts(&plan, options, readers)?;
    probed::prefetch_probed_dimensions(plan, &query)
}

fn replicate(
    plan: Arc<dyn ExecutionPlan>,
    options: &ConfigOptions,
    readers: Readers,
) -> Result<Arc<dyn ExecutionPlan>> {
    let config = ReplicatedReadConfig::of(options);
    if !config.enabled {
        return Ok(plan);
    }
    replace_build_sides(plan, options, &mut |join| {
        replica_for(join, &config, NodeRegistry::of(options), readers)
    })
}

fn replica_for(
    join: &HashJoinExec,
    config: &ReplicatedReadConfig,
    nodes: &NodeRegistry,
    readers: Readers,
) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let Ok((subplan, files)) = judge(join, config, nodes, readers) else {
        return Ok(None);
    };
    let is_dated = Query::current().is_some_and(|query| query.clock.affects(&subplan));
    let mut read = ReplicatedReadExec::of_subplan(subplan, files)?;
    if let Some(query) = Query::current() {
        read.grants = query.grants.clone();
    }
    Ok(Some(Arc::new(read.with_caches_table(!is_dated))))
}
