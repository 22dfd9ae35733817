//! `dfjoin`'s sessions as the engines that the demo and the benchmarks compare.

use std::path::Path;

use async_trait::async_trait;
use clap::Parser;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_joins_workloads::{Engine, Engines};

use crate::args::Args;
use crate::plugin::Plugin;
use crate::session::Session;
use crate::tables::register_tables;

/// Opens the sessions of `dfjoin --stock` and of `dfjoin` with `flags`, with no tables.
pub async fn engines(flags: &[&str]) -> Result<Engines> {
    Ok(Engines::new(open(&["--stock"]).await?, open(flags).await?))
}

/// As [`engines()`], with `--tables dir` for both sessions.
pub async fn engines_with_tables(dir: &Path, flags: &[&str]) -> Result<Engines> {
    let (stock, ours) = (open(&["--stock"]).await?, open(flags).await?);
    for session in [&stock, &ours] {
        let registered = register_tables(session, dir).await;
        registered.map_err(|error| exec_datafusion_err!("{error}"))?;
    }
    Ok(Engines::new(stock, ours))
}

async fn open(flags: &[&str]) -> Result<Session> {
    let args = Args::try_parse_from(["dfjoin"].iter().chain(flags));
    let args = args.map_err(|error| exec_datafusion_err!("{error}"))?;
    Session::new(&args.engine, &Plugin::new()).await
}

#[async_trait(?Send)]
impl Engine for Session {
    fn context(&self) -> &SessionContext {
        &self.ctx
    }

    async fn sql(&self, sql: &str) -> Result<DataFrame> {
        Ok(self.plan(sql).await?.rows)
    }
}
