//! Shows the join watchdog's findings.

use std::io::{IsTerminal, stderr};

use datafusion::error::Result;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::SessionContext;
use datafusion_joins::join_watchdog::{Action, JoinWatchdogConfig, LOG_TARGET, Watchdog};

use crate::output::note;

/// Prints each finding for a person to read, whatever the log level.
pub(crate) fn show_findings(ctx: &SessionContext) {
    let watchdog = Watchdog::new().with_listener(|finding| match finding.action {
        Action::Warn => note(format_args!("Warning: {finding}")),
        _ => note(format_args!("Refused: {finding}")),
    });
    watchdog.install(ctx);
}

/// The JSON line is for programs, so a terminal is spared it.
pub(crate) fn log_filter() -> String {
    let level = if stderr().is_terminal() {
        "off"
    } else {
        "warn"
    };
    format!("{LOG_TARGET}={level}")
}

/// `CREATE OR REPLACE TABLE` drops the old table before it plans the new one's query, so a
/// rejection has to be drawn out first.
pub(crate) async fn check_before_replacing(ctx: &SessionContext, plan: &LogicalPlan) -> Result<()> {
    if let LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) = plan
        && table.or_replace
    {
        let state = ctx.state();
        let config = state
            .config_options()
            .extensions
            .get::<JoinWatchdogConfig>();
        if config.is_some_and(|config| config.enabled && config.action == Action::Reject) {
            state.create_physical_plan(&table.input).await?;
        }
    }
    Ok(())
}
