//! The worker processes of `--local-workers`.
//!
//! Each ends when its standard input does. The system closes that pipe however this process dies.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use datafusion::common::{Result, exec_datafusion_err};
use datafusion_cli::pool_type::PoolType;
use datafusion_joins_cluster::Token;

use super::worker::READY;
use crate::args::EngineArgs;
use crate::session::memory_limit;

/// How long workers get to delete their spill files and flush their caches.
const GRACE: Duration = Duration::from_secs(3);

pub(super) struct LocalWorkers(Vec<Child>);

impl LocalWorkers {
    /// Starts `count` workers, and returns them with their URLs once all listen.
    pub fn start(count: usize, args: &EngineArgs, token: &Token) -> Result<(Self, Vec<String>)> {
        let mut workers = Self(Vec::new());
        for worker in 0..count {
            let mut command = Command::new(std::env::current_exe()?);
            command
                .args(["worker", "--listen", "127.0.0.1:0", "--end-with-stdin"])
                .args(flags(args, worker, count))
                .env(Token::VARIABLE, token.expose())
                .stdin(Stdio::piped())
                .stdout(Stdio::piped());
            // Ctrl-C cancels a query; it must not reach the workers.
            #[cfg(unix)]
            std::os::unix::process::CommandExt::process_group(&mut command, 0);
            let child = command.spawn();
            workers.0.push(
                child.map_err(|error| exec_datafusion_err!("cannot start a worker: {error}"))?,
            );
        }
        let urls = workers
            .0
            .iter_mut()
            .map(announced_url)
            .collect::<Result<_>>()?;
        Ok((workers, urls))
    }
}

fn announced_url(worker: &mut Child) -> Result<String> {
    let mut line = String::new();
    if let Some(output) = &mut worker.stdout {
        BufReader::new(output).read_line(&mut line)?;
    }
    let url = line.trim().strip_prefix(READY).map(String::from);
    url.ok_or_else(|| exec_datafusion_err!("a local worker ended before it listened"))
}

/// The flags that worker number `worker` of `count` takes over from the session.
fn flags(args: &EngineArgs, worker: usize, count: usize) -> Vec<OsString> {
    let (resources, security) = (&args.resources, &args.cluster.security);
    let number = |number: usize| OsString::from(number.to_string());
    let pool = resources.mem_pool_type.as_ref().map(|pool| match pool {
        PoolType::Fair => "fair".into(),
        PoolType::Greedy => "greedy".into(),
    });
    let memory = memory_limit(resources, count);
    let flags = [
        ("--memory-limit", Some(number(memory))),
        ("--mem-pool-type", pool),
        (
            "--top-memory-consumers",
            Some(number(resources.top_memory_consumers)),
        ),
        ("--disk-limit", resources.disk_limit.map(number)),
        (
            "--cache-dir",
            resources
                .cache
                .cache_dir
                .as_ref()
                .map(|dir| dir.join(format!("worker-{worker}")).into()),
        ),
        ("--cache-memory", resources.cache.cache_memory.map(number)),
        ("--cache-disk", resources.cache.cache_disk.map(number)),
        ("--tls-cert", security.tls_cert.clone().map(Into::into)),
        ("--tls-key", security.tls_key.clone().map(Into::into)),
        ("--tls-ca", security.tls_ca.clone().map(Into::into)),
    ];
    let given = flags
        .into_iter()
        .filter_map(|(flag, value)| Some([flag.into(), value?]));
    given.flatten().collect()
}

impl Drop for LocalWorkers {
    fn drop(&mut self) {
        for worker in &mut self.0 {
            worker.stdin = None;
        }
        let deadline = Instant::now() + GRACE;
        for worker in &mut self.0 {
            while matches!(worker.try_wait(), Ok(None)) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(2));
            }
            // Both fail only if the worker is gone already.
            let _ = worker.kill();
            let _ = worker.wait();
        }
    }
}
