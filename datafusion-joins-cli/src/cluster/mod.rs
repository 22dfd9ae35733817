//! The flags that put a session on a cluster, and `dfjoin worker`.

mod local;
pub(crate) mod worker;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_joins_cluster::{Coordinator, Security, Token};

use crate::args::EngineArgs;
use local::LocalWorkers;

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterArgs {
    /// Run queries on these workers, each started with `dfjoin worker`
    #[arg(long, value_name = "URL,...", value_delimiter = ',')]
    pub workers: Vec<String>,

    /// Start N worker processes on loopback for this run; each takes the memory and cache flags
    #[arg(long, value_name = "N", conflicts_with_all = ["workers", "token_file"])]
    pub local_workers: Option<NonZeroUsize>,

    #[command(flatten)]
    pub security: SecurityArgs,
}

#[derive(Debug, Default, clap::Args)]
pub(crate) struct SecurityArgs {
    /// File that holds the cluster's token [default: the value of DFJOIN_TOKEN, or on loopback ~/.dfjoin_token]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// The workers' TLS certificate chain, as PEM
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// The key of that certificate, as PEM; only workers need it
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Certificates to check workers against, as PEM [default: those of --tls-cert]
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,

    /// Do without TLS off loopback: the token, store keys and rows cross the network in the clear
    #[arg(long, conflicts_with_all = ["tls_cert", "tls_ca"])]
    allow_plain_text: bool,
}

impl SecurityArgs {
    fn token(&self) -> Result<Option<Token>> {
        match &self.token_file {
            Some(file) => Token::from_file(file).map(Some),
            None => Token::from_env(),
        }
    }

    /// What it takes to call workers.
    fn for_calls(&self, token: Option<Token>) -> Result<Security> {
        let security = token
            .into_iter()
            .fold(Security::new(), Security::with_token);
        match self.tls_ca.as_ref().or(self.tls_cert.as_ref()) {
            Some(trusted) => security.with_tls_authority(trusted),
            None if self.allow_plain_text => Ok(security.allow_plain_text()),
            None => Ok(security),
        }
    }
}

/// A session's workers.
pub(crate) struct Cluster {
    pub coordinator: Coordinator,
    _processes: Option<LocalWorkers>,
}

impl Cluster {
    /// Puts `ctx` on the workers that the flags ask for, if they ask for any.
    pub(crate) async fn join(ctx: &SessionContext, args: &EngineArgs) -> Result<Option<Self>> {
        let flags = &args.cluster;
        let (processes, urls, token) = match flags.local_workers {
            Some(count) => {
                let token = Token::random();
                let (processes, urls) = LocalWorkers::start(count.get(), args, &token)?;
                (Some(processes), urls, Some(token))
            }
            None if flags.workers.is_empty() => return Ok(None),
            None => (None, flags.workers.clone(), flags.security.token()?),
        };
        let coordinator = Coordinator::new(urls, flags.security.for_calls(token)?)?;
        // A wrong URL or token is reported at once, not by the first large query.
        coordinator.available_workers().await?;
        coordinator.install_without_joins(ctx);
        Ok(Some(Self {
            coordinator,
            _processes: processes,
        }))
    }
}
