//! The `bucket_join.*` settings.

use std::any::Any;
use std::fmt;
use std::str::FromStr;

use datafusion::common::{DataFusionError, Result, config_datafusion_err, config_err};
use datafusion::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};

/// How many rows are checked to lie in their file's bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verify {
    /// None.
    Off,
    /// Some files when a table is registered, and the first rows of each file that a join reads.
    #[default]
    Sample,
    /// Every row.
    Full,
}

impl fmt::Display for Verify {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Off => "off",
            Self::Sample => "sample",
            Self::Full => "full",
        })
    }
}

impl FromStr for Verify {
    type Err = DataFusionError;

    fn from_str(text: &str) -> Result<Self> {
        [Self::Off, Self::Sample, Self::Full]
            .into_iter()
            .find(|level| level.to_string().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| {
                config_datafusion_err!(
                    "bucket_join.verify must be off, sample or full, not '{text}'"
                )
            })
    }
}

/// The `bucket_join.*` settings, which `SET` and `SHOW` reach too.
///
/// ```
/// # use datafusion::prelude::SessionConfig;
/// # use datafusion_bucket_join::{BucketJoinConfig, Verify};
/// let settings = BucketJoinConfig::default().with_verify(Verify::Full);
/// let config = SessionConfig::new().with_option_extension(settings);
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BucketJoinConfig {
    /// Whether joins use bucket layouts. Buckets are pruned either way.
    pub enabled: bool,
    /// Whether a bucket join is taken wherever it is legal, whatever its estimated cost.
    pub force: bool,
    /// How many rows are checked to lie in their file's bucket.
    pub verify: Verify,
}

impl Default for BucketJoinConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            force: false,
            verify: Verify::default(),
        }
    }
}

impl BucketJoinConfig {
    /// Sets [`Self::enabled`].
    pub fn with_enabled(self, enabled: bool) -> Self {
        Self { enabled, ..self }
    }

    /// Sets [`Self::force`].
    pub fn with_force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Sets [`Self::verify`].
    pub fn with_verify(self, verify: Verify) -> Self {
        Self { verify, ..self }
    }

    /// The settings in `options`, or the defaults if it has none.
    pub(crate) fn of(options: &ConfigOptions) -> Self {
        let config = options.extensions.get::<Self>();
        config.cloned().unwrap_or_default()
    }
}

impl ConfigExtension for BucketJoinConfig {
    const PREFIX: &'static str = "bucket_join";
}

impl ExtensionOptions for BucketJoinConfig {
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
        let flag = || {
            value.trim().to_ascii_lowercase().parse().map_err(|_| {
                config_datafusion_err!("bucket_join.{key} must be true or false, not '{value}'")
            })
        };
        match key {
            "enabled" => self.enabled = flag()?,
            "force" => self.force = flag()?,
            "verify" => self.verify = value.parse()?,
            _ => {
                return config_err!(
                    "there is no setting bucket_join.{key}; there are bucket_join.enabled, bucket_join.force and bucket_join.verify"
                );
            }
        }
        Ok(())
    }

    // `SHOW` finds a setting only under its full name.
    fn entries(&self) -> Vec<ConfigEntry> {
        let entries: [(_, &dyn ToString, _); 3] = [
            (
                "enabled",
                &self.enabled,
                "Join bucketed tables bucket by bucket",
            ),
            (
                "force",
                &self.force,
                "Take a bucket join wherever it is legal, whatever its estimated cost",
            ),
            (
                "verify",
                &self.verify,
                "Check that rows lie in their file's bucket: off, sample or full",
            ),
        ];
        entries
            .map(|(name, value, description)| ConfigEntry {
                key: format!("{}.{name}", Self::PREFIX),
                value: Some(value.to_string()),
                description,
            })
            .into()
    }
}
