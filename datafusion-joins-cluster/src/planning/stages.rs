//! Has the engine cut a plan into stages, with our passes before and after it.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::Partitioning;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion_distributed::{DistributedConfig, DistributedExec, SessionStateBuilderExt};
use datafusion_joins::segmented_join::{
    SegmentedHashJoinExec, SegmentedJoinConfig, use_segmented_joins,
};
use url::Url;

use super::{Planner, SEGMENTED_RULE, has_rule, portability};
use crate::Plan;

/// The engine's planner takes its input from another planner. This one hands it a finished plan.
#[derive(Debug)]
struct HandOver;

struct HandedOver(Plan);

#[async_trait]
impl QueryPlanner for HandOver {
    async fn create_physical_plan(&self, _: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let plan = session.config().get_extension::<HandedOver>();
        plan.map(|plan| plan.0.clone())
            .ok_or_else(|| internal_datafusion_err!("no plan was handed to the engine"))
    }
}

/// Adds the engine's settings and handlers to `builder`, and returns the engine's planner.
pub(super) fn add_engine(builder: SessionStateBuilder) -> (SessionStateBuilder, Planner) {
    let mut builder = builder
        .with_query_planner(Arc::new(HandOver))
        .with_distributed_planner();
    let engine = builder.query_planner().take();
    (
        builder,
        engine.expect("with_distributed_planner sets a planner"),
    )
}

/// `stock` in stages for `workers`, or the reason why it stays on the coordinator.
pub(super) async fn cut(
    stock: Plan,
    state: &SessionState,
    engine: &Planner,
    workers: &[Url],
) -> Result<Result<Plan, String>> {
    if let Some(reason) = portability::obstacle_in_scans(&stock) {
        return Ok(Err(reason));
    }
    let mut state = state.clone();
    let settings = DistributedConfig::from_config_options_mut(state.config_mut().options_mut())?;
    // The passes that follow need every stage's task count at planning time.
    settings.dynamic_task_count = false;
    if settings.max_tasks_per_stage == 0 {
        // With one task a stage, the engine would leave a lone worker idle.
        settings.max_tasks_per_stage = workers.len().max(2);
    }

    let plan = sort_after_ordered_exchanges(stock)?;
    state.config_mut().set_extension(Arc::new(HandedOver(plan)));
    let mut plan = engine
        .create_physical_plan(&LogicalPlan::default(), &state)
        .await?;
    if !plan.is::<DistributedExec>() {
        return Ok(Err("one task is enough for it".into()));
    }

    let segmented = state
        .config_options()
        .extensions
        .get::<SegmentedJoinConfig>();
    if has_rule(&state, SEGMENTED_RULE) && segmented.is_some_and(|it| it.enabled) {
        // The rule finds no stock join left, and only drops promises that nothing relies on.
        plan = use_segmented_joins(segment_joins(plan)?, state.config_options())?;
    }
    Ok(portability::obstacle_in_stages(&plan, &state.task_ctx())?.map_or(Ok(plan), Err))
}

/// A network shuffle interleaves what it receives, yet declares the order of the exchange that it
/// replaces. A sort above it makes that true.
fn sort_after_ordered_exchanges(plan: Plan) -> Result<Plan> {
    plan.transform_up(|node| {
        let exchange = node.downcast_ref::<RepartitionExec>();
        let exchange = exchange.filter(|it| matches!(it.partitioning(), Partitioning::Hash(..)));
        let (Some(exchange), Some(order)) = (exchange, node.output_ordering()) else {
            return Ok(Transformed::no(node));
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
        Ok(Transformed::yes(
            Arc::new(sort.with_preserve_partitioning(true)) as Plan,
        ))
    })
    .data()
}

/// Swaps the operator of each join, and keeps every exchange. The engine has seen to it that a
/// `CollectLeft` join gets its whole build side in each task, so only those become `Shared`.
fn segment_joins(plan: Plan) -> Result<Plan> {
    plan.transform_up(|node| {
        let Some(join) = node.downcast_ref::<HashJoinExec>() else {
            return Ok(Transformed::no(node));
        };
        let segmented = if join.mode == PartitionMode::Partitioned {
            SegmentedHashJoinExec::partitioned(join)?
        } else {
            let build = match join.left().downcast_ref::<CoalescePartitionsExec>() {
                Some(gather) if join.left().fetch().is_none() => gather.input(),
                _ => join.left(),
            };
            let inputs = vec![build.clone(), join.right().clone()];
            SegmentedHashJoinExec::shared(&join.builder().with_new_children(inputs)?.build()?)?
        };
        Ok(Transformed::yes(Arc::new(segmented) as Plan))
    })
    .data()
}
