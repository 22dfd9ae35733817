//! Puts back an exchange that a rewrite removed, at the ancestor that relied on it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_expr::{Distribution, Partitioning};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::reliance::{Reliance, on_partitioning};

/// `parent` over new `inputs`, which give the same rows as its old ones but may lay them out
/// differently. Call it for every ancestor of a rewritten node, from the bottom up.
///
/// Where `parent` relied on an input's hash partitioning, an exchange restores it. `None` means that
/// `parent` cannot be repaired, and the rewrite must be declined.
pub fn replace_inputs(
    parent: &Arc<dyn ExecutionPlan>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let requirements = parent.input_distribution_requirements();
    let orderings = parent.required_input_ordering();
    let mut repaired = Vec::with_capacity(inputs.len());
    for (position, (old, mut new)) in parent.children().into_iter().zip(inputs).enumerate() {
        if !Arc::ptr_eq(old, &new) {
            let (was, is) = (old.output_partitioning(), new.output_partitioning());
            if on_partitioning(parent.as_ref(), position) == Reliance::Always
                && !is_same_layout(was, is)
            {
                if !can_restore(was) {
                    return Ok(None);
                }
                let keeps_order = old.output_ordering().is_some();
                let exchange = RepartitionExec::try_new(new, was.clone())?;
                new = Arc::new(if keeps_order {
                    exchange.with_preserve_order()
                } else {
                    exchange
                });
            }
            let satisfies = |input: &Arc<dyn ExecutionPlan>| -> Result<bool> {
                let distribution = requirements.child_distribution(position);
                let needs_one = matches!(distribution, Some(Distribution::SinglePartition));
                let ordered = match &orderings[position] {
                    Some(order) => input
                        .equivalence_properties()
                        .ordering_satisfy_requirement(order.first().clone())?,
                    None => true,
                };
                Ok(ordered && !(needs_one && input.output_partitioning().partition_count() > 1))
            };
            if satisfies(old)? && !satisfies(&new)? {
                return Ok(None);
            }
        }
        repaired.push(new);
    }
    replace_children_if_necessary(parent.clone(), repaired).map(Some)
}

/// Whether an exchange can produce `partitioning`. A projection may have dropped one of its keys.
pub(super) fn can_restore(partitioning: &Partitioning) -> bool {
    let Partitioning::Hash(keys, _) = partitioning else {
        return false;
    };
    !keys.iter().any(|key| {
        key.exists(|part| Ok(part.is::<UnKnownColumn>()))
            .unwrap_or(true)
    })
}

/// Whether `new` promises all that `old` did.
fn is_same_layout(old: &Partitioning, new: &Partitioning) -> bool {
    let promises_keys = can_restore(old) || matches!(old, Partitioning::Range(_));
    let partitions = old.partition_count();
    partitions == new.partition_count() && (partitions == 1 || !promises_keys || old == new)
}
