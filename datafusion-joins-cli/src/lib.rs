//! `dfjoin`: the DataFusion command line with the joins of [`datafusion_joins`] installed.
//!
//! The formats, line editor, table functions and object store builders are datafusion-cli's.
//! The statement loop is this crate's own, so that a failed statement stops a script, standard
//! output carries results alone, and an S3 endpoint is never swapped for Amazon's.
//!
//! [`run`] is the whole program, and a [`Plugin`] runs it with an application's own tables and functions.
//!
//! ```
//! let command_line = ["dfjoin", "-c", "SELECT * FROM range(3) a JOIN range(2) b USING (value)"];
//! let status = datafusion_joins_cli::run(command_line.map(Into::into));
//! assert_eq!(status, std::process::ExitCode::SUCCESS);
//! ```

mod args;
mod bucketed;
mod cache;
mod cluster;
mod completion;
mod demo;
mod engines;
mod error;
mod interrupt;
mod join_report;
mod lake;
mod output;
mod plugin;
mod progress;
mod repl;
mod script;
mod secrets;
mod session;
mod shell;
mod stores;
mod suggest;
mod tables;
mod text;
mod watchdog;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

use crate::args::{Args, Subcommand};
#[doc(hidden)]
pub use crate::engines::{engines, engines_with_tables};
use crate::error::{Error, Result};
pub use crate::plugin::Plugin;

/// Runs `dfjoin` with a command line, program name first, and returns its exit status.
pub fn run(command_line: impl IntoIterator<Item = OsString>) -> ExitCode {
    Plugin::new().run(command_line)
}

fn run_with(command_line: Vec<OsString>, plugin: &Plugin) -> ExitCode {
    let args = Args::parse_from(command_line.into_iter().map(args::escape_sql_comment));
    show_warnings();
    match run_to_end(args, plugin) {
        Ok(()) | Err(Error::OutputClosed) => ExitCode::SUCCESS,
        Err(Error::Interrupted) => ExitCode::from(interrupt::EXIT_STATUS),
        Err(error) => {
            output::note_error(&error.to_string());
            ExitCode::FAILURE
        }
    }
}

fn run_to_end(args: Args, plugin: &Plugin) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()
        .map_err(|error| Error::failed("cannot start threads", error))?;
    let result = runtime.block_on(async {
        match &args.subcommand {
            Some(Subcommand::Demo(demo)) => demo::run(demo).await,
            Some(Subcommand::Worker(worker)) => cluster::worker::run(worker, plugin.clone()).await,
            None => shell::run(&args, plugin).await,
        }
    });
    runtime.block_on(bucketed::wait_for_writes());
    // Cancelled tasks get a moment to delete their spill files; a blocked read is not waited for.
    runtime.shutdown_timeout(Duration::from_secs(2));
    result
}

/// Sends log records to standard error: warnings and errors, unless `RUST_LOG` says otherwise.
fn show_warnings() {
    let default = format!("warn,aws_config=error,{}", watchdog::log_filter());
    let filter = env_logger::Env::default().default_filter_or(default);
    // An embedding program may have set a logger already, which then stays.
    let _ = env_logger::Builder::from_env(filter)
        .format(|line, record| {
            let message = record.args().to_string();
            writeln!(
                line,
                "{} {}",
                record.level(),
                secrets::seen().redact(&message)
            )
        })
        .try_init();
}
