//! Plans a query for the cluster.
//!
//! The session's own planner runs with [`joins`] in place of the rules that rewrite joins, and
//! [`stages`] cuts the result. A query that stays on the coordinator gets the plan that it would
//! have without a cluster.

mod broadcast;
mod explain;
mod joins;
mod portability;
mod routing;
mod stages;
mod tasks;

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, config_err};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion_distributed::DistributedExt;
use datafusion_joins::replicated_read::CacheMemoryExec;
use datafusion_joins::segmented_join::SegmentedJoinConfig;
use datafusion_joins_common::async_methods;
use datafusion_joins_common::builder_from;
use datafusion_joins_common::node::NodeRegistry;
use datafusion_joins_common::planner::{Planner, take_planner};
use datafusion_joins_common::rules::{Physical, Step, ensures_requirements};
use url::Url;

use crate::codec::{JoinsCodec, WindowFilters};
use crate::query::ClusterExec;
use crate::{Coordinator, Plan};
use broadcast::BroadcastOrShuffle;
use joins::ClusterJoins;

/// The steps that [`ClusterJoins`] stands in for.
const JOIN_STEPS: [Step; 4] = [
    Step::BucketJoin,
    Step::ReplicatedRead,
    Step::SegmentedJoin,
    Step::ShowSharedPlans,
];

pub(crate) fn install_on(
    mut builder: SessionStateBuilder,
    coordinator: &Coordinator,
) -> SessionStateBuilder {
    let config = builder.config().get_or_insert_default();
    let is_installed = config.get_extension::<Coordinator>().is_some();
    config.set_extension(Arc::new(coordinator.clone()));
    if is_installed {
        return builder;
    }
    // A shared subplan is held in one process, and would keep its query on the coordinator.
    let options = config.options_mut();
    let settings = SegmentedJoinConfig::of(options).with_share_subplans(false);
    options.extensions.insert(settings);
    NodeRegistry::register::<ClusterExec>(&mut builder);
    let inner = take_planner(&mut builder);
    let (builder, engine) = stages::add_engine(builder);
    let builder = JoinsCodec::install_on(builder)
        .with_distributed_desired_task_count_handler(tasks::task_count)
        .with_distributed_scale_up_leaf_node_handler(tasks::split_leaf)
        .with_distributed_route_tasks_handler(routing::to_warm_workers);
    builder.with_query_planner(Arc::new(ClusterPlanner { inner, engine }))
}

#[derive(Clone, Debug)]
struct ClusterPlanner {
    inner: Planner,
    engine: Planner,
}

impl QueryPlanner for ClusterPlanner {
    async_methods!(ClusterPlanner: create_physical_plan);
}

impl ClusterPlanner {
    async fn create_physical_plan(
        &self,
        logical: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        let state = session.as_any().downcast_ref::<SessionState>();
        let coordinator = session.config().get_extension::<Coordinator>();
        let Some((state, coordinator)) = state.zip(coordinator) else {
            return config_err!("the session lost its coordinator: install it after with_config");
        };
        let query = |logical: &LogicalPlan| Query {
            planner: self.clone(),
            logical: logical.clone(),
            state: state.clone(),
            coordinator: Coordinator::clone(&coordinator),
        };
        if let LogicalPlan::Explain(explain) = logical {
            return explain::with_stages(logical, query(&explain.plan)).await;
        }
        let query = query(logical);
        let attempt = query.plan(Watchdog::Enabled, &[]).await?;
        Ok(match attempt.place {
            Place::Workers(_) => Arc::new(ClusterExec::new(query, attempt)),
            Place::Coordinator(_) => attempt.plan,
        })
    }
}

/// The watchdog judges a query once, however often it is planned.
#[derive(Clone, Copy, PartialEq)]
enum Watchdog {
    Enabled,
    Skipped,
}

/// All that it takes to plan a query, again if need be.
pub(crate) struct Query {
    planner: ClusterPlanner,
    logical: LogicalPlan,
    state: SessionState,
    pub coordinator: Coordinator,
}

/// A plan for one run.
#[derive(Clone)]
pub(crate) struct Attempt {
    pub plan: Plan,
    pub place: Place,
    /// For `EXPLAIN ANALYZE` on workers, the node that was taken off the top of `plan`.
    pub analyze: Option<Plan>,
}

