//! The `join_watchdog.*` settings, and the lock on them.

use std::any::Any;
use std::fmt;

use datafusion::common::{DataFusionError, Result, config_datafusion_err, config_err};
use datafusion::config::{ConfigEntry, ConfigExtension, ExtensionOptions};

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

/// The `join_watchdog.*` settings. Start from [`Default`] and assign the fields to change.
#[derive(Clone, Debug, PartialEq)]
pub struct JoinWatchdogConfig {
    /// Whether joins are checked.
    pub enabled: bool,
    /// Whether a finding is logged or fails the query.
    pub action: Action,
    /// The size in bytes above which a join's input counts as large.
    pub broadcast_threshold: u64,
    /// The share of the threshold, in (0, 1], that a collected build side may reach.
    pub broadcast_ratio: f64,
    /// The most row pairs that a join without keys may compare.
    pub max_pairs: u64,
    /// Whether the limit on build sides applies to the smaller side of every equi-join.
    pub strict: bool,
    /// A warning is logged as `<log_key>={json}`.
    pub log_key: String,
    /// The loosest policy that `SET` may choose.
    lock: Option<Box<Self>>,
}

impl Default for JoinWatchdogConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            action: Action::Warn,
            broadcast_threshold: 10 << 20,
            broadcast_ratio: 0.8,
            max_pairs: 1_000_000_000,
            strict: false,
            log_key: "JOIN_WATCHDOG".to_owned(),
            lock: None,
        }
    }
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
        if !(self.broadcast_ratio > 0.0 && self.broadcast_ratio <= 1.0) {
            return Err(bad_value("broadcast_ratio", self.broadcast_ratio, RATIO));
        }
        let breaks_the_line = |c: char| c.is_whitespace() || c.is_control() || c == '=';
        if self.log_key.is_empty() || self.log_key.contains(breaks_the_line) {
            let key = self.log_key.escape_debug();
            return Err(bad_value("log_key", key, "a word without spaces or '='"));
        }
        Ok(())
    }

    /// The most bytes that a collected build side may hold.
    pub(crate) fn broadcast_limit(&self) -> f64 {
        self.broadcast_ratio * self.broadcast_threshold as f64
    }

    fn assign(&mut self, key: &str, value: &str) -> Result<()> {
        let text = value.trim().to_ascii_lowercase();
        let expected = |allowed| bad_value(key, value, allowed);
        let flag = || text.parse().map_err(|_| expected("true or false"));
        match key {
            "enabled" => self.enabled = flag()?,
            "strict" => self.strict = flag()?,
            "action" => {
                self.action = match text.as_str() {
                    "warn" => Action::Warn,
                    "reject" => Action::Reject,
                    _ => return Err(expected("warn or reject")),
                }
            }
            "broadcast_threshold" => {
                self.broadcast_threshold = parse_size(&text)
                    .ok_or_else(|| expected("a size such as 1048576, 512K, 64M or 1G"))?;
            }
            "broadcast_ratio" => {
                self.broadcast_ratio = text.parse().map_err(|_| expected(RATIO))?;
            }
            "max_pairs" => {
                self.max_pairs = text
                    .parse()
                    .map_err(|_| expected("a whole number, 0 or more"))?;
            }
            "log_key" => value.trim().clone_into(&mut self.log_key),
            _ => {
                let known = self.settings().map(|(name, ..)| name).join(", ");
                return config_err!("join_watchdog has no setting '{key}'; it has {known}");
            }
        }
        self.validate()
    }

    fn loosens(&self, lock: &Self, key: &str) -> bool {
        match key {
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

    /// Each setting's name, value and description.
    fn settings(&self) -> [(&'static str, String, &'static str); 7] {
        [
            (
                "enabled",
                self.enabled.to_string(),
                "Check joins while a query is planned",
            ),
            (
                "action",
                self.action.to_string(),
                "What a dangerous join causes: warn or reject",
            ),
            (
                "broadcast_threshold",
                format_size(self.broadcast_threshold),
                "Size above which a join's input counts as large",
            ),
            (
                "broadcast_ratio",
                self.broadcast_ratio.to_string(),
                "Share of the threshold, in (0, 1], that a collected build side may reach",
            ),
            (
                "max_pairs",
                self.max_pairs.to_string(),
                "Most row pairs that a join without keys may compare",
            ),
            (
                "strict",
                self.strict.to_string(),
                "Apply the limit on build sides to the smaller side of every equi-join",
            ),
            (
                "log_key",
                self.log_key.clone(),
                "A warning is logged as <log_key>={json}",
            ),
        ]
    }
}

impl ConfigExtension for JoinWatchdogConfig {
    const PREFIX: &'static str = "join_watchdog";
}

impl ExtensionOptions for JoinWatchdogConfig {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let mut changed = self.clone();
        changed.assign(key, value)?;
        if let Some(lock) = &self.lock
            && changed.loosens(lock, key)
            && let Some((_, locked, _)) = lock.settings().iter().find(|(name, ..)| *name == key)
        {
            return config_err!(
                "join_watchdog.{key} is locked at {locked} by the application, \
                 and cannot be set to '{value}'"
            );
        }
        *self = changed;
        Ok(())
    }

    // `SHOW` looks a setting up by its full name, which `extensions_options!` does not give.
    fn entries(&self) -> Vec<ConfigEntry> {
        let entry = |(name, value, description)| ConfigEntry {
            key: format!("{}.{name}", Self::PREFIX),
            value: Some(value),
            description,
        };
        self.settings().map(entry).into()
    }
}

const RATIO: &str = "a number above 0 and at most 1";
const UNITS: [(&str, u64); 4] = [
    ("T", 1 << 40),
    ("G", 1 << 30),
    ("M", 1 << 20),
    ("K", 1 << 10),
];

fn bad_value(key: &str, value: impl fmt::Display, allowed: &str) -> DataFusionError {
    config_datafusion_err!("join_watchdog.{key} must be {allowed}, not '{value}'")
}

fn parse_size(text: &str) -> Option<u64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let suffix = text[number.len()..].to_ascii_uppercase();
    if matches!(suffix.as_str(), "" | "B") {
        return number.trim().parse().ok();
    }
    let (_, unit) = UNITS
        .iter()
        .find(|(name, _)| matches!(suffix.strip_prefix(name), Some("" | "B" | "IB")))?;
    let bytes = number.trim().parse::<f64>().ok()? * *unit as f64;
    (0.0..u64::MAX as f64)
        .contains(&bytes)
        .then_some(bytes as u64)
}

fn format_size(bytes: u64) -> String {
    UNITS
        .iter()
        .find(|(_, unit)| bytes > 0 && bytes.is_multiple_of(*unit))
        .map_or_else(
            || bytes.to_string(),
            |(name, unit)| format!("{}{name}", bytes / unit),
        )
}
