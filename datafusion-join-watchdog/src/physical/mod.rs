//! The physical check: judges each join as DataFusion's `JoinSelection` would leave it.
//!
//! Other rules reorder joins before `JoinSelection` and swap their sides after it. So the check
//! runs ahead of them all, and where the choice of a build side could matter, has `JoinSelection`
//! make it on a copy of the plan.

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
use datafusion_joins_common::rules::Step;
use datafusion_joins_common::secrets::redact_plan;

use walk::Walk;

use crate::scope;
use crate::watchdog::Watchdog;

#[derive(Debug)]
pub(crate) struct SizeCheck(pub Watchdog);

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
        if let Some(config) = self.0.policy(options)
            && walk::has_join(&plan)
        {
            config.validate()?;
            let logical = scope::logical_plan();
            let mut walk = Walk::new(&plan, logical.as_ref(), config, options);
            if !walk.may_have_finding(&plan) {
                return Ok(plan);
            }
            let chosen = JoinSelection::new().optimize_with_context(Arc::clone(&plan), context);
            // If the copy fails, the error is for the real rule to raise.
            let chosen = chosen.unwrap_or_else(|_| Arc::clone(&plan));
            let findings = walk.findings(&chosen);
            self.0.report(findings, config, || match &logical {
                Some(logical) => redact_plan(logical).display_indent().to_string(),
                None => displayable(plan.as_ref()).indent(false).to_string(),
            })?;
        }
        Ok(plan)
    }

    fn name(&self) -> &str {
        Step::WatchdogSizes.name()
    }

    fn schema_check(&self) -> bool {
        false
    }
}
