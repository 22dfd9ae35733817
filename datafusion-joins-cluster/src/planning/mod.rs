//! Plans a query for the cluster.
//!
//! The session's planner runs first, without the rules that rewrite joins: the engine cuts stages
//! only around the joins that it knows. [`stages`] takes it from there. A query that stays on the
//! coordinator gets those rules afterwards, and so the plan that it would have without a cluster.

mod explain;
mod portability;
mod routing;
mod stages;
mod tasks;

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::execution_plan::InvariantLevel;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion_distributed::DistributedExt;
use url::Url;

use crate::codec::JoinsCodec;
use crate::query::ClusterExec;
use crate::scans::{file_scans, nodes};
use crate::{Coordinator, Plan};

type Planner = Arc<dyn QueryPlanner + Send + Sync>;

const BUCKET_RULE: &str = "bucket_join";
const REPLICATED_RULE: &str = "replicated_read";
const SEGMENTED_RULE: &str = "segmented_join";
const JOIN_RULES: [&str; 3] = [BUCKET_RULE, REPLICATED_RULE, SEGMENTED_RULE];
const WATCHDOG_RULE: &str = "join_watchdog";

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
    let inner = builder
        .query_planner()
        .take()
        .unwrap_or_else(|| Arc::new(StockPlanner));
    let (builder, engine) = stages::add_engine(builder);
    let builder = JoinsCodec::install_on(builder)
        .with_distributed_desired_task_count_handler(tasks::task_count)
        .with_distributed_scale_up_leaf_node_handler(tasks::split_leaf)
        .with_distributed_route_tasks_handler(routing::to_warm_workers);
    builder.with_query_planner(Arc::new(ClusterPlanner { inner, engine }))
}

#[derive(Debug)]
struct StockPlanner;

#[async_trait]
impl QueryPlanner for StockPlanner {
    async fn create_physical_plan(
        &self,
        logical: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        DefaultPhysicalPlanner::default()
            .create_physical_plan(logical, session)
            .await
    }
}

#[derive(Clone, Debug)]
struct ClusterPlanner {
    inner: Planner,
    engine: Planner,
}

#[async_trait]
impl QueryPlanner for ClusterPlanner {
    async fn create_physical_plan(
        &self,
        logical: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        let query = |logical: &LogicalPlan| -> Result<Query> {
            let state = (session.as_any() as &dyn Any).downcast_ref::<SessionState>();
            let coordinator = session.config().get_extension::<Coordinator>();
            let (state, coordinator) = state.zip(coordinator).ok_or_else(|| {
                internal_datafusion_err!(
                    "the session lost its coordinator: install it after with_config"
                )
            })?;
            Ok(Query {
                planner: self.clone(),
                logical: logical.clone(),
                state: state.clone(),
                coordinator: Arc::unwrap_or_clone(coordinator),
            })
        };
        if let LogicalPlan::Explain(explain) = logical {
            let local = self.inner.create_physical_plan(logical, session).await?;
            return explain::with_stages(local, query(&explain.plan)?).await;
        }
        let query = query(logical)?;
        let stock = query.plan_without(&JOIN_RULES).await?;
        let attempt = query.distribute(stock, &[]).await?;
        Ok(match attempt.place {
            Place::Workers(_) => Arc::new(ClusterExec::new(query, attempt)),
            Place::Coordinator(_) => attempt.plan,
        })
    }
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
        self.distribute(self.plan_unwatched().await?, lost).await
    }

    /// Whether running the query twice does no harm.
    pub fn is_read_only(&self) -> bool {
        let may_write = self.logical.exists(|node| {
            use LogicalPlan::{Copy, Ddl, Dml, Extension};
            Ok(matches!(node, Dml(_) | Ddl(_) | Copy(_) | Extension(_)))
        });
        matches!(may_write, Ok(false))
    }

    /// The stock plan of a query that the watchdog has judged already.
    async fn plan_unwatched(&self) -> Result<Plan> {
        self.plan_without(&[&JOIN_RULES[..], &[WATCHDOG_RULE]].concat())
            .await
    }

    async fn plan_without(&self, skipped: &[&str]) -> Result<Plan> {
        let mut rules = self.state.physical_optimizers().to_vec();
        rules.retain(|rule| !skipped.contains(&rule.name()));
        let state = SessionStateBuilder::new_from_existing(self.state.clone())
            .with_session_id(self.state.session_id().to_owned())
            .with_physical_optimizer_rules(rules)
            // A table that plans a query of its own must not get stages of its own.
            .with_query_planner(self.planner.inner.clone())
            .build();
        self.planner
            .inner
            .create_physical_plan(&self.logical, &state)
            .await
    }

    async fn distribute(&self, stock: Plan, lost: &[Url]) -> Result<Attempt> {
        let analyze = stock.downcast_ref::<AnalyzeExec>();
        let body = analyze.map_or(&stock, AnalyzeExec::input);
        let reason = if file_scans(body).next().is_none() {
            "it reads no files".into()
        } else {
            let workers = self.coordinator.roster.available(lost).await?;
            match stages::cut(body.clone(), &self.state, &self.planner.engine, &workers).await? {
                Ok(plan) => {
                    return Ok(Attempt {
                        plan,
                        place: Place::Workers(workers),
                        analyze: analyze.map(|_| stock.clone()),
                    });
                }
                Err(reason) => reason,
            }
        };
        log::debug!("a query runs on the coordinator: {reason}");
        Ok(Attempt {
            plan: self.with_local_joins(stock)?,
            place: Place::Coordinator(reason),
            analyze: None,
        })
    }

    fn with_local_joins(&self, mut plan: Plan) -> Result<Plan> {
        for rule in self.state.physical_optimizers() {
            if JOIN_RULES.contains(&rule.name()) {
                plan = rule.optimize(plan, self.state.config_options())?;
            }
        }
        nodes(&plan).try_for_each(|node| node.check_invariants(InvariantLevel::Executable))?;
        Ok(plan)
    }
}

fn has_rule(state: &SessionState, name: &str) -> bool {
    state
        .physical_optimizers()
        .iter()
        .any(|rule| rule.name() == name)
}
