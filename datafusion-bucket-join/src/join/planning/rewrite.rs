//! Builds the regions that the survey chose, and repairs the plan around them.

use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::physical_expr::Partitioning;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_joins_common::repair::replace_inputs;
use datafusion_segmented_join::SegmentedHashJoinExec;

use super::order::Order;
use super::schedule::schedule;
use super::strategy::Strategy;
use super::survey::{Layout, Node, Role, first_stage};
use super::{Plan, Settings};
use crate::BucketScanExec;
use crate::join::layout::{Placement, Side};
use crate::join::{BucketAggregateExec, BucketExchangeExec, Pairing, UnusedLayout};
use crate::provider::ProviderScanExec;

pub fn rewrite(root: &Node, settings: &Settings) -> Result<Plan> {
    let above = Above {
        needs_order: root.plan.output_partitioning().partition_count() == 1,
        unused: None,
        veto: None,
    };
    Rewriter(settings).outside(root, above)
}

/// What a node outside any region must know of its ancestors.
#[derive(Clone)]
struct Above {
    needs_order: bool,
    /// Why no join above uses the layouts here, if there is a join above.
    unused: Option<UnusedLayout>,
    /// Why no region may start here.
    veto: Option<UnusedLayout>,
}

struct Rewriter<'a>(&'a Settings);

