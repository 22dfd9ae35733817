//! Runs `dfjoin` in a process of its own, so that its peak memory is one query's.
//!
//! The child is this binary again, which holds all of `dfjoin` and is sure to be the same build.

use std::ffi::OsString;
use std::process::{Command, ExitCode};
use std::time::Instant;

use crate::Result;

const PEAK_LINE: &str = "VmHWM:";

#[derive(clap::Args)]
pub struct Args {
    #[arg(last = true)]
    flags: Vec<OsString>,
}

/// The child's side: runs `dfjoin`, then reports the kernel's record of its peak resident size.
pub fn act_as_dfjoin(args: Args) -> ExitCode {
    let status = datafusion_joins_cli::run(["dfjoin".into()].into_iter().chain(args.flags));
    let process = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    if let Some(line) = process.lines().find(|line| line.starts_with(PEAK_LINE)) {
        eprintln!("{line}");
    }
    status
}

pub struct Run {
    /// The last line of CSV, or else the error.
    pub last_row: std::result::Result<String, String>,
    pub seconds: f64,
    /// NaN where the system does not tell; Linux does.
    pub peak_mib: f64,
}

/// Runs `dfjoin` with `flags`, quietly and with CSV output.
pub fn dfjoin(flags: &[&str]) -> Result<Run> {
    let started = Instant::now();
    let output = Command::new(std::env::current_exe()?)
        .args(["dfjoin", "--", "-q", "--format", "csv"])
        .args(flags)
        .output()?;
    let seconds = started.elapsed().as_secs_f64();

    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    let (messages, peak) = stderr.rsplit_once(PEAK_LINE).unwrap_or((&stderr, ""));
    let peak_kib = peak
        .trim()
        .trim_end_matches(" kB")
        .parse()
        .unwrap_or(f64::NAN);
    let last_row = if output.status.success() {
        Ok(stdout.lines().last().unwrap_or_default().to_string())
    } else {
        Err(format!("{}; {}", output.status, messages.trim()))
    };
    Ok(Run {
        last_row,
        seconds,
        peak_mib: peak_kib / 1024.0,
    })
}

impl Run {
    /// What went wrong, unless the last row is `expected`.
    pub fn fault(&self, expected: &str) -> Option<String> {
        match &self.last_row {
            Ok(row) if row == expected => None,
            Ok(row) => Some(format!("{row}, expected {expected}")),
            Err(error) => Some(error.clone()),
        }
    }
}
