//! `dfjoin worker`.

use std::fs;
use std::net::{SocketAddr, ToSocketAddrs};

use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_joins_cluster::Worker;

use super::SecurityArgs;
use crate::args::ResourceArgs;
use crate::error::{Error, Result};
use crate::output::print_line;
use crate::plugin::Plugin;
use crate::session::{memory_limit, runtime_within};
use crate::stores::open_shared_store;

/// Precedes the URL in the one line that a worker prints.
pub(super) const READY: &str = "listening on ";

#[derive(Debug, clap::Args)]
pub(crate) struct WorkerArgs {
    /// Address to listen on; any but loopback needs a token and TLS. Port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7878", value_parser = parse_address)]
    listen: SocketAddr,

    /// End when standard input does, as it does when the process that holds it dies
    #[arg(long)]
    end_with_stdin: bool,

    #[command(flatten)]
    security: SecurityArgs,

    #[command(flatten)]
    resources: ResourceArgs,
}

pub(crate) async fn run(args: &WorkerArgs, plugin: Plugin) -> Result<()> {
    let flags = &args.security;
    let mut security = flags.for_calls(flags.token()?)?;
    match (&flags.tls_cert, &flags.tls_key, &flags.tls_ca) {
        (Some(chain), Some(key), _) => security = security.with_tls(chain, key)?,
        (None, None, None) => {}
        _ => {
            return Err(Error::Failed(
                "for TLS, a worker needs both --tls-cert and --tls-key".into(),
            ));
        }
    }
    let runtime =
        runtime_within(Some(memory_limit(&args.resources, 0)), &args.resources).build_arc()?;
    let server = Worker::new(security)
        .with_runtime(runtime.clone())
        .with_session(move |builder| plugin.customized(builder))
        .with_cache(args.resources.cache.open())
        .with_store_opener(open_shared_store)
        .bind(args.listen)
        .await?;
    let terminated = termination()?;
    print_line(format_args!("{READY}{}", server.url()))?;
    let (mut stdin, mut nowhere) = (tokio::io::stdin(), tokio::io::sink());
    let ended = tokio::select! {
        ended = server.serve() => Ok(ended?),
        _ = tokio::io::copy(&mut stdin, &mut nowhere), if args.end_with_stdin => Ok(()),
        Ok(()) = tokio::signal::ctrl_c() => Err(Error::Interrupted),
        () = terminated => Ok(()),
    };
    delete_spill_files(&runtime);
    ended
}

/// Ends on SIGTERM, which is how service managers and containers stop a process.
fn termination() -> Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let mut signals = signal(SignalKind::terminate())
            .map_err(|error| Error::failed("cannot listen for SIGTERM", error))?;
        Ok(async move { _ = signals.recv().await })
    }
    #[cfg(not(unix))]
    Ok(std::future::pending())
}

/// Unfinished tasks and the server refer to each other, so they never drop their files.
fn delete_spill_files(runtime: &RuntimeEnv) {
    for folder in runtime.disk_manager.temp_dir_paths() {
        // Tasks still run. Once the folder has another name, they can add nothing to it.
        let moved = folder.with_extension("ended");
        let deleted = fs::rename(&folder, &moved).and_then(|()| fs::remove_dir_all(&moved));
        if let Err(error) = deleted {
            log::warn!("cannot delete {}: {error}", folder.display());
        }
    }
}

fn parse_address(text: &str) -> std::result::Result<SocketAddr, String> {
    let address = text.to_socket_addrs().map(|mut found| found.next());
    match address {
        Ok(Some(address)) => Ok(address),
        Ok(None) => Err("the name has no address".into()),
        Err(error) => Err(format!(
            "expected HOST:PORT, such as 127.0.0.1:7878 ({error})"
        )),
    }
}
