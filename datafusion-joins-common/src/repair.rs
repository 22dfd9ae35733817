//! Puts back an exchange or an order that a rewrite removed, at the ancestor that relied on it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_expr::{Distribution, OrderingRequirements, Partitioning};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use crate::Plan;
use crate::node::{NodeRegistry, Reliance};

/// `parent` over new `inputs`, which give the same rows as its old ones but may lay them out
/// differently. Call it for every ancestor of a rewritten node, from the bottom up.
///
/// Where `parent` relied on an input's hash partitioning, an exchange restores it. `None` means that
/// `parent` cannot be repaired, and the rewrite must be declined.
pub fn replace_inputs(
    parent: &Plan,
    inputs: Vec<Plan>,
    nodes: &NodeRegistry,
) -> Result<Option<Plan>> {
    let requirements = parent.input_distribution_requirements();
    let orderings = parent.required_input_ordering();
    let mut repaired = Vec::with_capacity(inputs.len());
    for (position, (old, mut new)) in parent.children().into_iter().zip(inputs).enumerate() {
        if !Arc::ptr_eq(old, &new) {
            let (was, is) = (old.output_partitioning(), new.output_partitioning());
            if nodes.partitioning_reliance(parent.as_ref(), position) == Reliance::Always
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
            let satisfies = |input: &Plan| -> Result<bool> {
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

/// `inputs`, each sorted if it lacks the order that `parent` requires of it. It lets
/// [`replace_inputs`] succeed where a rewrite is worth more than the sort.
pub fn sorted_for(parent: &dyn ExecutionPlan, inputs: Vec<Plan>) -> Result<Vec<Plan>> {
    let sorted = |(input, required): (Plan, Option<OrderingRequirements>)| -> Result<Plan> {
        let Some(order) = required.map(OrderingRequirements::into_single) else {
            return Ok(input);
        };
        let equivalences = input.equivalence_properties();
        if equivalences.ordering_satisfy_requirement(order.clone())?
            || input.boundedness().is_unbounded()
        {
            return Ok(input);
        }
        Ok(Arc::new(
            SortExec::new(order.into(), input).with_preserve_partitioning(true),
        ))
    };
    let required = parent.required_input_ordering();
    inputs.into_iter().zip(required).map(sorted).collect()
}

/// Whether an exchange can produce `partitioning`. A projection may have dropped one of its keys.
pub fn can_restore(partitioning: &Partitioning) -> bool {
    let Partitioning::Hash(keys, _) = partitioning else {
        return false;
    };
    !keys.iter().any(|key| {
        key.exists(|part| Ok(part.is::<UnKnownColumn>()))
            .unwrap_or(true)
    })
}

/// Whether `new` guarantees all that `old` did.
fn is_same_layout(old: &Partitioning, new: &Partitioning) -> bool {
    let guarantees_keys = can_restore(old) || matches!(old, Partitioning::Range(_));
    let partitions = old.partition_count();
    partitions == new.partition_count() && (partitions == 1 || !guarantees_keys || old == new)
}
