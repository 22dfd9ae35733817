//! The `bucket_join.*` settings.

use std::fmt;
use std::str::FromStr;

use datafusion::common::{DataFusionError, Result};
use datafusion_joins_common::settings;
use datafusion_joins_common::settings::{BOOL, Syntax};

const VERIFY: Syntax<Verify> = Syntax::new("off, sample or full", |text| {
    let mut levels = [Verify::Off, Verify::Sample, Verify::Full].into_iter();
    levels.find(|level| level.to_string().eq_ignore_ascii_case(text))
});

/// How many rows are checked to lie in their file's bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verify {
    /// None.
    Off,
    /// Each file that others wrote, before its bucket is relied on: whole, or a sample if that is slow.
    #[default]
    Sample,
    /// Every row of every file.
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
        VERIFY.read("bucket_join.verify", text)
    }
}

settings! {
    /// The `bucket_join.*` settings, which `SET` and `SHOW` reach too.
    ///
    /// ```
    /// # use datafusion::prelude::SessionConfig;
    /// # use datafusion_bucket_join::{BucketJoinConfig, Verify};
    /// let settings = BucketJoinConfig::default().with_verify(Verify::Full);
    /// let config = SessionConfig::new().with_option_extension(settings);
    /// ```
    #[non_exhaustive]
    pub struct BucketJoinConfig in "bucket_join" {
        /// Whether joins use bucket layouts. Buckets are pruned either way.
        pub enabled: bool = true => BOOL, "Join bucketed tables bucket by bucket", with_enabled;
        /// Whether a bucket join is taken wherever it is legal, whatever its estimated cost.
        pub force: bool = false => BOOL,
            "Take a bucket join wherever it is legal, whatever its estimated cost", with_force;
        /// How many rows are checked to lie in their file's bucket.
        pub verify: Verify = Verify::default() => VERIFY,
            "Check that rows lie in their file's bucket: off, sample or full", with_verify;
    }
}
