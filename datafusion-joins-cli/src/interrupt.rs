//! Ctrl-C: the first cancels what is running, and the second ends the process.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::signal::ctrl_c;

use crate::error::{Error, Result};

pub(crate) const EXIT_STATUS: u8 = 130;

static WAS_PRESSED: AtomicBool = AtomicBool::new(false);

/// Drops `work` on Ctrl-C, which stops its query and deletes its spill files.
pub(crate) async fn cancellable<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    static WATCHER: Once = Once::new();
    // A thread of its own, since the work may keep all others busy.
    WATCHER.call_once(|| drop(std::thread::spawn(end_on_second)));
    WAS_PRESSED.store(false, Relaxed);
    tokio::select! {
        biased;
        Ok(()) = ctrl_c() => Err(Error::Interrupted),
        result = work => result,
    }
}

fn end_on_second() -> std::io::Result<()> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_io().build()?.block_on(async {
        loop {
            ctrl_c().await?;
            if WAS_PRESSED.swap(true, Relaxed) {
                std::process::exit(EXIT_STATUS.into());
            }
        }
    })
}
