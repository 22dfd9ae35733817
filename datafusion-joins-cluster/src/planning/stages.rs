//! Has the engine cut a plan into stages, and finishes what depends on the cuts.

use std::future::poll_fn;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::physical_plan::ParquetSource;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion_distributed::{
    DistributedConfig, DistributedExec, NetworkBoundaryExt, SessionStateBuilderExt,
};
use datafusion_joins::replicated_read::{pin_scan, pinned_files};
use datafusion_joins::segmented_join::planning::use_segmented_joins;
use datafusion_joins::segmented_join::{SegmentedHashJoinExec, SegmentedJoinConfig};
use datafusion_joins_common::async_methods;
use datafusion_joins_common::first_match;
use datafusion_joins_common::rules::Step;

use super::{Planner, portability, tasks};
use crate::Plan;
use crate::buckets::BucketSendExec;
use crate::codec::WindowFilters;
use crate::scans::as_file_scan;

/// The engine's planner recurses without growing its stack. This covers an unoptimised build.
const ENGINE_STACK_PER_NODE: usize = 32 << 10;

/// The engine's planner takes its input from another planner. This one hands it a finished plan.
#[derive(Debug)]
struct HandOver;

struct HandedOver(Plan);

impl QueryPlanner for HandOver {
    async_methods!(HandOver: create_physical_plan);
}

impl HandOver {
    async fn create_physical_plan(&self, _: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let plan = session.config().get_extension::<HandedOver>();
        plan.map(|plan| plan.0.clone())
            .ok_or_else(|| internal_datafusion_err!("no plan was handed to the engine"))
    }
}

/// Adds the engine's settings and handlers to `builder`, and returns the engine's planner.
pub(super) fn add_engine(mut builder: SessionStateBuilder) -> (SessionStateBuilder, Planner) {
    let rules = builder.analyzer_rules().iter().flatten();
    let mut rules = rules.cloned().collect::<Vec<_>>();
    rules.extend(builder.analyzer().iter().flat_map(|it| it.rules.clone()));
    let counts_rows = rules.iter().any(|rule| Step::UnnestSubqueries.is(rule));
    let optimizer = &builder.config().get_or_insert_default().options().optimizer;
    let runs_scalars = optimizer.enable_physical_uncorrelated_scalar_subquery;

    let mut builder = builder
        .with_query_planner(Arc::new(HandOver))
        .with_distributed_planner();
    if !counts_rows {
        // The engine has scalar subqueries made into joins. Without our rule, nothing would then fail
        // one that has two rows.
        let options = builder.config().get_or_insert_default().options_mut();
        options
            .optimizer
            .enable_physical_uncorrelated_scalar_subquery = runs_scalars;
    }
    let engine = builder.query_planner().take();
    (
        builder,
        engine.expect("with_distributed_planner sets a planner"),
    )
}

/// `plan` in stages for so many `workers`, or the reason why it stays on the coordinator.
pub(super) async fn cut(
    plan: Plan,
    filters: Arc<WindowFilters>,
    state: &SessionState,
    engine: &Planner,
    workers: usize,
) -> Result<Result<Plan, String>> {
    let mut state = state.clone();
    let tasks = tasks::most_tasks(state.config_options(), workers);
    let settings = DistributedConfig::from_config_options_mut(state.config_mut().options_mut())?;
    settings.max_tasks_per_stage = tasks;
    // The passes that follow need every stage's task count at planning time.
    settings.dynamic_task_count = false;

    let stack = portability::depth(&plan) * ENGINE_STACK_PER_NODE;
    state.config_mut().set_extension(filters);
    state.config_mut().set_extension(Arc::new(HandedOver(plan)));
    let unused = LogicalPlan::default();
    let mut planning = engine.create_physical_plan(&unused, &state);
    let plan =
        poll_fn(|cx| stacker::maybe_grow(stack, 2 * stack, || planning.as_mut().poll(cx))).await?;
    if !plan.is::<DistributedExec>() {
        return Ok(Err("no part of it can be divided among tasks".into()));
    }

    let mut plan = plan.transform_up(with_task_count).data()?;
    let segmented = state
        .config_options()
        .extensions
        .get::<SegmentedJoinConfig>();
    let mut rules = state.physical_optimizers().iter();
    if rules.any(|rule| Step::SegmentedJoin.is(rule))
        && (segmented.is_some_and(|it| it.enabled) || first_match::is_in_plan(&plan))
    {
        // The rule finds only joins without keys left, and drops guarantees that nothing relies on.
        plan = use_segmented_joins(
            plan.transform_up(segmented_join).data()?,
            state.config_options(),
        )?;
    }
    let task = state.task_ctx();
    match portability::obstacle_in_stages(&plan, &task)? {
        Some(obstacle) => Ok(Err(obstacle)),
        None => pin_own_scans(plan, &task).map(Ok),
    }
}

/// Binds the scans of the coordinator's own stage to their files' versions, as a worker does when it
/// decodes one. Parquet's format has seen to that already.
fn pin_own_scans(plan: Plan, task: &TaskContext) -> Result<Plan> {
    plan.transform_down(|node| {
        if node.as_network_boundary().is_some() {
            return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
        }
        let scan = as_file_scan(&node).filter(|_| node.is::<DataSourceExec>());
        let Some(scan) = scan.filter(|it| !it.file_source.is::<ParquetSource>()) else {
            return Ok(Transformed::no(node));
        };
        let pinned = pin_scan(scan.clone(), &pinned_files(scan), task)?;
        Ok(Transformed::yes(
            DataSourceExec::from_data_source(pinned) as Plan
        ))
    })
    .data()
}

/// Tells the sender of a bucket shuffle how many tasks receive. The engine has multiplied the
/// partitions of its exchange by that number.
fn with_task_count(node: Plan) -> Result<Transformed<Plan>> {
    let exchange = node.downcast_ref::<RepartitionExec>();
    let Some(send) = exchange.and_then(|it| it.input().downcast_ref::<BucketSendExec>()) else {
        return Ok(Transformed::no(node));
    };
    let send = Arc::new(send.for_slots(node.output_partitioning().partition_count())?);
    replace_children_if_necessary(node, vec![send]).map(Transformed::yes)
}

/// Swaps the operator of a join, and keeps every exchange. The engine has seen to it that a
/// `CollectLeft` join gets its whole build side in each task, so only those become `Shared`.
fn segmented_join(node: Plan) -> Result<Transformed<Plan>> {
    let node: Plan = match node.downcast_ref::<HashJoinExec>() {
        Some(join) if join.mode == PartitionMode::Partitioned => {
            Arc::new(SegmentedHashJoinExec::partitioned(join)?)
        }
        Some(join) => Arc::new(SegmentedHashJoinExec::shared(join)?),
        None if tasks::as_shared_join(&node).is_some() => node,
        None => return Ok(Transformed::no(node)),
    };
    // A shared table is built from all partitions at once.
    let mut inputs: Vec<Plan> = node.children().into_iter().cloned().collect();
    if let Some(gather) = inputs[0].downcast_ref::<CoalescePartitionsExec>()
        && inputs[0].fetch().is_none()
        && tasks::as_shared_join(&node).is_some()
    {
        inputs[0] = gather.input().clone();
    }
    replace_children_if_necessary(node, inputs).map(Transformed::yes)
}
