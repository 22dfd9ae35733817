//! Checks that rows lie in their file's bucket.
//!
//! The key is read apart from the query's own scan, whose filters and projection could hide a
//! misplaced row. A version of a file that has passed is not read again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, exec_err, internal_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfig, FileScanConfigBuilder, ParquetSource,
};
use datafusion::datasource::source::DataSource;
use datafusion::execution::TaskContext;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use object_store::path::Path;
use parking_lot::Mutex;

use crate::{BucketSpec, Verify};

/// Under a wrong declaration each distinct key is misplaced at least half of the time. This many
/// rows cost one page, and hold many keys even where the file is sorted by a repeating one.
const FIRST_ROWS: usize = 1024;
const SAMPLED_FILES: usize = 8;
const FILES_AT_ONCE: usize = 8;

/// How much of a file is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Extent {
    /// It was among the files from which a sample was drawn.
    Skipped,
    FirstRows,
    AllRows,
}

impl Extent {
    pub fn of(verify: Verify) -> Option<Self> {
        match verify {
            Verify::Off => None,
            Verify::Sample => Some(Self::FirstRows),
            Verify::Full => Some(Self::AllRows),
        }
    }
}

#[derive(Debug)]
struct Passed {
    version: ObjectMeta,
    bucket: u32,
    extent: Extent,
}

/// Checks the files of one table.
#[derive(Debug)]
pub(crate) struct Verifier {
    spec: BucketSpec,
    key: Vec<usize>,
    passed: Mutex<HashMap<Path, Passed>>,
}

impl Verifier {
    pub fn try_new(spec: BucketSpec, file_schema: &Schema) -> Result<Self> {
        Ok(Self {
            key: spec.key_indices(file_schema)?,
            spec,
            passed: Mutex::default(),
        })
    }

    pub fn spec(&self) -> &BucketSpec {
        &self.spec
    }

    pub fn key(&self) -> &[usize] {
        &self.key
    }

