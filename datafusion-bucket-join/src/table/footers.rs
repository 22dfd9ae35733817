//! What the footers of Parquet files say, through the session's caches.
//!
//! Those caches tell versions of a file apart by size and time alone, and stores not at all, so an
//! entry is trusted here only if its ETag and version match too.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::cache::cache_manager::{
    CachedFileMetadata, SchemaFingerprint, TableScopedPath,
};
use object_store::{ObjectMeta, ObjectStore};

/// Drops the cached footer at the path of `object`, if it is of another version.
pub(super) fn forget_if_stale(state: &dyn Session, object: &ObjectMeta) {
    let cache = state.runtime_env().cache_manager.get_file_metadata_cache();
    let cached = cache.get(&object.location);
    if cached.is_some_and(|cached| cached.meta != *object) {
        cache.remove(&object.location);
    }
}

pub(super) struct Footers<'a> {
    pub state: &'a dyn Session,
    pub store: Arc<dyn ObjectStore>,
    pub format: &'a ParquetFormat,
}

impl Footers<'_> {
    /// How many footers to ask for at once.
    pub fn concurrency(&self) -> usize {
        let options = self.state.config_options();
        options.execution.meta_fetch_concurrency.get()
    }

    pub async fn schema(&self, object: &ObjectMeta) -> Result<SchemaRef> {
        forget_if_stale(self.state, object);
        let objects = std::slice::from_ref(object);
        let schema = self.format.infer_schema(self.state, &self.store, objects);
        schema
            .await
            .map_err(|error| error.context(unreadable(object)))
    }

    /// `file` with its statistics and its sort order, if the session collects them.
    pub async fn describe(
        &self,
        file: PartitionedFile,
        schema: &SchemaRef,
        fingerprint: &Arc<SchemaFingerprint>,
    ) -> Result<PartitionedFile> {
        let object = &file.object_meta;
        forget_if_stale(self.state, object);
        if !self.state.config().collect_statistics() {
            return Ok(file);
        }
        let caches = &self.state.runtime_env().cache_manager;
        let cache = caches.get_file_statistic_cache();
        let key = TableScopedPath {
            table: None,
            path: object.location.clone(),
        };
        let cached = (cache.as_ref().and_then(|cache| cache.get(&key)))
            .filter(|cached| cached.meta == *object && cached.is_valid_for(object, fingerprint));
        let entry = match cached {
            Some(entry) => entry,
            None => {
                let footer = (self.format)
                    .infer_stats_and_ordering(self.state, &self.store, schema.clone(), object)
                    .await
                    .map_err(|error| error.context(unreadable(object)))?;
                let entry = CachedFileMetadata::new(
                    object.clone(),
                    fingerprint.clone(),
                    Arc::new(footer.statistics),
                    footer.ordering,
                );
                if let Some(cache) = cache {
                    cache.put(&key, entry.clone());
                }
                entry
            }
        };
        let file = file.with_statistics(entry.statistics);
        Ok(file.with_ordering(entry.ordering))
    }
}

fn unreadable(object: &ObjectMeta) -> String {
    format!("cannot read {} as Parquet", object.location)
}
