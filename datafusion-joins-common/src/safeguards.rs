//! What every statement of a session gets: a limit on its depth, a stack for planning it, and an
//! `EXPLAIN` without secrets.

use std::borrow::Cow;
use std::future::poll_fn;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{AnalyzerRule, ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::Plan;
use crate::async_methods;
use crate::depth::{depth_of, with_spare_stack, with_stack_for};
use crate::planner::{Planner, take_planner};
use crate::rules::{Analyzer, Logical, Rule, Step, wrap_rule};
use crate::secrets::redact_plan;

/// Makes the session refuse a plan that is [too deep](crate::depth::MAX_DEPTH), plan any other without
/// running out of stack, and leave [secrets](crate::secrets) out of `EXPLAIN`.
pub fn install_safeguards(builder: &mut SessionStateBuilder) {
    let step = Step::LimitDepth;
    if !Analyzer::list(builder).iter().any(|rule| step.is(rule)) {
        for rule in Logical::list(builder).clone() {
            wrap_rule(builder, rule, |rule| Arc::new(WithStack(rule)) as Logical);
        }
        // The watchdog knows its rule by its address, and sees to its own stack.
        let mut analyzers = Analyzer::list(builder).clone();
        analyzers.retain(|rule| !Step::WatchdogShapes.is(rule));
        for rule in analyzers {
            wrap_rule(builder, rule, |rule| Arc::new(WithStack(rule)) as Analyzer);
        }
        step.install::<Analyzer>(builder, Arc::new(LimitDepth));
        let inner = take_planner(builder);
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

/// A rule that is given the stack which its plan needs.
#[derive(Debug)]
struct WithStack<R>(R);

impl AnalyzerRule for WithStack<Analyzer> {
    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        with_stack_for(depth_of(&plan)?, || self.0.analyze(plan, options))
    }

    fn name(&self) -> &str {
        self.0.name()
    }
}

impl OptimizerRule for WithStack<Logical> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if self.apply_order().is_some() {
            return with_spare_stack(|| self.0.rewrite(plan, config));
        }
        with_stack_for(depth_of(&plan)?, || self.0.rewrite(plan, config))
    }
}

#[derive(Debug)]
struct GuardedPlanner {
    inner: Planner,
}

impl QueryPlanner for GuardedPlanner {
    async_methods!(GuardedPlanner: create_physical_plan);
}

impl GuardedPlanner {
    async fn create_physical_plan(
        &self,
        logical: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        let depth = depth_of(logical)?;
        let logical = match logical {
            LogicalPlan::Explain(_) => redact_plan(logical),
            _ => Cow::Borrowed(logical),
        };
        let mut planning = self.inner.create_physical_plan(&logical, session);
        poll_fn(|cx| with_stack_for(depth, || planning.as_mut().poll(cx))).await
    }
}
