//! Puts [`SegmentedHashJoinExec`] in place of every hash join, nested loop and cross join, and removes
//! the exchanges that a shared table makes needless.
//!
//! ```text
//! HashJoinExec: mode=Partitioned          SegmentedHashJoinExec: mode=Shared
//!   RepartitionExec: Hash([a])       =>     build input
//!     build input                           probe input
//!   RepartitionExec: Hash([b])
//!     probe input
//! ```
//!
//! The walk carries down what the ancestors rely on. A join whose partitioning they rely on stays
//! `Partitioned`, unless an exchange above it would move far fewer rows than the two beneath it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::Partitioning;
use datafusion::physical_plan::buffer::BufferExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_joins_common::Plan;
use datafusion_joins_common::estimate::{Estimator, JoinShape};
use datafusion_joins_common::first_match;
use datafusion_joins_common::node::{NodeRegistry, Reliance, keyless_hash_join};
use datafusion_joins_common::repair::{replace_inputs, sorted_for};

use super::needs::{Needs, Partitions};
use crate::config::SegmentedJoinConfig;
use crate::exec::{Guarantees, SegmentedHashJoinExec};

/// Replaces every hash join, nested loop and cross join in a fully optimized `plan`, if
/// `segmented_join.enabled` is set. DataFusion has no as-of join, so a plan with one is always rewritten.
pub fn use_segmented_joins(
    plan: Arc<dyn ExecutionPlan>,
    options: &ConfigOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    if !SegmentedJoinConfig::of(options).enabled && !first_match::is_in_plan(&plan) {
        return Ok(plan);
    }
    let mut estimator = Estimator::new(options);
    rewrite(plan, Needs::ROOT, NodeRegistry::of(options), &mut estimator)
}

// Plans can be thousands of nodes deep.
#[recursive::recursive]
fn rewrite(
    plan: Plan,
    needs: Needs,
    nodes: &NodeRegistry,
    estimator: &mut Estimator,
) -> Result<Plan> {
    let relax = |join: &SegmentedHashJoinExec| -> Result<Plan> {
        Ok(Arc::new(join.with_output_guarantees(Guarantees {
            order: needs.order_of(&plan),
            partitioning: needs.partitioning != Partitions::Any,
        })?))
    };
    let keyless = keyless_hash_join(plan.as_ref())?;
    let node = if let Some(join) = keyless.as_ref().or(plan.downcast_ref()) {
        match shared_inputs(&plan, join, needs, nodes, estimator)? {
            Some(inputs) => {
                let shared = SegmentedHashJoinExec::shared(
                    &join.builder().with_new_children(inputs)?.build()?,
                )?;
                match join.mode {
                    // Its partitioning is gone in any case.
                    PartitionMode::Partitioned => {
                        Arc::new(shared.with_output_guarantees(Guarantees::NONE)?)
                    }
                    _ => relax(&shared)?,
                }
            }
            None => relax(&SegmentedHashJoinExec::partitioned(join)?)?,
        }
    } else if let Some(join) = plan.downcast_ref::<SegmentedHashJoinExec>() {
        relax(join)?
    } else {
        plan.clone()
    };
    let inputs = node
        .children()
        .into_iter()
        .enumerate()
        .map(|(position, input)| {
            rewrite(
                input.clone(),
                needs.of_input(node.as_ref(), position, nodes),
                nodes,
                estimator,
            )
        });
    let inputs: Vec<Plan> = inputs.collect::<Result<_>>()?;
    if let Some(repaired) = replace_inputs(&node, inputs.clone(), nodes)? {
        return Ok(repaired);
    }
    // DataFusion drops a sort by a column that is constant in each partition, and a join that pools
    // its output cannot promise that. If a sort does not mend it either, the stock joins stay.
    Ok(replace_inputs(&node, sorted_for(node.as_ref(), inputs)?, nodes)?.unwrap_or(plan))
}

