//! Chooses the bucket joins from the bottom up (`survey`), then builds them from the top down (`rewrite`).

mod cost;
mod order;
mod reach;
mod rewrite;
mod schedule;
mod strategy;
mod survey;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion_joins_common::Plan;
use datafusion_joins_common::estimate::{Estimate, Estimator};
use datafusion_joins_common::node::NodeRegistry;
use datafusion_segmented_join::SegmentedJoinConfig;

use crate::provider::ProviderScanExec;
use crate::{BucketJoinConfig, BucketScanExec};

/// Turns the hash joins of a fully optimized `plan` into colocated and bucket shuffle joins where
/// that is legal and pays, and notes on the other bucketed scans why it was not. Running it again
/// changes nothing.
pub fn use_bucket_joins(
    plan: Arc<dyn ExecutionPlan>,
    options: &ConfigOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    use_bucket_joins_across(plan, options, 1, Box::new(|_| Ok(None)))
}

/// Gives the build side of a join as each machine can read it for itself, if it can.
pub type Replicator = Box<dyn Fn(&HashJoinExec) -> Result<Option<Plan>>>;

/// [`use_bucket_joins`] for a plan whose groups of buckets will be divided among `workers` machines.
/// With more than one, a large build side is never shared, and the bytes moved decide.
pub fn use_bucket_joins_across(
    plan: Plan,
    options: &ConfigOptions,
    workers: usize,
    replica: Replicator,
) -> Result<Plan> {
    if !plan.exists(|node| Ok(node.is::<BucketScanExec>() || node.is::<ProviderScanExec>()))? {
        return Ok(plan);
    }
    let segmented = options.extensions.get::<SegmentedJoinConfig>();
    let settings = Settings {
        config: BucketJoinConfig::of(options),
        target_partitions: options.execution.target_partitions.max(1),
        workers: workers.max(1),
        replica,
        nodes: NodeRegistry::of(options).clone(),
        estimator: RefCell::new(Estimator::new(options)),
        shares_large_tables: workers <= 1 && segmented.is_some_and(|config| config.enabled),
    };
    rewrite::rewrite(&survey::survey(&plan, &settings)?, &settings)
}

struct Settings {
    config: BucketJoinConfig,
    target_partitions: usize,
    workers: usize,
    replica: Replicator,
    nodes: NodeRegistry,
    estimator: RefCell<Estimator>,
    /// Whether a plain join builds one table for all partitions, however large.
    shares_large_tables: bool,
}

impl Settings {
    fn estimate(&self, plan: &Plan) -> Option<Rc<Estimate>> {
        self.estimator.borrow_mut().of(plan)
    }
}
