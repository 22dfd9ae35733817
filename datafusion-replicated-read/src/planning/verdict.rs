//! Whether a join's build side is replicated, and if not, why.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion_joins_common::node::{NodeRegistry, equal_keys, follows_probe};
use datafusion_segmented_join::{JoinMode, SegmentedHashJoinExec};
use url::Url;

use crate::exec::Subplan;
use crate::storage::version_of;
use crate::{NotReplicated, PinnedFile, ReplicatedReadConfig, ReplicatedReadExec};

/// Who would read a replicated table.
#[derive(Clone, Copy, PartialEq)]
pub enum Readers {
    OneProcess,
    /// Each worker of a cluster, so that each copy is one more read.
    Workers,
}

/// What became of one hash join's build side.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JoinVerdict {
    /// The join, a node of the plan.
    pub join: Arc<dyn ExecutionPlan>,
    /// `None` if its build side is replicated.
    pub declined: Option<NotReplicated>,
}

/// The verdict on each hash join of a finished `plan`, stock or segmented, from the top down.
///
/// It follows from the plan and the `options` that it was made with, so no marker has to survive
/// later rules.
pub fn replication_verdicts(
    plan: &Arc<dyn ExecutionPlan>,
    options: &ConfigOptions,
) -> Result<Vec<JoinVerdict>> {
    verdicts_for(plan, options, Readers::OneProcess)
}

pub fn verdicts_for(
    plan: &Arc<dyn ExecutionPlan>,
    options: &ConfigOptions,
    readers: Readers,
) -> Result<Vec<JoinVerdict>> {
    let config = ReplicatedReadConfig::of(options);
    let (nodes, mut verdicts) = (NodeRegistry::of(options), Vec::new());
    plan.apply(|node| {
        if let Some(join) = nodes.as_hash_join(node.as_ref())
            && !equal_keys(join).is_empty()
        {
            let mode = node.downcast_ref().map(SegmentedHashJoinExec::mode);
            let declined = if replica(join.left(), nodes).is_some() {
                None
            } else if matches!(mode, Some(JoinMode::Colocated | JoinMode::BucketShuffle)) {
                Some(NotReplicated::Bucketed)
            } else {
                Some(
                    judge(join, &config, nodes, readers)
                        .err()
                        .unwrap_or(NotReplicated::Disabled),
                )
            };
            let join = node.clone();
            verdicts.push(JoinVerdict { join, declined });
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(verdicts)
}

pub fn has_replica(plan: &Arc<dyn ExecutionPlan>) -> Result<bool> {
    plan.exists(|node| Ok(node.is::<ReplicatedReadExec>()))
}

pub fn replica<'a>(
    mut build: &'a Arc<dyn ExecutionPlan>,
    nodes: &NodeRegistry,
) -> Option<&'a ReplicatedReadExec> {
    while nodes.row_flow(build.as_ref()).keeps_rows() {
        build = build.children()[0];
    }
    build.downcast_ref()
}

pub fn judge(
    join: &HashJoinExec,
    config: &ReplicatedReadConfig,
    nodes: &NodeRegistry,
    readers: Readers,
) -> Result<(Subplan, Vec<PinnedFile>), NotReplicated> {
    if !config.enabled {
        return Err(NotReplicated::Disabled);
    }
    let subplan = Subplan::of(join.left(), nodes)?;
    let files = judge_files(&subplan, config, readers)?;
    if join.null_aware || !follows_probe(join.join_type) {
        return Err(NotReplicated::JoinType(join.join_type));
    }
    Ok((subplan, files))
}

pub fn judge_files(
    subplan: &Subplan,
    config: &ReplicatedReadConfig,
    readers: Readers,
) -> Result<Vec<PinnedFile>, NotReplicated> {
    let (prefix, mut is_forced) = (subplan.store_prefix(), true);
    let mut files: Vec<_> = subplan.files().map(|file| &file.object_meta).collect();
    files.sort_by_key(|meta| &meta.location);
    files.dedup_by_key(|meta| meta.location.clone());
    for meta in &files {
        let file = format!("{prefix}{}", meta.location);
        match config.override_for(&file) {
            Some(false) => return Err(NotReplicated::Excluded(file)),
            verdict => is_forced &= verdict.is_some(),
        }
    }
    if !is_forced || files.is_empty() {
        let scheme = AsRef::<Url>::as_ref(&subplan.scan.object_store_url).scheme();
        let (size, limit) = (
            files.iter().map(|meta| meta.size).sum(),
            config.max_table_size,
        );
        if !config.has_scheme(scheme) {
            return Err(NotReplicated::Scheme(scheme.into()));
        } else if size > limit {
            return Err(NotReplicated::TooLarge { size, limit });
        } else if readers == Readers::Workers && !config.cache {
            return Err(NotReplicated::Uncached);
        }
    }
    let pin = |meta: &object_store::ObjectMeta| match meta.e_tag.is_some() || meta.version.is_some()
    {
        true => Ok(PinnedFile::new(
            meta.location.clone(),
            meta.size,
            version_of(meta),
        )),
        false => Err(NotReplicated::Unversioned(format!(
            "{prefix}{}",
            meta.location
        ))),
    };
    files.into_iter().map(pin).collect()
}
