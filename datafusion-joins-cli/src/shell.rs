//! Runs the SQL that the command line asks for.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use datafusion::config::Dialect;
use datafusion_cli::object_storage::is_stdin_location;
use datafusion_cli::print_options::PrintOptions;
use datafusion_joins::join_watchdog::with_statement;

use crate::args::Args;
use crate::error::{Error, Result};
use crate::interrupt::cancellable;
use crate::output::{note, print_result};
use crate::plugin::Plugin;
use crate::progress;
use crate::repl;
use crate::script::Script;
use crate::session::Session;
use crate::suggest;
use crate::tables::register_tables;

/// A session, and how its results are printed.
pub(crate) struct Shell {
    pub session: Session,
    pub print: PrintOptions,
}

pub(crate) async fn run(args: &Args, plugin: &Plugin) -> Result<()> {
    let is_repl = args.command.is_empty() && args.file.is_empty();
    let files = if is_repl {
        startup_files(args)
    } else {
        args.file.clone()
    };
    // All are read first: a mistyped name must not surface after the files before it have run.
    let mut scripts = Vec::new();
    for file in &files {
        scripts.push(Script::from_file(file)?);
    }
    scripts.extend(args.command.iter().map(|sql| Script::from_text(sql)));

    let mut shell = cancellable(Shell::new(args, plugin)).await?;
    if is_repl
        || files
            .iter()
            .any(|file| is_stdin_location(&file.to_string_lossy()))
    {
        shell.session.stores.reserve_stdin_for_sql();
    }
    if !is_repl {
        for script in scripts {
            cancellable(shell.run_script(script)).await?;
        }
        return Ok(());
    }

    if !args.quiet {
        let engine = if args.engine.stock { "stock " } else { "" };
        let (ours, theirs) = (env!("CARGO_PKG_VERSION"), datafusion::DATAFUSION_VERSION);
        note(format_args!("dfjoin {ours} on {engine}DataFusion {theirs}"));
    }
    repl::run(&mut shell, scripts).await
}

fn startup_files(args: &Args) -> Vec<PathBuf> {
    args.rc.clone().unwrap_or_else(|| {
        let default = dirs::home_dir().map(|home| home.join(".datafusionrc"));
        default.into_iter().filter(|file| file.exists()).collect()
    })
}

impl Shell {
    async fn new(args: &Args, plugin: &Plugin) -> Result<Self> {
        let session = Session::new(&args.engine, plugin).await?;
        for dir in &args.tables {
            register_tables(&session, dir).await?;
        }
        if let Some(dir) = &args.data_path {
            std::env::set_current_dir(dir).map_err(|error| {
                Error::failed(format_args!("cannot enter {}", dir.display()), error)
            })?;
        }
        let print = PrintOptions {
            format: args.format,
            quiet: args.quiet,
            maxrows: args.maxrows,
            color: args.color,
            instrumented_registry: Arc::clone(&session.profiler),
        };
        Ok(Self { session, print })
    }

    pub(crate) fn dialect(&self) -> Dialect {
        let state = self.session.ctx.state_ref();
        state.read().config_options().sql_parser.dialect
    }

    /// Runs statements until one fails.
    pub(crate) async fn run_script(&self, mut script: Script) -> Result<()> {
        while let Some(statement) = script.next_statement(self.dialect()) {
            self.run_statement(script.sql(&statement))
                .await
                .map_err(|error| script.locate(&statement, error))?;
        }
        Ok(())
    }

    pub(crate) async fn run_statement(&self, sql: &str) -> Result<()> {
        let started = Instant::now();
        let work = async {
            let planned = self.session.plan(sql).await?;
            print_result(planned, &self.print, started).await
        };
        let result = progress::shown_during(with_statement(sql, work)).await;
        result.map_err(|error| suggest::added_to(error, sql, &self.session.ctx.state()))
    }
}
