//! Chooses between a broadcast and a shuffle by the bytes that each would move.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::{ConfigOptions, OptimizerOptions};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion_distributed::DistributedConfig;
use datafusion_join_optimizer::join_order::can_collect;
use datafusion_joins_common::estimate::Estimator;
use datafusion_joins_common::node::follows_probe;
use datafusion_joins_common::rules::Step;

use super::joins::ClusterJoins;
use crate::Plan;
use crate::scans::nodes;

/// Senders hold a broadcast in memory, so its scans may read this much whatever filters follow.
const MAX_BROADCAST_BYTES: f64 = (256 << 20) as f64;
/// A smaller difference is not worth overruling DataFusion on an estimate.
const MIN_SAVED_BYTES: f64 = (1 << 20) as f64;

/// Runs before exchanges are placed, and changes only the modes of stock joins.
#[derive(Debug)]
pub(super) struct BroadcastOrShuffle {
    pub joins: Arc<ClusterJoins>,
    /// Whether a later rule places the exchanges that a new mode needs.
    pub can_change_modes: bool,
}

impl PhysicalOptimizerRule for BroadcastOrShuffle {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let is_for_workers = self.joins.choose_place(&plan, options);
        if !is_for_workers || !self.can_change_modes || !has_free_choice(options) {
            return Ok(plan);
        }
        let mut estimator = Estimator::new(options);
        plan.transform_up(|node| {
            let join = node.downcast_ref::<HashJoinExec>();
            let Some((join, mode)) =
                join.and_then(|it| Some((it, self.better_mode(it, &mut estimator)?)))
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
    fn better_mode(&self, join: &HashJoinExec, estimator: &mut Estimator) -> Option<PartitionMode> {
        if join.null_aware || !follows_probe(join.join_type) {
            return None;
        }
        let [build, probe] = estimator.of_inputs(join)?.map(|input| input.bytes());
        let (broadcast, shuffle) = (build * self.joins.tasks as f64, build + probe);
        match join.mode {
            PartitionMode::CollectLeft => {
                (broadcast - shuffle >= MIN_SAVED_BYTES).then_some(PartitionMode::Partitioned)
            }
            _ => (shuffle - broadcast >= MIN_SAVED_BYTES
                && build.max(scanned_bytes(join.left(), estimator)?) <= MAX_BROADCAST_BYTES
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

fn scanned_bytes(plan: &Plan, estimator: &mut Estimator) -> Option<f64> {
    let leaves = nodes(plan).filter(|node| node.children().is_empty());
    leaves.map(|leaf| Some(estimator.of(leaf)?.bytes())).sum()
}
