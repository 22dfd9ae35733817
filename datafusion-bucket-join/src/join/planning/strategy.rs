//! Chooses how one join uses the layouts of its inputs.

use datafusion::common::Result;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_joins_common::node::NodeRegistry;

use super::Settings;
use super::cost::Sizes;
use super::reach::reachable_buckets;
use super::survey::Layout;
use crate::BucketSpec;
use crate::hash::value_type;
use crate::join::layout::{Key, Side, folded};
use crate::join::{BucketRoute, UnusedLayout};

const ROUTED_SHARE: u64 = 8;

pub enum Strategy {
    Colocated,
    Shuffle { routed: Side, route: BucketRoute },
}

impl Strategy {
    pub fn routed(&self) -> Option<Side> {
        match self {
            Self::Colocated => None,
            Self::Shuffle { routed, .. } => Some(*routed),
        }
    }
}

pub struct Choice {
    pub taken: Option<(Strategy, Layout)>,
    /// Why the layout of each input is not used, if it is not.
    pub unused: [Option<UnusedLayout>; 2],
}

/// Takes the first of these that is legal and pays: no side routed, the smaller, the larger.
pub fn choose(
    join: &HashJoinExec,
    offers: [Result<&Layout, UnusedLayout>; 2],
    settings: &Settings,
) -> Result<Choice> {
    let routes = Side::BOTH.map(|stays| -> Result<_, UnusedLayout> {
        bar(join, settings).map_or(Ok(()), Err)?;
        let layout = offers[stays as usize].clone()?;
        Ok((
            layout,
            BucketRoute::to(stays, &layout.spec, &layout.key, join)?,
        ))
    });
    let mut unused = routes.each_ref().map(|route| route.as_ref().err().cloned());
    if unused.iter().all(Option::is_some) {
        return Ok(Choice {
            taken: None,
            unused,
        });
    }

    let sizes = Sizes::of(join, settings)?;
    let mut candidates = Vec::new();
    let mut unpaired = None;
    if let [Ok((build, _)), Ok((probe, _))] = &routes {
        unpaired = mismatch([build, probe], join);
        if unpaired.is_none() {
            candidates.push((Strategy::Colocated, colocated([build, probe], join, &sizes)));
        }
    }
    let mut shuffles: Vec<_> = Side::BOTH
        .into_iter()
        .zip(routes)
        .filter_map(|(stays, route)| Some((stays, route.ok()?)))
        .collect();
    // Of sides of about one size, the wider type stays: widening a key is cheaper than narrowing it.
    shuffles.sort_by_key(|(stays, (_, route))| {
        let rows = sizes.rows(*stays).unwrap_or(1);
        rows / if narrows(route, join, stays.other()) {
            2
        } else {
            1
        }
    });
    for (stays, (layout, route)) in shuffles.into_iter().rev() {
        let layout = shuffled(stays, layout, &route, join, &sizes, &settings.nodes);
        candidates.push((
            Strategy::Shuffle {
                routed: stays.other(),
                route,
            },
            layout,
        ));
    }

    for (strategy, layout) in candidates {
        let routed = strategy.routed();
        let staying = Side::BOTH.into_iter().filter(|&side| Some(side) != routed);
        let Some(objection) = sizes.objection(routed, &layout, settings) else {
            staying.for_each(|side| unused[side as usize] = None);
            if let Some(routed) = routed {
                unused[routed as usize] = unused[routed as usize].take().or(unpaired);
            }
            return Ok(Choice {
                taken: Some((strategy, layout)),
                unused,
            });
        };
        for side in staying {
            unused[side as usize].get_or_insert_with(|| objection.clone());
        }
    }
    Ok(Choice {
        taken: None,
        unused,
    })
}

/// What rules out any bucket join.
fn bar(join: &HashJoinExec, settings: &Settings) -> Option<UnusedLayout> {
    if !settings.config.enabled {
        Some(UnusedLayout::Disabled)
    } else if join.null_aware {
        Some(UnusedLayout::NullAware)
    } else {
        let is_endless = join
            .children()
            .iter()
            .any(|input| input.boundedness().is_unbounded());
        is_endless.then_some(UnusedLayout::Unbounded)
    }
}

