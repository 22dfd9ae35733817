//! What the footers of Parquet files say, through the session's caches.
//!
//! Those caches tell versions of a file apart by size and time alone, and stores not at all, so an
//! entry is trusted here only if its ETag and version match too.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{DataFusionError, Result, Statistics, internal_datafusion_err};
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::file_format::{FileFormat, FileMeta};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::cache::cache_manager::{
    CachedFileMetadata, SchemaFingerprint, TableScopedPath,
};
use futures::{StreamExt, stream};
use object_store::{ObjectMeta, ObjectStore};

use crate::format::columns::counterpart;
use crate::format::{DataFile, Origin, staging};
use crate::scan;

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
        schema.await.map_err(|error| unreadable(object, error))
    }

    /// [`Self::schema`], with the writer's keys and values, and with INT96 as nanoseconds.
    pub async fn raw_schema(&self, object: &ObjectMeta) -> Result<SchemaRef> {
        let mut options = self.format.options().clone();
        (options.global.skip_metadata, options.global.coerce_int96) = (false, None);
        let footers = Footers {
            state: self.state,
            store: self.store.clone(),
            format: &ParquetFormat::new().with_options(options),
        };
        footers.schema(object).await
    }

    /// The number of rows in each of `files`.
    pub async fn row_counts(&self, files: &[DataFile]) -> Vec<Result<u64>> {
        let counts: Vec<_> = files.iter().map(|file| self.row_count(file)).collect();
        stream::iter(counts)
            .buffered(self.concurrency())
            .collect()
            .await
    }

    async fn row_count(&self, file: &DataFile) -> Result<u64> {
        if let Origin::Logged {
            rows: Some(rows), ..
        } = file.origin
        {
            return Ok(rows);
        }
        let object = &file.file.object_meta;
        forget_if_stale(self.state, object);
        let footer = self.footer(object, Arc::new(Schema::empty())).await?;
        (footer
            .statistics
            .num_rows
            .get_value()
            .map(|rows| *rows as u64))
        .ok_or_else(|| internal_datafusion_err!("{} has no row count", object.location))
    }

    async fn footer(&self, object: &ObjectMeta, schema: SchemaRef) -> Result<FileMeta> {
        let footer =
            (self.format).infer_stats_and_ordering(self.state, &self.store, schema, object);
        footer.await.map_err(|error| unreadable(object, error))
    }

    /// DataFusion takes a column that the file has in another letter case to be all NULL.
    async fn footer_in_any_case(
        &self,
        object: &ObjectMeta,
        schema: &SchemaRef,
    ) -> Result<FileMeta> {
        let footer = self.footer(object, schema.clone()).await?;
        let Statistics {
            num_rows,
            column_statistics,
            ..
        } = &footer.statistics;
        if column_statistics
            .iter()
            .all(|it| it.null_count != *num_rows)
        {
            return Ok(footer);
        }
        let stored = self.schema(object).await?;
        let respell = |field: &FieldRef| {
            let names = stored.fields().iter().map(|it| it.name().as_str());
            let beside = schema.fields().iter().map(|it| it.name().as_str());
            match counterpart(names, field.name(), beside) {
                Some(index) => Field::clone(field).with_name(stored.field(index).name()),
                None => Field::clone(field),
            }
        };
        let fields: Vec<_> = schema.fields().iter().map(respell).collect();
        if (fields.iter().zip(schema.fields())).all(|(a, b)| a.name() == b.name()) {
            return Ok(footer);
        }
        let footer = self.footer(object, Arc::new(Schema::new(fields))).await?;
        Ok(footer.with_ordering(None))
    }

    /// `file` with its statistics and its sort order, if the session collects them.
    pub async fn describe(
        &self,
        DataFile { file, origin, .. }: DataFile,
        schema: &SchemaRef,
        fingerprint: &Arc<SchemaFingerprint>,
    ) -> Result<PartitionedFile> {
        let object = &file.object_meta;
        forget_if_stale(self.state, object);
        if !self.state.config().collect_statistics() {
            return Ok(file);
        }
        // A staged file may move at any time, and only the scan's reader follows it.
        if let (Some(_), Origin::Logged { rows, .. }) = (staging::published(file.path()), origin) {
            let rows = rows.map_or(Precision::Absent, |rows| Precision::Exact(rows as usize));
            let statistics = Statistics::new_unknown(schema).with_num_rows(rows);
            return Ok(file.with_statistics(Arc::new(statistics)));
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
                let footer = self.footer_in_any_case(object, schema).await?;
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

fn unreadable(object: &ObjectMeta, error: DataFusionError) -> DataFusionError {
    let cause = scan::unreadable(&object.location, &error);
    error.context(cause)
}
