//! What every statement of a session gets: a limit on its depth, a stack for planning it, and an
//! `EXPLAIN` without secrets.

use std::borrow::Cow;
use std::future::poll_fn;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};

use crate::Plan;
use crate::depth::depth_of;
use crate::rules::{Analyzer, Rule, Step};
use crate::secrets::redact_plan;

/// Not all of DataFusion's physical rules grow the stack as they descend. Only what is used of it is
/// ever resident.
const PLANNING_STACK_PER_LEVEL: usize = 32 << 10;

/// Makes the session refuse a plan that is [too deep](crate::depth::MAX_DEPTH), plan any other without
/// running out of stack, and leave [secrets](crate::secrets) out of `EXPLAIN`.
pub fn install_safeguards(builder: &mut SessionStateBuilder) {
    let step = Step::LimitDepth;
    if !Analyzer::list(builder).iter().any(|rule| step.is(rule)) {
        step.install::<Analyzer>(builder, Arc::new(LimitDepth));
        let inner = builder.query_planner().take();
        *builder.query_planner() = Some(Arc::new(GuardedPlanner { inner }));
    }
}

#[derive(Debug)]
struct LimitDepth;

impl AnalyzerRule for LimitDepth {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        depth_of(&plan).map(|_| plan)
    }

    fn name(&self) -> &str {
        Step::LimitDepth.name()
    }
}

#[derive(Debug)]
struct GuardedPlanner {
    /// `None` stands for DataFusion's default planner.
    inner: Option<Arc<dyn QueryPlanner + Send + Sync>>,
}

#[async_trait]
impl QueryPlanner for GuardedPlanner {
    async fn create_physical_plan(
        &self,
        logical: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        let stack = depth_of(logical)? * PLANNING_STACK_PER_LEVEL;
        let logical = match logical {
            LogicalPlan::Explain(_) => redact_plan(logical),
            _ => Cow::Borrowed(logical),
        };
        let default = DefaultPhysicalPlanner::default();
        let mut planning = match &self.inner {
            Some(inner) => inner.create_physical_plan(&logical, session),
            None => default.create_physical_plan(&logical, session),
        };
        poll_fn(|cx| stacker::maybe_grow(stack, 2 * stack, || planning.as_mut().poll(cx))).await
    }
}