/// Why two inputs are not colocated.
fn mismatch([build, probe]: [&Layout; 2], join: &HashJoinExec) -> Option<UnusedLayout> {
    let hash = build.spec.hash();
    let [a, b] = [build.spec.count(), probe.spec.count()];
    if !build.spec.has_hash_of(&probe.spec) {
        Some(UnusedLayout::OtherHash)
    } else if !Key::pair_up([&build.key, &probe.key], join, hash.as_ref()) {
        Some(UnusedLayout::OtherKey)
    } else {
        let folds = a == b || hash.is_remainder() && a.max(b).is_multiple_of(a.min(b));
        (!folds).then_some(UnusedLayout::OtherCount)
    }
}

fn narrows(route: &BucketRoute, join: &HashJoinExec, routed: Side) -> bool {
    let schema = routed.input(join).schema();
    route.keys.iter().zip(&route.stored).any(|(key, stored)| {
        let is_alike = |own| {
            route
                .spec
                .hash()
                .hashes_alike(value_type(&own), value_type(stored))
        };
        !key.data_type(&schema).is_ok_and(is_alike)
    })
}

fn colocated([build, probe]: [&Layout; 2], join: &HashJoinExec, sizes: &Sizes) -> Layout {
    let spec = BucketSpec::coarser(&build.spec, &probe.spec);
    let fold = |side: &Layout| {
        let mut bytes = vec![0; spec.total_buckets()];
        for (bucket, size) in side.bytes.iter().enumerate() {
            bytes[folded(bucket, side.spec.count(), spec.count())] += size;
        }
        bytes
    };
    Layout {
        spec: spec.clone(),
        key: Key::joined([Some(&build.key), Some(&probe.key)], join),
        bytes: joined_bytes([fold(build), fold(probe)], join),
        table_rows: sizes
            .table_rows()
            .max(build.table_rows)
            .max(probe.table_rows),
        has_bucket_join: true,
    }
}

fn shuffled(
    stays: Side,
    layout: &Layout,
    route: &BucketRoute,
    join: &HashJoinExec,
    sizes: &Sizes,
    nodes: &NodeRegistry,
) -> Layout {
    let routed = stays.other();
    let routed_key = Key::of_route(route, &routed.input(join).schema());
    // Routed rows are taken to spread evenly, and to be a small part of the work.
    let count = layout.spec.count();
    let mean = layout.bytes.iter().sum::<u64>() / u64::from(count);
    let mut spread = vec![(mean / ROUTED_SHARE).max(1); count as usize];
    spread.resize(layout.bytes.len(), 1);
    if let Some(reached) = reachable_buckets(route, routed.input(join), nodes) {
        let everywhere = std::mem::replace(&mut spread, vec![0; layout.bytes.len()]);
        for bucket in reached {
            spread[bucket as usize] = everywhere[bucket as usize];
        }
    }
    let (mut keys, mut bytes) = (
        [Some(&layout.key), Some(&routed_key)],
        [layout.bytes.clone(), spread],
    );
    keys.swap(0, stays as usize);
    bytes.swap(0, stays as usize);
    Layout {
        spec: layout.spec.clone(),
        key: Key::joined(keys, join),
        bytes: joined_bytes(bytes, join),
        table_rows: sizes.table_rows().max(layout.table_rows),
        has_bucket_join: true,
    }
}

/// A bucket that is empty on one side gives no rows, unless the join keeps the other's.
fn joined_bytes([build, probe]: [Vec<u64>; 2], join: &HashJoinExec) -> Vec<u64> {
    let [keeps_build, keeps_probe] = Side::BOTH.map(|side| side.is_preserved(join));
    let work = |(build, probe): (u64, u64)| match build == 0 && !keeps_probe
        || probe == 0 && !keeps_build
    {
        true => 0,
        false => build.saturating_add(probe),
    };
    build.into_iter().zip(probe).map(work).collect()
}
