//! Chooses between a broadcast and a shuffle by the bytes that each would move.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::{ConfigOptions, OptimizerOptions};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion_distributed::DistributedConfig;
use datafusion_join_optimizer::join_order::can_collect;
use datafusion_joins_common::estimate::estimated_size;
use datafusion_joins_common::node::follows_probe;
use datafusion_joins_common::rules::Step;

use super::joins::why_local;
use crate::Plan;

/// Senders hold a broadcast in memory, so its scans may read this much whatever filters follow.
const MAX_BROADCAST_BYTES: usize = 256 << 20;
/// A smaller difference is not worth overruling DataFusion on an estimate.
const MIN_SAVED_BYTES: usize = 1 << 20;

/// Runs before exchanges are placed, and changes only the modes of stock joins.
#[derive(Debug)]
pub(super) struct BroadcastOrShuffle {
    pub tasks: usize,
}

impl PhysicalOptimizerRule for BroadcastOrShuffle {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        if !has_free_choice(options) || why_local(&plan, options).is_some() {
            return Ok(plan);
        }
        plan.transform_up(|node| {
            let join = node.downcast_ref::<HashJoinExec>();
            let Some((join, mode)) = join.and_then(|it| Some((it, self.better_mode(it, options)?)))
            else {
                return Ok(Transformed::no(node));
            };
            let join = join.builder().with_partition_mode(mode);
            let join: Plan = Arc::new(join.recompute_properties().build()?);
            Ok(Transformed::yes(join))
        })
        .data()
    }

    fn name(&self) -> &str {
        Step::BroadcastOrShuffle.name()
    }

    fn schema_check(&self) -> bool {
        true
    }
}

impl BroadcastOrShuffle {
    fn better_mode(&self, join: &HashJoinExec, options: &ConfigOptions) -> Option<PartitionMode> {
        if join.null_aware || !follows_probe(join.join_type) {
            return None;
        }
        let (build, probe) = (bytes(join.left(), options)?, bytes(join.right(), options)?);
        let broadcast = build.saturating_mul(self.tasks);
        let shuffle = build.saturating_add(probe);
        match join.mode {
            PartitionMode::CollectLeft => (broadcast.saturating_sub(shuffle) >= MIN_SAVED_BYTES)
                .then_some(PartitionMode::Partitioned),
            _ => (shuffle.saturating_sub(broadcast) >= MIN_SAVED_BYTES
                && build.max(scanned_bytes(join.left(), options)?) <= MAX_BROADCAST_BYTES
                && can_collect(join.right()))
            .then_some(PartitionMode::CollectLeft),
        }
    }
}

/// Whoever sets one of DataFusion's thresholds has made the choice.
fn has_free_choice(options: &ConfigOptions) -> bool {
    let thresholds = |it: &OptimizerOptions| {
        (
            it.hash_join_single_partition_threshold,
            it.hash_join_single_partition_threshold_rows,
        )
    };
    let engine = options.extensions.get::<DistributedConfig>();
    thresholds(&options.optimizer) == thresholds(&OptimizerOptions::default())
        && options.optimizer.repartition_joins
        && options.execution.target_partitions > 1
        && engine.is_none_or(|it| it.broadcast_joins)
}

fn bytes(plan: &Plan, options: &ConfigOptions) -> Option<usize> {
    estimated_size(plan, options).map(|(_, bytes)| bytes)
}

fn scanned_bytes(plan: &Plan, options: &ConfigOptions) -> Option<usize> {
    let (mut pending, mut total) = (vec![plan], 0usize);
    while let Some(node) = pending.pop() {
        match node.children() {
            inputs if inputs.is_empty() => total = total.saturating_add(bytes(node, options)?),
            inputs => pending.extend(inputs),
        }
    }
    Some(total)
}
