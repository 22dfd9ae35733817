//! Gives hash joins a build side that is whole in one partition, so that the probe side's exchange
//! can go.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion_joins_common::Plan;
use datafusion_joins_common::estimate::Estimator;
use datafusion_joins_common::node::NodeRegistry;
use datafusion_joins_common::repair::replace_inputs;

use super::needs::{Needs, Partitions};
use super::swap::{is_selective, unshuffled};
use crate::config::SegmentedJoinConfig;
use crate::exec::SegmentedHashJoinExec;

type Replacement<'a> = dyn FnMut(&HashJoinExec) -> Result<Option<Plan>> + 'a;

/// Asks `replacement`, from the top down, for a new build side for each stock hash join. A join that
/// gets one becomes `Shared`, or `CollectLeft` if the segmented join is switched off.
///
/// The replacement has one partition, and is given only to joins that emit only probe rows.
pub fn replace_build_sides(
    plan: Plan,
    options: &ConfigOptions,
    replacement: &mut Replacement<'_>,
) -> Result<Plan> {
    let mut estimator = Estimator::new(options);
    rewrite(plan, Needs::ROOT, options, &mut estimator, replacement)
}

#[recursive::recursive]
fn rewrite(
    plan: Plan,
    needs: Needs,
    options: &ConfigOptions,
    estimator: &mut Estimator,
    replacement: &mut Replacement<'_>,
) -> Result<Plan> {
    let mut node = plan.clone();
    if let Some(join) = plan.downcast_ref::<HashJoinExec>()
        && let Some(build) = replacement(join)?
    {
        let join = join
            .builder()
            .with_new_children(vec![build, probe_side(&plan, join, needs, estimator)?])?
            .with_partition_mode(PartitionMode::CollectLeft)
            .recompute_properties()
            .build()?;
        node = match SegmentedJoinConfig::of(options).enabled {
            true => Arc::new(SegmentedHashJoinExec::shared(&join)?),
            false => Arc::new(join),
        };
    }
    let (nodes, mut inputs) = (NodeRegistry::of(options), Vec::new());
    for (position, input) in node.children().into_iter().enumerate() {
        let needs = needs.of_input(node.as_ref(), position, nodes);
        inputs.push(rewrite(
            input.clone(),
            needs,
            options,
            estimator,
            replacement,
        )?);
    }
    // Where the plan cannot be repaired, the joins beneath keep their build sides.
    Ok(replace_inputs(&node, inputs, nodes)?.unwrap_or(plan))
}

/// Rows leave such a join as they came, so keeping the exchange keeps what the ancestors rely on.
fn probe_side(
    plan: &Plan,
    join: &HashJoinExec,
    needs: Needs,
    estimator: &mut Estimator,
) -> Result<Plan> {
    let drops_exchange = join.mode == PartitionMode::Partitioned
        && !needs.order_of(plan)
        && match needs.partitioning {
            Partitions::Any => true,
            Partitions::Restorable => is_selective(join, estimator),
            Partitions::Fixed => false,
        };
    match drops_exchange {
        true => unshuffled(join.right(), plan.output_partitioning().partition_count()),
        false => Ok(join.right().clone()),
    }
}
