//! Shows the join watchdog's findings.

use std::io::{IsTerminal, stderr};

use datafusion::prelude::SessionContext;
use datafusion_joins::join_watchdog::{Action, LOG_TARGET, Watchdog};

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
