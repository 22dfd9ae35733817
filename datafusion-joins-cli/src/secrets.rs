//! The secrets that this process has seen, which nothing on standard error may repeat.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use datafusion_joins_common::secrets::Secrets;

static SEEN: LazyLock<Mutex<Secrets>> = LazyLock::new(|| {
    let mut secrets = Secrets::default();
    for (name, value) in std::env::vars_os() {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
            && (name.starts_with("AWS_") || name.starts_with("GOOGLE_"))
        {
            secrets.add_option(name, value);
        }
    }
    Mutex::new(secrets)
});

/// They are kept for good: a server's answer to a later statement may quote them.
pub(crate) fn seen() -> MutexGuard<'static, Secrets> {
    SEEN.lock().unwrap_or_else(PoisonError::into_inner)
}
