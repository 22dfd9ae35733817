//! The rule that stands in for the join rules while a query is planned for the cluster.
//!
//! Bucket joins and replicated reads are chosen before the stages are cut, since they decide where
//! the cuts fall. Other joins stay stock until afterwards: the engine shuffles and broadcasts only
//! for the operator that it knows.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::Partitioning;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion_distributed::BroadcastExec;
use datafusion_joins::bucket_join::BucketExchangeExec;
use datafusion_joins::bucket_join::planning::use_bucket_joins_across;
use datafusion_joins::replicated_read::{
    ReplicatedReadConfig, replica_for_workers, replicate_for_workers,
};
use datafusion_joins_common::node::NodeRegistry;
use datafusion_joins_common::rules::{Physical, Step};
use parking_lot::Mutex;

use super::portability;
use super::tasks::{as_shared_join, is_bucket_operator, is_whole_in_each_task, tasks_for};
use crate::scans::file_scans;
use crate::{Plan, buckets};

#[derive(Debug)]
pub(super) struct ClusterJoins {
    /// The join rules of the session, in its order.
    rules: Vec<Physical>,
    pub tasks: usize,
    stays_local: Mutex<Option<String>>,
}

impl ClusterJoins {
    pub fn new(rules: Vec<Physical>, tasks: usize) -> Self {
        Self {
            rules,
            tasks,
            stays_local: Mutex::default(),
        }
    }

    /// Why the last plan was made for the coordinator alone, if it was.
    pub fn why_local(&self) -> Option<String> {
        self.stays_local.lock().clone()
    }

    /// Decides whether `plan` is for the workers, before any rule shapes it for them.
    pub fn choose_place(&self, plan: &Plan, options: &ConfigOptions) -> bool {
        let mut reason = self.stays_local.lock();
        *reason = match file_scans(plan).map(|scan| tasks_for(scan, options)).max() {
            None => Some("it reads no files".into()),
            Some(1) => Some("one task is enough for it".into()),
            Some(_) => portability::early_obstacle(plan),
        };
        reason.is_none()
    }

    fn for_workers(&self, mut plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let rule = |step: Step| self.rules.iter().find(|rule| step.is(*rule));
        let replicated = rule(Step::ReplicatedRead);
        if rule(Step::BucketJoin).is_some() {
            let config = replicated.and(options.extensions.get::<ReplicatedReadConfig>().cloned());
            let nodes = NodeRegistry::of(options).clone();
            let replica = Box::new(move |join: &HashJoinExec| {
                config
                    .as_ref()
                    .map_or(Ok(None), |config| replica_for_workers(join, config, &nodes))
            });
            plan = use_bucket_joins_across(plan, options, self.tasks, replica)?;
        }
        if replicated.is_some() {
            plan = replicate_for_workers(plan, options)?;
        }
        plan.transform_up(|node| with_exchanges(node, options.execution.target_partitions))
            .data()
    }
}

impl PhysicalOptimizerRule for ClusterJoins {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        // The scans have gained their limits and filters since `choose_place` saw them.
        let reason = self
            .why_local()
            .or_else(|| portability::early_obstacle(&plan));
        let is_local = reason.is_some();
        *self.stays_local.lock() = reason;
        match is_local {
            true => self
                .rules
                .iter()
                .try_fold(plan, |plan, rule| rule.optimize(plan, options)),
            false => self.for_workers(plan, options),
        }
    }

    fn name(&self) -> &str {
        Step::ClusterJoins.name()
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// `node` with the exchanges that make the engine cut the stages that it needs.
fn with_exchanges(node: Plan, partitions: usize) -> Result<Transformed<Plan>> {
    let mut inputs: Vec<Plan> = node.children().into_iter().cloned().collect();
    let is_single = |plan: &Plan| plan.output_partitioning().partition_count() == 1;
    let changed = if let Some(exchange) = node.downcast_ref::<BucketExchangeExec>() {
        let input = buckets::shuffled(inputs[0].clone(), exchange, partitions)?;
        replace_children_if_necessary(node, vec![input])?
    } else if as_shared_join(&node).is_some() && !is_whole_in_each_task(&inputs[0]) {
        let broadcast = BroadcastExec::new(inputs[0].clone(), 1);
        inputs[0] = Arc::new(CoalescePartitionsExec::new(Arc::new(broadcast)));
        replace_children_if_necessary(node, inputs)?
    } else if is_bucket_operator(&node) && is_single(&node) && !is_single(&inputs[0]) {
        // Nothing above gathers one partition, but each task will have one.
        Arc::new(CoalescePartitionsExec::new(node))
    } else if let Some(sorted) = sorted_after_exchange(&node)? {
        sorted
    } else {
        return Ok(Transformed::no(node));
    };
    Ok(Transformed::yes(changed))
}

/// A network shuffle interleaves what it receives, yet declares the order of the exchange that it
/// replaces. A sort above it makes that true.
fn sorted_after_exchange(node: &Plan) -> Result<Option<Plan>> {
    let exchange = node.downcast_ref::<RepartitionExec>();
    let exchange = exchange.filter(|it| matches!(it.partitioning(), Partitioning::Hash(..)));
    let (Some(exchange), Some(order)) = (exchange, node.output_ordering()) else {
        return Ok(None);
    };
    let mut input = exchange.input().clone();
    if input.output_partitioning().partition_count() == 1 {
        // An exchange of one partition would still declare the order, and the sort be skipped.
        input = Arc::new(RepartitionExec::try_new(
            input,
            Partitioning::RoundRobinBatch(2),
        )?);
    }
    let unordered = RepartitionExec::try_new(input, exchange.partitioning().clone())?;
    let sort = SortExec::new(order.clone(), Arc::new(unordered));
    Ok(Some(Arc::new(sort.with_preserve_partitioning(true))))
}