impl Rewriter<'_> {
    #[recursive::recursive]
    fn outside(&self, node: &Node, above: Above) -> Result<Plan> {
        let plan = &node.plan;
        if let Some(scan) = plan.downcast_ref::<BucketScanExec>() {
            let is_settled = scan.groups().is_some() || scan.unused_layout().is_some();
            return Ok(match above.unused.filter(|_| !is_settled) {
                Some(reason) => Arc::new(scan.clone().with_unused_layout(reason)),
                None => plan.clone(),
            });
        }
        if above.veto.is_none()
            && let Some(region) = self.region(node, above.needs_order)?
        {
            return Ok(region);
        }
        let declined = above.veto.clone().unwrap_or(UnusedLayout::OrderNeeded);
        let over_inputs = |veto: Option<UnusedLayout>| {
            let inputs = node.inputs.iter().enumerate().map(|(position, input)| {
                let above = Above {
                    needs_order: self.0.nodes.relies_on_order(
                        plan.as_ref(),
                        position,
                        above.needs_order,
                    ),
                    unused: reason_beneath(node, position, &above.unused, &declined),
                    veto: veto.clone(),
                };
                self.outside(input, above)
            });
            replace_inputs(plan, inputs.collect::<Result<_>>()?, &self.0.nodes)
        };
        let repaired = match over_inputs(above.veto.clone())? {
            None => over_inputs(Some(UnusedLayout::PartitioningNeeded(
                plan.name().to_owned(),
            )))?,
            repaired => repaired,
        };
        // Where the plan cannot be repaired, the joins beneath stay as they are.
        Ok(repaired.unwrap_or_else(|| plan.clone()))
    }

    /// The region that `top` heads, if it heads one and the order that is needed can be kept.
    fn region(&self, top: &Node, needs_order: bool) -> Result<Option<Plan>> {
        // The ancestors were planned for this many partitions, and a `fetch` holds for each.
        let partitions = top.plan.output_partitioning().partition_count();
        let layout = match &top.layout {
            Ok((Role::BucketJoin(_), layout)) => layout,
            Ok((Role::Aggregate(_), layout))
                if layout.has_bucket_join && partitions >= self.0.target_partitions =>
            {
                layout
            }
            _ => return Ok(None),
        };
        let order = match needs_order.then(|| Order::of(&top.plan)) {
            None | Some(Order::None) => None,
            Some(Order::Sorted(order)) => Some(order),
            Some(Order::Inherited(order)) if self.0.config.force => Some(order),
            Some(Order::Inherited(_) | Order::Fixed) => return Ok(None),
        };
        let (placement, schedule) = schedule(layout, partitions, self.0);
        let region = self.inside(top, &placement, Some(schedule))?;
        Ok(Some(match order {
            Some(order) => Arc::new(SortExec::new(order, region).with_preserve_partitioning(true)),
            None => region,
        }))
    }

    /// `node` with the partitions of `placement`, or, at the top, with those of `schedule`.
    #[recursive::recursive]
    fn inside(
        &self,
        node: &Node,
        placement: &Placement,
        schedule: Option<Vec<Vec<usize>>>,
    ) -> Result<Plan> {
        let Ok((role, layout)) = &node.layout else {
            return internal_err!("{} has no bucket layout", node.plan.name());
        };
        let placement = placement.refined(layout.spec.count(), &layout.bytes);
        let pinned = |input: &Node| self.inside(input, &placement, None);
        let schedule = || {
            schedule.unwrap_or_else(|| {
                (0..placement.partitions())
                    .map(|group| vec![group])
                    .collect()
            })
        };
        Ok(match role {
            Role::Scan => Arc::new(cast::<BucketScanExec>(node)?.pinned(placement.groups())?),
            Role::ProviderScan => {
                Arc::new(cast::<ProviderScanExec>(node)?.pinned(placement.groups()))
            }
            Role::Rearrangement => pinned(&node.inputs[0])?,
            Role::RowByRow => {
                replace_children_if_necessary(node.plan.clone(), vec![pinned(&node.inputs[0])?])?
            }
            Role::Aggregate(aggregate) => {
                let input = pinned(&first_stage(node).unwrap_or(node).inputs[0])?;
                Arc::new(BucketAggregateExec::try_new(
                    aggregate,
                    input,
                    schedule(),
                    self.0.nodes.clone(),
                )?)
            }
            // A stock join would wait for all partitions to start, and these run one after another.
            Role::SharedJoin => {
                let build = match (self.0.replica)(cast(node)?)? {
                    Some(replica) => replica,
                    None => self.unpinned(node, Side::Build)?,
                };
                let inputs = vec![build, pinned(&node.inputs[1])?];
                let join = cast::<HashJoinExec>(node)?
                    .builder()
                    .with_new_children(inputs)?;
                Arc::new(SegmentedHashJoinExec::shared(&join.build()?)?)
            }
            Role::BucketJoin(strategy) => {
                self.bucket_join(node, strategy, layout, &placement, schedule())?
            }
        })
    }

    fn bucket_join(
        &self,
        node: &Node,
        strategy: &Strategy,
        layout: &Layout,
        placement: &Placement,
        schedule: Vec<Vec<usize>>,
    ) -> Result<Plan> {
        let input = |side: Side| -> Result<Plan> {
            match strategy {
                Strategy::Shuffle { routed, route } if *routed == side => {
                    let input = self.unpinned(node, side)?;
                    Ok(Arc::new(BucketExchangeExec::try_new(
                        input,
                        route.clone(),
                        placement.clone(),
                    )?))
                }
                _ => self.inside(&node.inputs[side as usize], placement, None),
            }
        };
        let inputs = vec![input(Side::Build)?, input(Side::Probe)?];
        // The reset drops the dynamic filter, which is never published and so lets every row pass.
        let join = cast::<HashJoinExec>(node)?
            .builder()
            .reset_state()
            .with_new_children(inputs)?;
        let pairing = Pairing {
            spec: layout.spec.clone(),
            routed: strategy.routed(),
            schedule,
            nodes: self.0.nodes.clone(),
        };
        Ok(Arc::new(SegmentedHashJoinExec::bucketed(
            &join.build()?,
            Arc::new(pairing),
        )?))
    }

    /// An input of `join` that is read whole, without the exchange that the plain join needed.
    fn unpinned(&self, join: &Node, side: Side) -> Result<Plan> {
        let input = &join.inputs[side as usize];
        let is_round_robin = input
            .plan
            .downcast_ref()
            .is_some_and(|exchange: &RepartitionExec| {
                matches!(exchange.partitioning(), Partitioning::RoundRobinBatch(_))
            });
        let above = Above {
            needs_order: false,
            unused: join.unused[side as usize].clone(),
            veto: None,
        };
        self.outside(
            if is_round_robin {
                input
            } else {
                input.without_rearrangements()
            },
            above,
        )
    }
}

/// Why the layouts beneath input number `position` of `node`, which is in no region, go unused.
fn reason_beneath(
    node: &Node,
    position: usize,
    above: &Option<UnusedLayout>,
    declined: &UnusedLayout,
) -> Option<UnusedLayout> {
    let own = node.unused.get(position).cloned().flatten();
    match (&node.layout, own) {
        (Ok((Role::BucketJoin(_), _)), None) => Some(declined.clone()),
        // The layout passes this join, so the one above has more to say.
        (Ok((Role::SharedJoin, _)), own @ Some(UnusedLayout::KeysDoNotCover)) if position == 1 => {
            above.clone().or(own)
        }
        (_, own) => own.or_else(|| above.clone()),
    }
}

fn cast<T: ExecutionPlan>(node: &Node) -> Result<&T> {
    let plan = node.plan.downcast_ref();
    plan.ok_or_else(|| internal_datafusion_err!("{} was taken for another node", node.plan.name()))
}
