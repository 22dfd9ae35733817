//! Finds, from the bottom up, the layout that each node could have.

use datafusion::common::Result;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::strategy::{Strategy, choose};
use super::{Plan, Settings};
use crate::join::layout::Key;
use crate::join::{BucketAggregateExec, UnusedLayout};
use crate::provider::ProviderScanExec;
use crate::{BucketScanExec, BucketSpec};

/// How a node's rows would be bucketed if it were part of a region.
#[derive(Clone)]
pub struct Layout {
    pub spec: BucketSpec,
    pub key: Key,
    /// The work in each bucket, in bytes of files. It is 0 only for a bucket that has no rows.
    pub bytes: Vec<u64>,
    /// The rows of the largest hash table here or beneath, over all buckets.
    pub table_rows: usize,
    pub has_bucket_join: bool,
}

/// What a node becomes in a region.
pub enum Role {
    Scan,
    ProviderScan,
    /// Nothing: it only moves or sorts rows.
    Rearrangement,
    RowByRow,
    BucketJoin(Strategy),
    /// A join whose probe rows stay in their buckets and all meet one table.
    SharedJoin,
    /// The last stage of an aggregate, with the stage that takes raw rows.
    Aggregate(Box<AggregateExec>),
}

pub struct Node {
    pub plan: Plan,
    pub inputs: Vec<Node>,
    /// The node's role and bucket layout, or why it has none.
    pub layout: Result<(Role, Layout), UnusedLayout>,
    /// For a join: why it does not use the layout of each input, if it does not.
    pub unused: [Option<UnusedLayout>; 2],
}

impl Node {
    /// The layout that the parent may rely on. A limit holds for each partition, so they must not multiply.
    pub fn offer(&self) -> Result<&Layout, UnusedLayout> {
        match &self.layout {
            _ if self.plan.fetch().is_some() => Err(UnusedLayout::Limit),
            Ok((_, layout)) => Ok(layout),
            Err(reason) => Err(reason.clone()),
        }
    }

    /// The first node from here down that does more than rearrange rows.
    pub fn without_rearrangements(&self) -> &Self {
        let mut node = self;
        while is_rearrangement(node.plan.as_ref()) {
            node = &node.inputs[0];
        }
        node
    }
}

#[recursive::recursive]
pub fn survey(plan: &Plan, settings: &Settings) -> Result<Node> {
    let mut node = Node {
        plan: plan.clone(),
        inputs: plan
            .children()
            .into_iter()
            .map(|input| survey(input, settings))
            .collect::<Result<_>>()?,
        layout: Err(UnusedLayout::LostAt(plan.name().to_owned())),
        unused: [None, None],
    };
    let layout = if let Some(scan) = plan.downcast_ref::<BucketScanExec>() {
        of_scan(scan)
    } else if let Some(scan) = plan.downcast_ref::<ProviderScanExec>() {
        // An application's plans cannot be sent to workers.
        of_provider(scan).filter(|_| settings.workers == 1)
    } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let choice = choose(
            join,
            [node.inputs[0].offer(), node.inputs[1].offer()],
            settings,
        )?;
        node.unused = choice.unused;
        match choice.taken {
            Some((strategy, layout)) => Some(Ok((Role::BucketJoin(strategy), layout))),
            None => of_plain_join(join, &node.inputs[1], settings).map(Ok),
        }
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        of_aggregate(aggregate, &node, settings)?.map(Ok)
    } else if settings.nodes.is_join(plan.as_ref()) {
        node.unused
            .fill(Some(UnusedLayout::NotHashJoin(plan.name().to_owned())));
        None
    } else if let [input] = &node.inputs[..] {
        match input.offer().cloned() {
            Err(reason) => Some(Err(reason)),
            Ok(layout) if is_rearrangement(plan.as_ref()) => {
                Some(Ok((Role::Rearrangement, layout)))
            }
            Ok(layout) => (layout.key.above(plan.as_ref(), &settings.nodes))
                .map(|key| Ok((Role::RowByRow, Layout { key, ..layout }))),
        }
    } else {
        None
    };
    if let Some(layout) = layout {
        node.layout = layout;
    }
    Ok(node)
}

