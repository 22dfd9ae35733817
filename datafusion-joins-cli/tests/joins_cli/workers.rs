//! Worker processes on loopback, for one test.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command};

use datafusion_joins_cluster::{Security, Token};

use crate::dfjoin::Dfjoin;

pub struct WorkerProcess {
    child: Child,
    pub url: String,
}

impl WorkerProcess {
    pub fn start(dfjoin: &Dfjoin, flags: &[&str]) -> Self {
        Self::start_at(dfjoin, "127.0.0.1:0", flags)
    }

    pub fn start_at(dfjoin: &Dfjoin, address: &str, flags: &[&str]) -> Self {
        let args = [&["worker", "--listen", address, "--end-with-stdin"], flags].concat();
        let mut child = dfjoin
            .command(&args)
            .env("TMPDIR", dfjoin.dir())
            .stderr(std::process::Stdio::inherit())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        let url = line
            .trim()
            .strip_prefix("listening on ")
            .unwrap()
            .to_string();
        Self { child, url }
    }

    pub fn several(dfjoin: &Dfjoin, count: usize, flags: &[&str]) -> Vec<Self> {
        (0..count).map(|_| Self::start(dfjoin, flags)).collect()
    }

    pub fn wait(&mut self) -> std::process::ExitStatus {
        // Waiting would close the worker's standard input, which ends it too.
        let _input = self.child.stdin.take();
        self.child.wait().unwrap()
    }

    /// Sends a signal, such as `KILL`, `STOP` or `CONT`.
    pub fn signal(&self, name: &str) {
        let command = format!("kill -s {name} {}", self.child.id());
        assert!(
            Command::new("sh")
                .args(["-c", &command])
                .status()
                .unwrap()
                .success()
        );
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// For a coordinator in this process, whose home folder is not that of the workers.
pub fn security(dfjoin: &Dfjoin) -> Security {
    Security::new().with_token(Token::from_file(dfjoin.dir().join(".dfjoin_token")).unwrap())
}

/// The value for `--workers`.
pub fn urls(workers: &[WorkerProcess]) -> String {
    let urls: Vec<_> = workers.iter().map(|worker| worker.url.as_str()).collect();
    urls.join(",")
}

/// Spreads even the smallest table over all workers.
pub const SPREAD: &str = "SET distributed.file_scan_config_bytes_per_partition = 1";

/// Writes table `t` into the folder `data`: 30,000 rows, with `k` from 0 to 2.
pub fn write_table(dfjoin: &Dfjoin) {
    for k in 0..3 {
        let sql = format!(
            "COPY (SELECT value AS id, {k} AS k FROM range({k}, 30000, 3)) TO 'data/t/{k}.parquet'"
        );
        dfjoin.csv(&["-c", &sql]).ok();
    }
}
