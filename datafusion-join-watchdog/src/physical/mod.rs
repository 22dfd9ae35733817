//! The physical check: judges each join as DataFusion's `JoinSelection` has left it.

mod scans;
mod walk;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::{ExecutionPlan, displayable};

use crate::install::RULE_NAME;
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
        if let Some(config) = self.0.policy(options)
            && walk::has_join(&plan)
        {
            config.validate()?;
            let logical = scope::logical_plan();
            let findings = walk::findings(&plan, logical.as_ref(), config, options);
            self.0.report(findings, config, || match &logical {
                Some(logical) => logical.display_indent().to_string(),
                None => displayable(plan.as_ref()).indent(false).to_string(),
            })?;
        }
        Ok(plan)
    }

    fn name(&self) -> &str {
        RULE_NAME
    }

    fn schema_check(&self) -> bool {
        false
    }
}
