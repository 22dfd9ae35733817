//! The physical check, which judges each join as it will run.
//!
//! With our operator, that is the plan that `join_order` leaves. Without it, it is the plan that
//! DataFusion's `JoinSelection` would leave. An application's rules may come before and after that one, so
//! the check runs ahead of them all, and where the choice of a build side could matter, has
//! `JoinSelection` make it on a copy of the plan.

mod collection;
mod scans;
mod walk;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::{
    ConfigOnlyContext, PhysicalOptimizerContext, PhysicalOptimizerRule,
};
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion_joins_common::node::NodeRegistry;
use datafusion_joins_common::rules::Step;
use datafusion_joins_common::secrets::redact_plan;

pub(crate) use scans::Scans;
use walk::Walk;

use crate::scope;
use crate::watchdog::Watchdog;

#[derive(Debug)]
pub(crate) struct SizeCheck {
    pub watchdog: Watchdog,
    pub step: Step,
}

impl PhysicalOptimizerRule for SizeCheck {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        options: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.optimize_with_context(plan, &ConfigOnlyContext::new(options))
    }

    fn optimize_with_context(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        context: &dyn PhysicalOptimizerContext,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let options = context.config_options();
        let is_ordered = self.step == Step::WatchdogOrdered;
        if let Some(config) = self.watchdog.policy(options)
            && is_ordered == NodeRegistry::runner(options).is_some()
            && walk::has_join(&plan)
        {
            config.validate()?;
            let logical = scope::logical_plan();
            let mut walk = Walk::new(&plan, logical.as_ref(), config, options);
            let mut chosen = Arc::clone(&plan);
            if !is_ordered {
                if !walk.may_have_finding(&plan) {
                    return Ok(plan);
                }
                // If the copy fails, the error is for the real rule to raise.
                let selected = JoinSelection::new().optimize_with_context(chosen.clone(), context);
                chosen = selected.unwrap_or(chosen);
            }
            let findings = walk.findings(&chosen);
            self.watchdog.report(findings, config, || match &logical {
                Some(logical) => redact_plan(logical).display_indent().to_string(),
                None => displayable(plan.as_ref()).indent(false).to_string(),
            })?;
        }
        Ok(plan)
    }

    fn name(&self) -> &str {
        self.step.name()
    }

    fn schema_check(&self) -> bool {
        false
    }
}
