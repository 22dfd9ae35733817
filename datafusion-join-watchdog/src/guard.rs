//! Judges joins while they run, since an estimate can miss.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::prelude::SessionConfig;
use datafusion_joins_common::Plan;
use datafusion_joins_common::estimate::{Estimator, JoinShape};
use datafusion_joins_common::node::{JoinGuard, NodeRegistry};
use datafusion_joins_common::secrets::{redact_plan, redact_sql};

use crate::analyzer::ShapeCheck;
use crate::config::{Action, JoinWatchdogConfig};
use crate::describe::describe;
use crate::finding::{Finding, Rejection};
use crate::join::{Build, Join, is_indexed};
use crate::physical::Scans;
use crate::policy::judge_running;
use crate::scope;
use crate::watchdog::{Watchdog, shown_sql};

/// Gives the joins of `plan` one guard between them.
pub(crate) fn guard_joins(plan: &Plan, logical: &LogicalPlan, session: &SessionConfig) {
    let (check, options) = (session.get_extension::<ShapeCheck>(), session.options());
    let Some((watchdog, config)) =
        (check.as_ref()).and_then(|check| Some((&check.watchdog, check.watchdog.policy(options)?)))
    else {
        return;
    };
    let guard: Arc<dyn JoinGuard> = Arc::new(QueryGuard {
        watchdog: watchdog.clone(),
        config: config.clone(),
        options: options.clone(),
        logical: logical.clone(),
        sql: scope::statement().map(|sql| redact_sql(&sql)),
        has_warned: AtomicBool::new(false),
    });
    let (nodes, mut pending) = (NodeRegistry::of(options), vec![plan]);
    while let Some(node) = pending.pop() {
        (nodes.get(node.as_ref()).into_iter()).for_each(|it| it.set_guard(&guard));
        pending.extend(node.children());
    }
}

struct QueryGuard {
    watchdog: Watchdog,
    config: JoinWatchdogConfig,
    options: Arc<ConfigOptions>,
    logical: LogicalPlan,
    sql: Option<String>,
    has_warned: AtomicBool,
}

/// It shows no plan, which may hold secrets.
impl std::fmt::Debug for QueryGuard {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("QueryGuard")
    }
}

impl JoinGuard for QueryGuard {
    fn max_pairs(&self) -> u64 {
        self.config.max_pairs
    }

    fn check(&self, node: &HashJoinExec, pairs: u64, rows: [u64; 2]) -> Result<()> {
        let Some(mut finding) = self.finding(node, pairs, rows) else {
            return Ok(());
        };
        let plan_text = || redact_plan(&self.logical).display_indent().to_string();
        let sql = || self.sql.clone().unwrap_or_else(plan_text);
        if !self.has_warned.swap(true, Relaxed) {
            return self.watchdog.report(vec![finding], &self.config, sql);
        }
        // Another partition has reported it, and either may be the first to fail the query.
        finding.sql = shown_sql(&sql());
        match self.config.action {
            Action::Warn => Ok(()),
            Action::Reject => Err(Rejection(finding).into()),
        }
    }
}

impl QueryGuard {
    fn finding(&self, node: &HashJoinExec, pairs: u64, rows: [u64; 2]) -> Option<Finding> {
        let (mut estimator, spec) = (Estimator::new(&self.options), JoinShape::from(node));
        let inputs = [node.left(), node.right()];
        let [left, right] = inputs.map(|input| estimator.guess(input));
        let join = Join {
            is_indexed: is_indexed(&spec, NodeRegistry::runner(&self.options)),
            spec: &spec,
            inputs: [&left, &right],
            build: Build::NotWhole,
        };
        let verdict = judge_running(&join, pairs as f64, rows.map(|it| it as f64))?;
        let node = node.builder().build_exec().ok()?;
        let scans = Scans::matched(&node, Some(&self.logical), &mut estimator);
        let tables = inputs.map(|input| scans.tables_beneath(input));
        Some(describe(&join, &verdict, &tables, &self.config))
    }
}