/// The inputs for `join` in `Shared` mode, or `None` if it is better left `Partitioned`.
fn shared_inputs(
    plan: &Plan,
    join: &HashJoinExec,
    needs: Needs,
    nodes: &NodeRegistry,
    estimator: &mut Estimator,
) -> Result<Option<Vec<Plan>>> {
    let (left, right) = (join.left(), join.right());
    if join.mode != PartitionMode::Partitioned {
        let gathered = left
            .downcast_ref::<CoalescePartitionsExec>()
            .filter(|gather| gather.fetch().is_none());
        return Ok(Some(vec![
            gathered.map_or(left, |gather| gather.input()).clone(),
            right.clone(),
        ]));
    }
    let is_worth_it = match needs.partitioning {
        _ if needs.order_of(plan) => false,
        Partitions::Any => costs_exchange(left, nodes) || costs_exchange(right, nodes),
        Partitions::Restorable => is_selective(join, estimator),
        Partitions::Fixed => false,
    };
    let partitions = plan.output_partitioning().partition_count();
    if !is_worth_it || partitions == 1 {
        return Ok(None);
    }
    let probe = unshuffled(right, partitions)?;
    Ok(Some(vec![without_exchange(left)?, probe]))
}

/// `probe` without its hash exchange, in at least as many partitions as `partitions`.
pub(super) fn unshuffled(probe: &Plan, partitions: usize) -> Result<Plan> {
    let probe = without_exchange(probe)?;
    if probe.output_partitioning().partition_count() >= partitions {
        return Ok(probe);
    }
    let spread = RepartitionExec::try_new(probe, Partitioning::RoundRobinBatch(partitions))?;
    Ok(Arc::new(spread))
}

fn as_hash_exchange(input: &Plan) -> Option<&RepartitionExec> {
    let input = input
        .downcast_ref::<BufferExec>()
        .map_or(input, BufferExec::input);
    input
        .downcast_ref::<RepartitionExec>()
        .filter(|exchange| matches!(exchange.partitioning(), Partitioning::Hash(..)))
}

fn without_exchange(input: &Plan) -> Result<Plan> {
    match as_hash_exchange(input) {
        Some(exchange) if input.is::<BufferExec>() => {
            replace_children_if_necessary(input.clone(), vec![exchange.input().clone()])
        }
        Some(exchange) => Ok(exchange.input().clone()),
        None => Ok(input.clone()),
    }
}

/// Whether the partitioning of `input` comes from an exchange that only its consumer needs.
fn costs_exchange(mut input: &Plan, nodes: &NodeRegistry) -> bool {
    loop {
        let is_partitioned_join = input
            .downcast_ref::<HashJoinExec>()
            .is_some_and(|join| join.mode == PartitionMode::Partitioned);
        if as_hash_exchange(input).is_some() || is_partitioned_join {
            return true;
        }
        let mut inputs = input.children().into_iter().enumerate();
        match inputs.find(|(position, _)| {
            nodes.partitioning_reliance(input.as_ref(), *position) == Reliance::PassedOn
        }) {
            Some((_, next)) => input = next,
            None => return false,
        }
    }
}

/// Whether the join is estimated to emit less than half the rows that its exchanges move.
pub(super) fn is_selective(join: &HashJoinExec, estimator: &mut Estimator) -> bool {
    let Some([left, right]) = estimator.of_inputs(join) else {
        return false;
    };
    let inputs = [(join.left(), left.rows), (join.right(), right.rows)].into_iter();
    let exchanges = inputs.filter(|(input, _)| as_hash_exchange(input).is_some());
    let moved: f64 = exchanges.map(|(_, rows)| rows).sum();
    // Assume unique keys: if they repeat, repartitioning the output costs about what the removed
    // exchanges did.
    let spec = JoinShape::from(join);
    spec.matches([&left, &right]).assuming_unique_keys().rows() < moved / 2.0
}
