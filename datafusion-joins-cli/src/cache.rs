//! The dimension cache: its flags, and the identities of the stores that it holds files of.

use std::path::PathBuf;

use datafusion::prelude::SessionContext;
use datafusion_joins::replicated_read::DimensionCache;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use url::{Position, Url};

use crate::args::parse_size;

#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct CacheArgs {
    /// Keep the bytes of replicated tables in DIR too, for later runs
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,

    /// Memory for the bytes and hash tables of replicated tables [default: 1g at most]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub cache_memory: Option<usize>,

    /// Disk space that --cache-dir may use [default: 10g]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, requires = "cache_dir")]
    pub cache_disk: Option<usize>,
}

impl CacheArgs {
    pub(crate) fn open(&self) -> DimensionCache {
        let mut cache = DimensionCache::builder();
        if let Some(bytes) = self.cache_memory {
            cache = cache.with_memory(bytes);
        }
        if let Some(folder) = &self.cache_dir {
            cache = cache.with_disk(folder);
        }
        if let Some(bytes) = self.cache_disk {
            cache = cache.with_disk_size(bytes);
        }
        cache.build()
    }
}

/// Wraps the pool that `SET ...memory_limit` has made, so that plans need no node for that.
pub(crate) fn guard_memory_pool(ctx: &SessionContext) {
    let cache = DimensionCache::of(ctx.state_ref().read().config());
    if let Some(cache) = cache {
        cache.install(ctx);
    }
}

pub(crate) fn s3_identity(store: &AmazonS3Builder) -> Option<String> {
    let value = |key| store.get_config_value(&key);
    match value(AmazonS3ConfigKey::S3Endpoint).or_else(|| value(AmazonS3ConfigKey::Endpoint)) {
        Some(endpoint) => without_secrets(&endpoint),
        // Amazon's partitions each have their own bucket names.
        None => Some(format!("Amazon S3 {}", value(AmazonS3ConfigKey::Region)?)),
    }
}

pub(crate) fn gcs_identity(store: &GoogleCloudStorageBuilder) -> Option<String> {
    let value = |key| store.get_config_value(&key);
    if let Some(endpoint) = value(GoogleConfigKey::BaseUrl) {
        return without_secrets(&endpoint);
    }
    // A service account may name an endpoint of its own.
    let account = match value(GoogleConfigKey::ServiceAccount) {
        Some(file) => std::fs::read_to_string(file).ok()?,
        None => String::new(),
    } + &value(GoogleConfigKey::ServiceAccountKey).unwrap_or_default();
    (!account.contains("gcs_base_url")).then(|| "Google Cloud Storage".into())
}

fn without_secrets(endpoint: &str) -> Option<String> {
    let url = Url::parse(endpoint).ok()?;
    let place = &url[Position::BeforeHost..Position::AfterPath];
    Some(format!(
        "{}://{}",
        url.scheme(),
        place.trim_end_matches('/')
    ))
}
