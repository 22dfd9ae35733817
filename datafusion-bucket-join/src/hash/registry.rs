//! Finds a hash by its name.

use std::sync::Arc;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::prelude::SessionConfig;

use super::{BucketHash, Doris, HiveV1, HiveV1Varchar, HiveV2, Iceberg, Spark};

/// The hashes that `bucket.hash` can name. The default has those built in.
///
/// To use a hash of your own from SQL, give the session
/// `SessionConfig::with_extension(Arc::new(BucketHashes::default().with(hash)?))`.
#[derive(Clone, Debug)]
pub struct BucketHashes(Vec<Arc<dyn BucketHash>>);

impl Default for BucketHashes {
    fn default() -> Self {
        Self(vec![
            Arc::new(Spark),
            Arc::new(HiveV1),
            Arc::new(HiveV1Varchar),
            Arc::new(HiveV2),
            Arc::new(Iceberg),
            Arc::new(Doris),
        ])
    }
}

impl BucketHashes {
    /// The hashes of the session that has `config`.
    pub fn of(config: &SessionConfig) -> Arc<Self> {
        config.get_extension().unwrap_or_default()
    }

    /// Adds `hash`, and refuses a name that is taken.
    pub fn with(mut self, hash: Arc<dyn BucketHash>) -> Result<Self> {
        if self.get(hash.name()).is_ok() {
            return plan_err!("there is a bucket hash named '{}' already", hash.name());
        }
        self.0.push(hash);
        Ok(self)
    }

    /// The hash of this name, in any letter case.
    pub fn get(&self, name: &str) -> Result<Arc<dyn BucketHash>> {
        let found = self
            .0
            .iter()
            .find(|hash| hash.name().eq_ignore_ascii_case(name.trim()));
        found.cloned().ok_or_else(|| {
            let names: Vec<_> = self.0.iter().map(|hash| hash.name()).collect();
            plan_datafusion_err!(
                "bucket.hash must be one of {}, not '{name}'",
                names.join(", ")
            )
        })
    }
}
