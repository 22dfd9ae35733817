//! Derives the layout of a finished plan again, so that a later rewrite that moves rows out of their
//! buckets is an error and not a wrong answer.

use datafusion::common::{DataFusionError, Result, plan_datafusion_err};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion_joins_common::node::{NodeRegistry, RowFlow};
use datafusion_segmented_join::{Guarantees, JoinMode, SegmentedHashJoinExec};

use super::{BucketAggregateExec, BucketExchangeExec, BucketRoute, Pairing};
use crate::join::layout::{Key, Placement, Side};
use crate::provider::ProviderScanExec;
use crate::{BucketScanExec, BucketSpec};

pub struct Placed {
    spec: BucketSpec,
    key: Key,
    placement: Placement,
}

/// Fails unless rows that `join` matches come in partitions of the same number.
pub fn paired(join: &HashJoinExec, routed: Option<Side>, nodes: &NodeRegistry) -> Result<Placed> {
    let inputs = [
        placed(join.left().as_ref(), nodes)?,
        placed(join.right().as_ref(), nodes)?,
    ];
    let [build, probe] = &inputs;
    let keys_agree = match routed {
        None => {
            build.spec.has_hash_of(&probe.spec)
                && Key::pair_up([&build.key, &probe.key], join, build.spec.hash().as_ref())
        }
        Some(routed) => {
            let stays = &inputs[routed.other() as usize];
            let expected = BucketRoute::to(routed.other(), &stays.spec, &stays.key, join);
            let route = route_of(routed.input(join).as_ref(), nodes);
            route.is_some() && route == expected.as_ref().ok()
        }
    };
    let placement = build
        .placement
        .merged(&probe.placement)
        .filter(|_| keys_agree);
    Ok(Placed {
        placement: placement
            .ok_or_else(|| broken("the inputs of a join are bucketed differently"))?,
        key: Key::joined([Some(&build.key), Some(&probe.key)], join),
        spec: BucketSpec::coarser(&build.spec, &probe.spec).clone(),
    })
}

/// Fails unless all rows of a group come in one partition.
pub fn grouped(aggregate: &AggregateExec, nodes: &NodeRegistry) -> Result<Placed> {
    let input = placed(aggregate.input().as_ref(), nodes)?;
    let key = input.key.grouped(aggregate);
    let key = key.ok_or_else(|| broken("an aggregate does not group by the bucket key"))?;
    Ok(Placed { key, ..input })
}

#[recursive::recursive]
fn placed(node: &dyn ExecutionPlan, nodes: &NodeRegistry) -> Result<Placed> {
    let lost = || {
        broken(&format!(
            "{} does not keep rows in their buckets",
            node.name()
        ))
    };
    let is_in_step = |schedule: &[Vec<usize>]| (0..).zip(schedule).all(|(i, parts)| *parts == [i]);
    if let Some(scan) = node.downcast_ref::<BucketScanExec>() {
        Ok(Placed {
            spec: scan.spec().clone(),
            key: Key::of_scan(scan).ok_or_else(lost)?,
            placement: Placement::new(scan.spec().count(), scan.groups().ok_or_else(lost)?),
        })
    } else if let Some(scan) = node.downcast_ref::<ProviderScanExec>() {
        Ok(Placed {
            spec: scan.spec().clone(),
            key: Key::of_provider(scan).ok_or_else(lost)?,
            placement: Placement::new(scan.spec().count(), scan.groups().ok_or_else(lost)?),
        })
    } else if let Some(exchange) = node.downcast_ref::<BucketExchangeExec>() {
        Ok(Placed {
            spec: exchange.route().spec.clone(),
            key: Key::of_route(exchange.route(), &node.schema()),
            placement: exchange.placement().clone(),
        })
    } else if let Some(aggregate) = node.downcast_ref::<BucketAggregateExec>() {
        match is_in_step(aggregate.schedule()) {
            true => grouped(aggregate.definition(), nodes),
            false => Err(lost()),
        }
    } else if let Some(join) = node.downcast_ref::<SegmentedHashJoinExec>() {
        let pairing = join
            .pairing()
            .map(|pairing| pairing.as_ref() as &dyn std::any::Any);
        match pairing.and_then(|pairing| pairing.downcast_ref::<Pairing>()) {
            Some(pairing) if is_in_step(&pairing.schedule) => {
                paired(join.definition(), pairing.routed, nodes)
            }
            None if join.mode() == JoinMode::Shared
                && join.output_guarantees() != Guarantees::NONE =>
            {
                let probe = placed(join.definition().right().as_ref(), nodes)?;
                let key = Key::joined([None, Some(&probe.key)], join.definition());
                Ok(Placed { key, ..probe })
            }
            _ => Err(lost()),
        }
    } else if let [input] = node.children()[..] {
        let input = placed(input.as_ref(), nodes)?;
        let key = input.key.above(node, nodes).ok_or_else(lost)?;
        Ok(Placed { key, ..input })
    } else {
        Err(lost())
    }
}

fn route_of<'a>(mut node: &'a dyn ExecutionPlan, nodes: &NodeRegistry) -> Option<&'a BucketRoute> {
    while nodes.row_flow(node) == RowFlow::PassThrough {
        node = node.children()[0].as_ref();
    }
    node.downcast_ref().map(BucketExchangeExec::route)
}

fn broken(cause: &str) -> DataFusionError {
    plan_datafusion_err!(
        "a bucket join was changed after it was planned: {cause}. Run rules of your own before bucket_join, or set bucket_join.enabled to false"
    )
}
