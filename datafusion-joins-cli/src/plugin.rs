//! `dfjoin` with an application's own tables and functions.

use std::ffi::OsString;
use std::fmt;
use std::process::ExitCode;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use futures::FutureExt;
use futures::future::BoxFuture;

type Customize = Arc<dyn Fn(SessionStateBuilder) -> SessionStateBuilder + Send + Sync>;
type SetUp = Arc<dyn Fn(SessionContext) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// What an application adds to `dfjoin`.
///
/// ```
/// let plugin = datafusion_joins_cli::Plugin::new().with_tables(|ctx| async move {
///     ctx.sql("CREATE TABLE sizes AS VALUES ('S'), ('M')").await?;
///     Ok(())
/// });
/// let status = plugin.run(["mine", "-c", "SELECT * FROM sizes"].map(Into::into));
/// assert_eq!(status, std::process::ExitCode::SUCCESS);
/// ```
#[derive(Clone, Default)]
pub struct Plugin {
    sessions: Vec<Customize>,
    tables: Vec<SetUp>,
}

impl Plugin {
    /// One that adds nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Passes the shell's session, and that of each task on a worker, through `customize`, to add
    /// functions, table factories and settings. It must add to what the builder has, never replace it.
    #[must_use]
    pub fn with_session(
        mut self,
        customize: impl Fn(SessionStateBuilder) -> SessionStateBuilder + Send + Sync + 'static,
    ) -> Self {
        self.sessions.push(Arc::new(customize));
        self
    }

    /// Calls `register` with the shell's context before the first statement, to add tables and catalogs.
    #[must_use]
    pub fn with_tables<F: Future<Output = Result<()>> + Send + 'static>(
        mut self,
        register: impl Fn(SessionContext) -> F + Send + Sync + 'static,
    ) -> Self {
        self.tables.push(Arc::new(move |ctx| register(ctx).boxed()));
        self
    }

    /// Runs `dfjoin` with a command line, program name first, and returns its exit status.
    ///
    /// It starts a Tokio runtime, so call it from a plain `main`. Pass the process's own arguments:
    /// `--local-workers` runs the same program again.
    pub fn run(&self, command_line: impl IntoIterator<Item = OsString>) -> ExitCode {
        crate::run_with(command_line.into_iter().collect(), self)
    }

    pub(crate) fn customized(&self, builder: SessionStateBuilder) -> SessionStateBuilder {
        (self.sessions.iter()).fold(builder, |builder, customize| customize(builder))
    }

    pub(crate) async fn set_up(&self, ctx: &SessionContext) -> Result<()> {
        for register in &self.tables {
            register(ctx.clone()).await?;
        }
        Ok(())
    }
}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Plugin").finish_non_exhaustive()
    }
}