fn of_scan(scan: &BucketScanExec) -> Option<Result<(Role, Layout), UnusedLayout>> {
    // An earlier run has settled this scan.
    if scan.groups().is_some() || scan.unused_layout().is_some() {
        return None;
    }
    if !scan.spec().keeps_equal_keys_together(&scan.key_types()) {
        return Some(Err(UnusedLayout::EqualKeysApart));
    }
    let layout = Layout {
        spec: scan.spec().clone(),
        key: Key::of_scan(scan)?,
        bytes: scan.bucket_bytes(),
        table_rows: 0,
        has_bucket_join: false,
    };
    Some(Ok((Role::Scan, layout)))
}

fn of_provider(scan: &ProviderScanExec) -> Option<Result<(Role, Layout), UnusedLayout>> {
    let key = scan.key_columns().filter(|_| scan.groups().is_none())?;
    let types: Vec<_> = (key
        .iter()
        .map(|&it| scan.schema().field(it).data_type().clone()))
    .collect();
    if !scan.spec().keeps_equal_keys_together(&types) {
        return Some(Err(UnusedLayout::EqualKeysApart));
    }
    let layout = Layout {
        spec: scan.spec().clone(),
        key: Key::of_provider(scan)?,
        bytes: scan.bucket_bytes(),
        table_rows: 0,
        has_bucket_join: false,
    };
    Some(Ok((Role::ProviderScan, layout)))
}

fn of_plain_join(join: &HashJoinExec, probe: &Node, settings: &Settings) -> Option<(Role, Layout)> {
    let follows_probe = join.maintains_input_order()[1];
    // A larger table may spill, and each group of buckets would then read it again.
    const MAX_SHARED_ROWS: usize = 1 << 20;
    let rows = settings.estimate(join.left()).map(|it| it.rows as usize);
    let is_modest = settings.config.force || rows.is_some_and(|rows| rows <= MAX_SHARED_ROWS);
    let is_shared = join.mode == PartitionMode::CollectLeft
        || settings.shares_large_tables && is_modest
        || matches!((settings.replica)(join), Ok(Some(_)));
    let probe = probe.offer().ok().filter(|_| follows_probe && is_shared)?;
    let key = Key::joined([None, Some(&probe.key)], join);
    Some((
        Role::SharedJoin,
        Layout {
            key,
            ..probe.clone()
        },
    ))
}

/// The node that takes the raw rows of the aggregate whose last stage is `last`.
pub fn first_stage(last: &Node) -> Option<&Node> {
    use AggregateMode::*;
    let mode = |node: &Node| node.plan.downcast_ref().map(AggregateExec::mode).copied();
    match mode(last)? {
        Single | SinglePartitioned => Some(last),
        Final | FinalPartitioned => Some(last.inputs[0].without_rearrangements())
            .filter(|first| mode(first) == Some(Partial)),
        _ => None,
    }
}

fn of_aggregate(
    last: &AggregateExec,
    node: &Node,
    settings: &Settings,
) -> Result<Option<(Role, Layout)>> {
    let stages = first_stage(node).and_then(|stage| {
        let first = stage.plan.downcast_ref::<AggregateExec>()?;
        let input = stage.inputs[0].offer().ok()?;
        Some((first, input, input.key.grouped(first)?))
    });
    let Some((first, input, key)) = stages else {
        return Ok(None);
    };
    let functions = first.aggr_expr();
    if functions != last.aggr_expr() || functions.iter().any(|f| !f.order_bys().is_empty()) {
        return Ok(None);
    }
    let whole = first.clone().with_limit_options(last.limit_options());
    let trial = BucketAggregateExec::try_new(
        &whole,
        first.input().clone(),
        Vec::new(),
        settings.nodes.clone(),
    )?;
    if trial.schema() != last.schema() {
        return Ok(None);
    }
    let groups = settings
        .estimate(&node.plan)
        .map_or(usize::MAX, |it| it.rows as usize);
    let layout = Layout {
        key,
        table_rows: input.table_rows.max(groups),
        ..input.clone()
    };
    Ok(Some((Role::Aggregate(Box::new(whole)), layout)))
}

fn is_rearrangement(node: &dyn ExecutionPlan) -> bool {
    let moves_rows = node.is::<RepartitionExec>()
        || node.is::<CoalescePartitionsExec>()
        || node.is::<SortExec>()
        || node.is::<SortPreservingMergeExec>();
    moves_rows && node.fetch().is_none() && !node.boundedness().is_unbounded()
}
