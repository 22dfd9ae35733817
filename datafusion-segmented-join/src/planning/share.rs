//! Gives hash joins a build side that is whole in one partition, so that the probe side's exchange
//! can go. This is the seam for `datafusion-replicated-read`.

use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::repair::replace_inputs;
use super::rule::{Needs, Partitions, is_selective, unshuffled};
use crate::{SegmentedHashJoinExec, SegmentedJoinConfig};

type Plan = Arc<dyn ExecutionPlan>;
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
    let needs = Needs {
        partitioning: Partitions::Any,
        order: true,
    };
    let segmented = SegmentedJoinConfig::of(options).enabled;
    rewrite(plan, needs, segmented, replacement)
}

#[recursive::recursive]
fn rewrite(
    plan: Plan,
    needs: Needs,
    segmented: bool,
    replacement: &mut Replacement<'_>,
) -> Result<Plan> {
    let mut node = plan.clone();
    if let Some(join) = plan.downcast_ref::<HashJoinExec>()
        && let Some(build) = replacement(join)?
    {
        let join = join
            .builder()
            .with_new_children(vec![build, probe_side(&plan, join, needs)?])?
            .with_partition_mode(PartitionMode::CollectLeft)
            .recompute_properties()
            .build()?;
        node = match segmented {
            true => Arc::new(SegmentedHashJoinExec::shared(&join)?),
            false => Arc::new(join),
        };
    }
    let mut inputs = Vec::new();
    for (position, input) in node.children().into_iter().enumerate() {
        let needs = needs.of_input(node.as_ref(), position);
        inputs.push(rewrite(input.clone(), needs, segmented, replacement)?);
    }
    replace_inputs(&node, inputs)?.ok_or_else(|| {
        internal_datafusion_err!(
            "a shared build lost a layout that {} relies on",
            node.name()
        )
    })
}

/// Rows leave such a join as they came, so keeping the exchange keeps what the ancestors rely on.
fn probe_side(plan: &Plan, join: &HashJoinExec, needs: Needs) -> Result<Plan> {
    let drops_exchange = join.mode == PartitionMode::Partitioned
        && !needs.order_of(plan)
        && match needs.partitioning {
            Partitions::Any => true,
            Partitions::Restorable => is_selective(plan)?,
            Partitions::Fixed => false,
        };
    match drops_exchange {
        true => unshuffled(join.right(), plan.output_partitioning().partition_count()),
        false => Ok(join.right().clone()),
    }
}