    /// The files that are due a check when a table is listed: for a sample, a few of the new ones.
    pub fn due<'a>(
        &self,
        files: &'a [(PartitionedFile, u32)],
        extent: Extent,
    ) -> Vec<(&'a PartitionedFile, u32)> {
        let sampling = extent == Extent::FirstRows;
        let enough = if sampling { Extent::Skipped } else { extent };
        let files = files.iter().map(|(file, bucket)| (file, *bucket));
        let mut new = self.not_passed(files, enough);
        if sampling && new.len() > SAMPLED_FILES {
            let spread = |i| new[i * (new.len() - 1) / (SAMPLED_FILES - 1)];
            new = (0..SAMPLED_FILES).map(spread).collect();
        }
        new
    }

    /// Notes that a sample of `files` has passed, so that later samples are of later files.
    pub fn note_sampled(&self, files: &[(PartitionedFile, u32)]) {
        let files = files.iter().map(|(file, bucket)| (file, *bucket));
        for (file, bucket) in self.not_passed(files, Extent::Skipped) {
            self.note(file, bucket, Extent::Skipped);
        }
    }

    /// Forgets the files that have left the table.
    pub fn keep_only(&self, files: &[(PartitionedFile, u32)]) {
        let mut passed = self.passed.lock();
        if passed.len() > files.len() {
            let present: HashSet<_> = files.iter().map(|(file, _)| file.path()).collect();
            passed.retain(|path, _| present.contains(path));
        }
    }

    /// Checks `files`, each with its bucket, reading them as `scan` would.
    pub fn check<'a>(
        self: &Arc<Self>,
        scan: &FileScanConfig,
        files: impl IntoIterator<Item = (&'a PartitionedFile, u32)>,
        extent: Extent,
        context: Arc<TaskContext>,
    ) -> BoxFuture<'static, Result<()>> {
        let files = self.not_passed(files, extent);
        if files.is_empty() {
            return Box::pin(async { Ok(()) });
        }
        let files: Vec<_> = (files
            .into_iter()
            .map(|(file, bucket)| (file.clone(), bucket)))
        .collect();
        let (verifier, keys) = (self.clone(), self.key_scan(scan, extent));
        Box::pin(async move {
            let keys = keys?;
            let checks = stream::iter(files).map(move |(file, bucket)| {
                let (verifier, keys, context) = (verifier.clone(), keys.clone(), context.clone());
                let check = SpawnedTask::spawn(async move {
                    verifier.check_file(keys, &file, bucket, context).await?;
                    verifier.note(&file, bucket, extent);
                    Ok(())
                });
                async {
                    let joined = check.join_unwind().await;
                    joined.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
                }
            });
            checks.buffered(FILES_AT_ONCE).try_collect().await
        })
    }

    fn not_passed<'a>(
        &self,
        files: impl IntoIterator<Item = (&'a PartitionedFile, u32)>,
        extent: Extent,
    ) -> Vec<(&'a PartitionedFile, u32)> {
        let passed = self.passed.lock();
        let is_due = |(file, bucket): &(&PartitionedFile, u32)| {
            passed.get(file.path()).is_none_or(|passed| {
                passed.version != file.object_meta
                    || passed.bucket != *bucket
                    || passed.extent < extent
            })
        };
        files.into_iter().filter(is_due).collect()
    }

    fn note(&self, file: &PartitionedFile, bucket: u32, extent: Extent) {
        let passed = Passed {
            version: file.object_meta.clone(),
            bucket,
            extent,
        };
        self.passed.lock().insert(file.path().clone(), passed);
    }

    /// A scan of the key alone, with no filter and as yet no file.
    fn key_scan(&self, scan: &FileScanConfig, extent: Extent) -> Result<FileScanConfigBuilder> {
        let Some(source) = scan.file_source.downcast_ref::<ParquetSource>() else {
            return internal_err!("a bucketed table is read as Parquet");
        };
        let mut keys = ParquetSource::new(scan.file_source.table_schema().clone())
            .with_table_parquet_options(source.table_parquet_options().clone());
        if let Some(readers) = source.parquet_file_reader_factory() {
            keys = keys.with_parquet_file_reader_factory(readers.clone());
        }
        let limit = (extent == Extent::FirstRows).then_some(FIRST_ROWS);
        FileScanConfigBuilder::new(scan.object_store_url.clone(), Arc::new(keys))
            .with_limit(limit)
            .with_batch_size(limit)
            .with_projection_indices(Some(self.key.clone()))
    }

    async fn check_file(
        &self,
        keys: FileScanConfigBuilder,
        file: &PartitionedFile,
        bucket: u32,
        context: Arc<TaskContext>,
    ) -> Result<()> {
        let scan = keys.with_file_group(FileGroup::new(vec![file.clone()]));
        let mut batches = scan.build().open(0, context)?;
        let unreadable = |error: DataFusionError| {
            error.context(format!("cannot read the bucket key of {}", file.path()))
        };
        while let Some(keys) = batches.try_next().await.map_err(unreadable)? {
            let found = self.spec.buckets(keys.columns()).map_err(unreadable)?;
            if let Some(row) = found.iter().position(|&found| found != bucket) {
                return exec_err!(
                    "{} is not bucketed by {}: expected {} in the file, but found {} for the row with {}. \
                     Check bucket.columns, bucket.count, bucket.hash and the key's types",
                    file.path(),
                    self.spec,
                    self.describe(bucket),
                    self.describe(found[row]),
                    describe_key(&keys, row)?
                );
            }
        }
        Ok(())
    }

    fn describe(&self, bucket: u32) -> String {
        match self.spec.null_bucket() {
            Some(null) if null == bucket => "the null bucket".to_owned(),
            _ => format!("bucket {bucket}"),
        }
    }
}

fn describe_key(keys: &RecordBatch, row: usize) -> Result<String> {
    let options = FormatOptions::new().with_null("NULL");
    let mut parts = Vec::new();
    for (field, column) in keys.schema_ref().fields().iter().zip(keys.columns()) {
        let values = ArrayFormatter::try_new(column, &options)?;
        parts.push(format!("{} = {}", field.name(), values.value(row)));
    }
    Ok(parts.join(", "))
}
