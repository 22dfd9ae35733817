//! Reads statements and backslash commands from standard input. A failure ends nothing here.

use std::io::IsTerminal;
use std::ops::ControlFlow::{self, Break, Continue};
use std::path::Path;

use datafusion_cli::command::{Command, OutputFormat};
use datafusion_cli::helper::CliHelper;
use datafusion_joins_common::secrets::redact_sql;
use rustyline::Editor;
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::completion::Completing;
use crate::error::{Error, Result};
use crate::interrupt::cancellable;
use crate::output::{note, note_error};
use crate::script::{Script, is_complete};
use crate::shell::Shell;

pub(crate) async fn run(shell: &mut Shell, startup: Vec<Script>) -> Result<()> {
    let mut repl = Repl { shell, failures: 0 };
    for script in startup {
        cancellable(repl.run_script(script)).await?;
    }
    if std::io::stdin().is_terminal() {
        return repl.read_terminal().await;
    }
    cancellable(repl.read_pipe()).await?;
    match repl.failures {
        0 => Ok(()),
        failures => Err(Error::Failed(format!("{failures} statement(s) failed"))),
    }
}

struct Repl<'a> {
    shell: &'a mut Shell,
    failures: usize,
}

impl Repl<'_> {
    async fn read_terminal(&mut self) -> Result<()> {
        let broken = |error| Error::failed("cannot read the terminal", error);
        let mut editor = Editor::<Completing, DefaultHistory>::new().map_err(broken)?;
        // History is a convenience: a home that cannot hold it stops nothing.
        let history = dirs::home_dir().unwrap_or_default().join(".dfjoin_history");
        let _ = editor.load_history(&history);
        loop {
            let helper = CliHelper::new(&self.shell.dialect(), self.shell.print.color);
            editor.set_helper(Some(Completing::new(helper, &self.shell.session.ctx).await));
            let input = match editor.readline("> ") {
                Ok(input) => input,
                Err(ReadlineError::Interrupted) => continue,
                Err(ReadlineError::Eof) => return Ok(()),
                Err(error) => return Err(broken(error)),
            };
            let _ = editor.add_history_entry(redact_sql(input.trim_end()));
            let _ = editor.append_history(&history);
            match cancellable(self.run_input(&input)).await {
                Ok(Continue(())) => {}
                Ok(Break(())) => return Ok(()),
                Err(Error::Interrupted) => note("Cancelled."),
                Err(error) => return Err(error),
            }
        }
    }

    /// Runs each statement as soon as it has arrived, for a program that waits for the answer.
    async fn read_pipe(&mut self) -> Result<()> {
        let unreadable = |error| Error::failed("cannot read standard input", error);
        let mut lines = BufReader::new(tokio::io::stdin()).lines();
        let mut input = String::new();
        let mut in_statement = false;
        while let Some(line) = lines.next_line().await.map_err(unreadable)? {
            input.push_str(line.trim_start_matches('\u{feff}'));
            input.push('\n');
            if in_statement && !line.contains(';') {
                continue;
            }
            in_statement = !is_command(&input) && !is_complete(&input, self.shell.dialect());
            if !in_statement
                && self
                    .run_input(&std::mem::take(&mut input))
                    .await?
                    .is_break()
            {
                return Ok(());
            }
        }
        self.run_script(Script::from_text(&input)).await
    }

    async fn run_input(&mut self, input: &str) -> Result<ControlFlow<()>> {
        if !is_command(input) {
            self.run_script(Script::from_text(input)).await?;
            return Ok(Continue(()));
        }
        let words: Vec<&str> = input.split_whitespace().collect();
        let result = match words.join(" ")[1..].parse() {
            Ok(Command::Quit) => return Ok(Break(())),
            Ok(command) => self.run_command(command).await,
            Err(()) => Err(unknown_command(input.trim())),
        };
        self.report(result).map(Continue)
    }

    async fn run_command(&mut self, command: Command) -> Result<()> {
        let shell = &mut *self.shell;
        match command {
            Command::ListTables => shell.run_statement("SHOW TABLES").await,
            Command::DescribeTableStmt(name) => {
                shell
                    .run_statement(&format!("SHOW COLUMNS FROM {name}"))
                    .await
            }
            Command::Include(Some(file)) => {
                shell.run_script(Script::from_file(Path::new(&file))?).await
            }
            Command::OutputFormat(None) => {
                note(format_args!("Output format is {:?}.", shell.print.format));
                Ok(())
            }
            Command::OutputFormat(Some(setting)) => match setting.parse::<OutputFormat>() {
                Ok(change) => Ok(change.execute(&mut shell.print)?),
                Err(()) => Err(unknown_command(&format!("\\pset {setting}"))),
            },
            other => Ok(other.execute(&shell.session.ctx, &mut shell.print).await?),
        }
    }

    async fn run_script(&mut self, mut script: Script) -> Result<()> {
        while let Some(statement) = script.next_statement(self.shell.dialect()) {
            let result = self.shell.run_statement(script.sql(&statement)).await;
            self.report(result.map_err(|error| script.locate(&statement, error)))?;
        }
        Ok(())
    }

    fn report(&mut self, result: Result<()>) -> Result<()> {
        let Err(Error::Failed(message)) = result else {
            return result;
        };
        self.failures += 1;
        note_error(&message);
        Ok(())
    }
}

fn is_command(input: &str) -> bool {
    input.trim_start().starts_with('\\')
}

fn unknown_command(command: &str) -> Error {
    Error::Failed(format!("{command} is not a command; \\? lists them"))
}