#[derive(Clone)]
pub(crate) enum Place {
    Workers(Vec<Url>),
    /// With the reason.
    Coordinator(String),
}

impl Query {
    /// Plans the query afresh, for the workers that answer and are not `lost`. A plan that has run
    /// cannot be used again: its dynamic filters would drop rows.
    pub async fn plan_again(&self, lost: &[Url]) -> Result<Attempt> {
        self.plan(Watchdog::Skipped, lost).await
    }

    /// Whether running the query twice does no harm.
    pub fn is_read_only(&self) -> bool {
        let may_write = self.logical.exists(|node| {
            use LogicalPlan::{Copy, Ddl, Dml, Extension};
            Ok(matches!(node, Dml(_) | Ddl(_) | Copy(_) | Extension(_)))
        });
        matches!(may_write, Ok(false))
    }

    /// The codec needs these in its session.
    pub fn window_filters(&self) -> Result<Arc<WindowFilters>> {
        WindowFilters::of(&self.logical, &self.state).map(Arc::new)
    }

    async fn plan(&self, watchdog: Watchdog, lost: &[Url]) -> Result<Attempt> {
        let joins = self.cluster_joins();
        let mut plan = self
            .plan_with(&self.logical, watchdog, Some(&joins))
            .await?;
        let reason = match joins.why_local() {
            Some(reason) => reason,
            None => match self.in_stages(&plan, lost).await? {
                Ok(attempt) => return Ok(attempt),
                Err(reason) => {
                    plan = self
                        .plan_with(&self.logical, Watchdog::Skipped, None)
                        .await?;
                    reason
                }
            },
        };
        log::debug!("a query runs on the coordinator: {reason}");
        Ok(Attempt {
            plan,
            place: Place::Coordinator(reason),
            analyze: None,
        })
    }

    async fn in_stages(&self, mut plan: &Plan, lost: &[Url]) -> Result<Result<Attempt, String>> {
        if plan.is::<CacheMemoryExec>() {
            // It guards the caches of this process, and the workers use their own.
            plan = plan.children()[0];
        }
        let analyze = plan.downcast_ref::<AnalyzeExec>();
        let body = analyze.map_or(plan, AnalyzeExec::input).clone();
        let workers = self.coordinator.roster.available(lost).await?;
        let stages = stages::cut(
            body,
            self.window_filters()?,
            &self.state,
            &self.planner.engine,
            workers.len(),
        )
        .await?;
        Ok(stages.map(|stages| Attempt {
            plan: stages,
            place: Place::Workers(workers),
            analyze: analyze.map(|_| plan.clone()),
        }))
    }

    fn cluster_joins(&self) -> Arc<ClusterJoins> {
        let rules = self
            .state
            .physical_optimizers()
            .iter()
            .filter(|rule| is_join_rule(rule));
        let workers = self.coordinator.roster.expected();
        let tasks = tasks::most_tasks(self.state.config_options(), workers);
        Arc::new(ClusterJoins::new(rules.cloned().collect(), tasks))
    }

    /// Runs the session's own planner, with `joins` in place of its join rules.
    async fn plan_with(
        &self,
        logical: &LogicalPlan,
        watchdog: Watchdog,
        joins: Option<&Arc<ClusterJoins>>,
    ) -> Result<Plan> {
        let mut rules = self.state.physical_optimizers().to_vec();
        let judges = |rule: &_| Step::WatchdogSizes.is(rule) || Step::WatchdogOrdered.is(rule);
        rules.retain(|rule: &Physical| watchdog == Watchdog::Enabled || !judges(rule));
        if let Some(joins) = joins {
            Step::ClusterJoins.insert(&mut rules, joins.clone());
            rules.retain(|rule| !is_join_rule(rule));
            let modes = BroadcastOrShuffle {
                joins: joins.clone(),
                can_change_modes: ensures_requirements(&rules),
            };
            Step::BroadcastOrShuffle.insert(&mut rules, Arc::new(modes));
        }
        let state = builder_from(&self.state)
            .with_physical_optimizer_rules(rules)
            // A table that plans a query of its own must not get stages of its own.
            .with_query_planner(self.planner.inner.clone())
            .build();
        self.planner
            .inner
            .create_physical_plan(logical, &state)
            .await
    }
}

fn is_join_rule(rule: &Physical) -> bool {
    JOIN_STEPS.iter().any(|step| step.is(rule))
}
