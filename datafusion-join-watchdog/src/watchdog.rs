//! Where findings go: the log, the listeners, the counters and the error.

use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion_joins_common::secrets::redact_sql;

use crate::config::{Action, JoinWatchdogConfig};
use crate::finding::{Finding, Reason, Rejection, shorten};
use crate::scope;

/// The `log` target of the watchdog's warnings.
#[doc(hidden)]
pub const LOG_TARGET: &str = "datafusion_join_watchdog";

const MOST_SQL_CHARS: usize = 4096;

type Listener = Arc<dyn Fn(&Finding) + Send + Sync>;

/// A watchdog with an application's own policy, listeners and counters.
///
/// Clones share their counters, and one watchdog can serve many sessions.
///
/// ```
/// use datafusion::prelude::SessionContext;
/// use datafusion_join_watchdog::{Action, JoinWatchdogConfig, Watchdog};
///
/// let mut policy = JoinWatchdogConfig::default();
/// policy.action = Action::Reject;
/// let watchdog = Watchdog::new()
///     .with_config(policy.locked())
///     .with_listener(|finding| eprintln!("{finding}"));
///
/// watchdog.install(&SessionContext::new());
/// assert_eq!(watchdog.counters().rejected_queries, 0);
/// ```
#[derive(Clone, Default)]
pub struct Watchdog {
    pub(crate) config: Option<JoinWatchdogConfig>,
    listeners: Vec<Listener>,
    counters: Arc<Mutex<Counters>>,
}

/// Totals since a [`Watchdog`] was made. It keeps nothing for each query.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Queries that were let through with a warning.
    pub warned_queries: u64,
    /// Queries that were refused.
    pub rejected_queries: u64,
    /// Joins found to be [`Reason::Cartesian`].
    pub cartesian: u64,
    /// Joins found to be [`Reason::OversizedBroadcastFallback`].
    pub oversized_broadcast_fallback: u64,
    /// Joins found to be [`Reason::SecondBNLJ`].
    pub second_bnlj: u64,
    /// Joins found to be [`Reason::ExplodingJoin`].
    pub exploding_join: u64,
}

impl Watchdog {
    /// A watchdog that follows the session's settings, and has no listener.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the settings that installing this watchdog gives a session.
    #[must_use]
    pub fn with_config(mut self, config: JoinWatchdogConfig) -> Self {
        self.config = Some(config);
        self
    }

    /// Adds a function to call with each finding, under either action. It runs on the thread that
    /// plans the query, so it should not block.
    #[must_use]
    pub fn with_listener(mut self, listener: impl Fn(&Finding) + Send + Sync + 'static) -> Self {
        self.listeners.push(Arc::new(listener));
        self
    }

    /// The totals so far.
    pub fn counters(&self) -> Counters {
        *self.counters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the two do the same with every finding.
    pub(crate) fn is_clone_of(&self, other: &Self) -> bool {
        let address = |listener: &Listener| Arc::as_ptr(listener).addr();
        Arc::ptr_eq(&self.counters, &other.counters)
            && self.config == other.config
            && (self.listeners.iter().map(address)).eq(other.listeners.iter().map(address))
    }

    /// The settings in force, unless they turn the watchdog off.
    pub(crate) fn policy<'a>(
        &'a self,
        options: &'a ConfigOptions,
    ) -> Option<&'a JoinWatchdogConfig> {
        static DEFAULT: LazyLock<JoinWatchdogConfig> = LazyLock::new(JoinWatchdogConfig::default);
        let own = self.config.as_ref();
        // `SET` could loosen settings that were registered without the lock.
        let keeps_lock = |registered: &&JoinWatchdogConfig| {
            registered.is_locked() || !own.is_some_and(JoinWatchdogConfig::is_locked)
        };
        let config = options.extensions.get().filter(keeps_lock).or(own);
        Some(config.unwrap_or(&DEFAULT)).filter(|config| config.enabled)
    }

    /// Announces one query's findings, and fails if the policy rejects it.
    pub(crate) fn report(
        &self,
        mut findings: Vec<Finding>,
        config: &JoinWatchdogConfig,
        plan_text: impl FnOnce() -> String,
    ) -> Result<()> {
        if findings.is_empty() {
            return Ok(());
        }
        let sql = scope::statement().map_or_else(plan_text, |sql| redact_sql(&sql));
        let sql = shown_sql(&sql);
        for finding in &mut findings {
            finding.sql.clone_from(&sql);
        }
        if scope::hand_to_review(&findings) {
            return Ok(());
        }

        scope::note_finding();
        self.count(&findings, config.action);
        for finding in &findings {
            for listener in &self.listeners {
                listener(finding);
            }
            if config.action == Action::Warn {
                log::warn!(target: LOG_TARGET, "{}={}", config.log_key, finding.to_json());
            }
        }
        if config.action == Action::Warn || scope::hand_to_explain(&findings) {
            return Ok(());
        }
        Err(Rejection(findings.swap_remove(0)).into())
    }

    fn count(&self, findings: &[Finding], action: Action) {
        let mut counters = self.counters.lock().unwrap_or_else(PoisonError::into_inner);
        match action {
            Action::Warn => counters.warned_queries += 1,
            Action::Reject => counters.rejected_queries += 1,
        }
        for finding in findings {
            match finding.reason {
                Reason::Cartesian => counters.cartesian += 1,
                Reason::OversizedBroadcastFallback => counters.oversized_broadcast_fallback += 1,
                Reason::SecondBNLJ => counters.second_bnlj += 1,
                Reason::ExplodingJoin => counters.exploding_join += 1,
            }
        }
    }
}

pub(crate) fn shown_sql(sql: &str) -> String {
    shorten(sql.trim(), MOST_SQL_CHARS)
}

impl fmt::Debug for Watchdog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watchdog")
            .field("config", &self.config)
            .field("listeners", &self.listeners.len())
            .field("counters", &self.counters())
            .finish()
    }
}
