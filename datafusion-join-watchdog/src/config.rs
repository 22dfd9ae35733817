//! The `join_watchdog.*` settings, and the lock on them.

use std::fmt;

use datafusion::common::{Result, config_err};
use datafusion::config::ExtensionOptions;
use datafusion_joins_common::settings;
use datafusion_joins_common::settings::{BOOL, COUNT, SIZE, Syntax};

const ACTION: Syntax<Action> = Syntax::new("warn or reject", |text| {
    let mut actions = [Action::Warn, Action::Reject].into_iter();
    actions.find(|action| action.to_string().eq_ignore_ascii_case(text))
});

const RATIO: Syntax<f64> = Syntax::new("a number above 0 and at most 1", |text| {
    text.parse().ok().filter(|it| *it > 0.0 && *it <= 1.0)
});

const LOG_KEY: Syntax<String> = Syntax::new("a word without spaces or '='", |text| {
    let breaks_the_line = |c: char| c.is_whitespace() || c.is_control() || c == '=';
    (!text.is_empty() && !text.contains(breaks_the_line)).then(|| text.to_owned())
});

/// What happens to a query with a dangerous join.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Log the finding and run the query.
    Warn,
    /// Fail the query while it is planned.
    Reject,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Warn => "warn",
            Self::Reject => "reject",
        })
    }
}

settings! {
    /// The `join_watchdog.*` settings. Start from [`Default`] and assign the fields to change.
    pub struct JoinWatchdogConfig in "join_watchdog" {
        /// Whether joins are checked.
        pub enabled: bool = true => BOOL, "Check joins while a query is planned";
        /// Whether a finding is logged or fails the query.
        pub action: Action = Action::Warn => ACTION,
            "What a dangerous join causes: warn or reject";
        /// The size in bytes above which a join's input counts as large.
        pub broadcast_threshold: u64 = 10 << 20 => SIZE,
            "Size above which a join's input counts as large";
        /// The share of the threshold, in (0, 1], that a collected build side may reach.
        pub broadcast_ratio: f64 = 0.8 => RATIO,
            "Share of the threshold, in (0, 1], that a collected build side may reach";
        /// The most row pairs that a join may compare, if they are many times its inputs.
        pub max_pairs: u64 = 1_000_000_000 => COUNT,
            "Most row pairs that a join may compare, if they are many times its inputs";
        /// Whether the limit on build sides applies to the smaller side of every equi-join.
        pub strict: bool = false => BOOL,
            "Apply the limit on build sides to the smaller side of every equi-join";
        /// A warning is logged as `<log_key>={json}`.
        pub log_key: String = "JOIN_WATCHDOG".to_owned() => LOG_KEY,
            "A warning is logged as <log_key>={json}";
    }
    private {
        /// The loosest policy that `SET` may choose.
        lock: Option<Box<Self>>,
    }
    check = Self::check_change;
}

impl JoinWatchdogConfig {
    /// Locks the present values: `SET` may tighten a setting and return it to its locked value,
    /// but fails if it would loosen one or change `log_key`.
    #[must_use]
    pub fn locked(mut self) -> Self {
        self.lock = None;
        self.lock = Some(Box::new(self.clone()));
        self
    }

    pub(crate) fn is_locked(&self) -> bool {
        self.lock.is_some()
    }

    /// Fields assigned from Rust have not been through `SET`, so each check calls this too.
    pub(crate) fn validate(&self) -> Result<()> {
        let ratio = self.broadcast_ratio.to_string();
        RATIO.read("join_watchdog.broadcast_ratio", &ratio)?;
        match (LOG_KEY.parse)(&self.log_key) {
            Some(_) => Ok(()),
            None => Err(LOG_KEY.refusal("join_watchdog.log_key", &self.log_key)),
        }
    }

    /// The most bytes that a collected build side may hold.
    pub(crate) fn broadcast_limit(&self) -> f64 {
        self.broadcast_ratio * self.broadcast_threshold as f64
    }

    /// Refuses a `SET` of `name` to `text` that has left this policy looser than its lock.
    fn check_change(&self, name: &str, text: &str) -> Result<()> {
        self.validate()?;
        let Some(lock) = self.lock.as_ref().filter(|lock| self.loosens(lock, name)) else {
            return Ok(());
        };
        let key = format!("join_watchdog.{name}");
        let entry = lock.entries().into_iter().find(|entry| entry.key == key);
        let locked = entry.and_then(|entry| entry.value).unwrap_or_default();
        config_err!("{key} is locked at {locked} by the application, and cannot be set to '{text}'")
    }

    fn loosens(&self, lock: &Self, name: &str) -> bool {
        match name {
            "enabled" => lock.enabled && !self.enabled,
            "action" => lock.action == Action::Reject && self.action != Action::Reject,
            "broadcast_threshold" => self.broadcast_threshold > lock.broadcast_threshold,
            "broadcast_ratio" => self.broadcast_ratio > lock.broadcast_ratio,
            "max_pairs" => self.max_pairs > lock.max_pairs,
            "strict" => lock.strict && !self.strict,
            // Another key would hide the warnings from whoever searches the log.
            _ => self.log_key != lock.log_key,
        }
    }
}
