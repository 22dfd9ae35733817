//! The analyzer rule: judges joins by their shape, and by the sizes that providers report.
//!
//! An analyzer sees `FROM a, b WHERE a.x = b.x` as a product, because the optimizer has not run.
//! So the rule optimizes a copy of the plan and judges that. This doubles logical planning, and
//! [`screen`] spares the queries that cannot have a finding.

mod screen;
mod session_rules;
mod walk;

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, PoisonError};

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;
use datafusion_joins_common::depth::{depth_of, with_stack_for};
use datafusion_joins_common::rules::Step;
use datafusion_joins_common::secrets::redact_plan;

use session_rules::SessionRules;

use crate::config::Action;
use crate::scope;
use crate::watchdog::Watchdog;

const REMEMBERED_PLANS: usize = 64;

#[derive(Debug)]
pub(crate) struct ShapeCheck {
    pub watchdog: Watchdog,
    pub rules: SessionRules,
    size_check_follows: bool,
    /// Hashes of the optimized plans last warned about. `CREATE TABLE AS` sends its optimized plan
    /// through the analyzer again, which must not warn twice.
    warned: Mutex<VecDeque<u64>>,
}

impl ShapeCheck {
    pub fn alone(watchdog: Watchdog) -> Self {
        Self {
            size_check_follows: false,
            ..Self::before_size_check(watchdog)
        }
    }

    pub fn before_size_check(watchdog: Watchdog) -> Self {
        Self {
            watchdog,
            rules: SessionRules::default(),
            size_check_follows: true,
            warned: Mutex::default(),
        }
    }

    fn optimize_copy(&self, plan: &LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        // The rewrite of DISTINCT ON panics unless it can look up `first_value`.
        let mut state = SessionStateBuilder::new()
            .with_config(options.clone().into())
            .with_aggregate_functions(vec![first_value_udaf()])
            .build();
        state.mark_start_execution();
        self.rules
            .current()
            .optimize(plan.clone(), &state, |_, _| {})
    }

    /// Whether `plan` is the optimized form of a plan just warned about.
    fn is_second_pass(&self, plan: &LogicalPlan, optimized: &LogicalPlan) -> bool {
        let (plan, optimized) = (hash(plan), hash(optimized));
        let mut warned = self.warned.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(index) = warned.iter().position(|&earlier| earlier == plan) {
            warned.remove(index);
            return true;
        }
        if plan != optimized && !warned.contains(&optimized) {
            warned.truncate(REMEMBERED_PLANS - 1);
            warned.push_front(optimized);
        }
        false
    }

    fn check(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        let Some(config) = self.watchdog.policy(options) else {
            return Ok(plan);
        };
        // A query that goes on reaches the physical check, which then reports each join once.
        let goes_on = config.action == Action::Warn || scope::is_review();
        if (goes_on && self.size_check_follows) || !screen::may_have_finding(&plan, config) {
            return Ok(plan);
        }
        config.validate()?;
        // If the copy fails, so will the plan, with an error that is not the watchdog's.
        if let Ok(optimized) = self.optimize_copy(&plan, options) {
            let findings = walk::findings(&optimized, config, options, self.size_check_follows);
            let warns = goes_on && !scope::is_review() && !findings.is_empty();
            if !(warns && self.is_second_pass(&plan, &optimized)) {
                let plan_text = || redact_plan(&optimized).display_indent().to_string();
                self.watchdog.report(findings, config, plan_text)?;
            }
        }
        Ok(plan)
    }
}

impl AnalyzerRule for ShapeCheck {
    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        with_stack_for(depth_of(&plan)?, || self.check(plan, options))
    }

    fn name(&self) -> &str {
        Step::WatchdogShapes.name()
    }
}

fn hash(plan: &LogicalPlan) -> u64 {
    let mut hasher = DefaultHasher::new();
    plan.hash(&mut hasher);
    hasher.finish()
}
