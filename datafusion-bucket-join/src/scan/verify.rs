//! Checks that rows lie in their file's bucket.
//!
//! The key is read apart from the query's own scan, whose filters and projection could hide a
//! misplaced row. A version of a file that has passed is not read again.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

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
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use object_store::path::Path;
use parking_lot::Mutex;

use crate::BucketSpec;
use crate::hash::{BucketHash, HiveV1, HiveV1Varchar};

/// Under a wrong declaration each distinct key is misplaced at least half of the time. This many
/// rows cost one page, and hold many keys even where the file is sorted by a repeating one.
const FIRST_ROWS: usize = 1024;
/// About a second's reading.
const AFFORDABLE_VALUES: usize = 32 << 20;
const FILES_AT_ONCE: usize = 16;

/// How much of a file is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Extent {
    FirstRows,
    /// All rows, smallest file first, up to [`AFFORDABLE_VALUES`] in all. Then the first of each file.
    Affordable,
    AllRows,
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

    /// Forgets the files that have left the table.
    pub fn keep_only<'a>(&self, files: impl ExactSizeIterator<Item = &'a Path>) {
        let mut passed = self.passed.lock();
        if passed.len() > files.len() {
            let present: HashSet<_> = files.collect();
            passed.retain(|path, _| present.contains(path));
        }
    }

    /// Those of `files`, each with its bucket, that have not passed to this `extent`.
    pub fn due<'a>(
        &self,
        files: impl IntoIterator<Item = (&'a ObjectMeta, u32)>,
        extent: Extent,
    ) -> Vec<(&'a ObjectMeta, u32)> {
        let passed = self.passed.lock();
        let is_due = |(file, bucket): &(&ObjectMeta, u32)| {
            passed.get(&file.location).is_none_or(|passed| {
                passed.version != **file || passed.bucket != *bucket || passed.extent < extent
            })
        };
        files.into_iter().filter(is_due).collect()
    }

    /// The check of `files`, which reads them as `scan` would. `None` if all have passed it.
    pub fn check<'a>(
        self: &Arc<Self>,
        scan: &FileScanConfig,
        files: impl IntoIterator<Item = (&'a ObjectMeta, u32)>,
        extent: Extent,
        context: Arc<TaskContext>,
    ) -> Option<BoxFuture<'static, Result<()>>> {
        let due = self.due(files, extent).into_iter();
        let mut files: Vec<_> = due.map(|(file, bucket)| (file.clone(), bucket)).collect();
        if files.is_empty() {
            return None;
        }
        files.sort_by_key(|(file, _)| file.size);
        let check = Arc::new(Check {
            verifier: self.clone(),
            keys: ColumnReader::try_new(scan, self.key.clone(), context).map_err(Arc::new),
            extent,
            values_read: AtomicUsize::new(0),
        });
        let checks = stream::iter(files).map(move |(file, bucket)| {
            let check = SpawnedTask::spawn(check.clone().run(file, bucket));
            async {
                let joined = check.join_unwind().await;
                joined.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
            }
        });
        Some(Box::pin(checks.buffered(FILES_AT_ONCE).try_collect()))
    }
}

struct Check {
    verifier: Arc<Verifier>,
    keys: Result<ColumnReader, Arc<DataFusionError>>,
    extent: Extent,
    values_read: AtomicUsize,
}

impl Check {
    fn wants_more(&self) -> bool {
        match self.extent {
            Extent::FirstRows => false,
            Extent::Affordable => self.values_read.load(Relaxed) < AFFORDABLE_VALUES,
            Extent::AllRows => true,
        }
    }

    async fn run(self: Arc<Self>, file: ObjectMeta, bucket: u32) -> Result<()> {
        let (spec, path) = (&self.verifier.spec, &file.location);
        let unreadable =
            |error: DataFusionError| error.context(format!("cannot read the bucket key of {path}"));
        let limit = (!self.wants_more()).then_some(FIRST_ROWS);
        let mut batches = self
            .keys
            .as_ref()
            .map_err(DataFusionError::from)?
            .open(&file, limit)?;
        let (mut rows, mut extent) = (0, Extent::AllRows);
        while let Some(keys) = batches.try_next().await.map_err(unreadable)? {
            let found = spec.buckets(keys.columns()).map_err(unreadable)?;
            refuse_misplaced(spec, path, &keys, &found, bucket)?;
            rows += keys.num_rows();
            (self.values_read).fetch_add(keys.num_rows() * keys.num_columns(), Relaxed);
            if rows >= FIRST_ROWS && !self.wants_more() {
                extent = self.extent;
                break;
            }
        }
        let passed = Passed {
            version: file.clone(),
            bucket,
            extent,
        };
        self.verifier.passed.lock().insert(file.location, passed);
        Ok(())
    }
}

/// Fails unless `bucket` is what was `found` for each row of `keys`, which are from `place`.
pub(crate) fn refuse_misplaced(
    spec: &BucketSpec,
    place: &dyn std::fmt::Display,
    keys: &RecordBatch,
    found: &[u32],
    bucket: u32,
) -> Result<()> {
    let Some(row) = found.iter().position(|&found| found != bucket) else {
        return Ok(());
    };
    let describe = |bucket| match spec.null_bucket() {
        Some(null) if null == bucket => "the null bucket".to_owned(),
        _ => format!("bucket {bucket}"),
    };
    let advice = match other_hive_hash(spec, keys, bucket) {
        Some(hash) => format!(
            "Hive hashes VARCHAR(n) and STRING keys differently, and these rows fit bucket.hash '{hash}'"
        ),
        None => "Check bucket.columns, bucket.count, bucket.hash and the key's types".to_owned(),
    };
    exec_err!(
        "{place} is not bucketed by {spec}: expected {} there, but found {} for the row with {}. {advice}",
        describe(bucket),
        describe(found[row]),
        describe_key(keys, row)?
    )
}

/// The name of the other form of `hive-v1`, if that puts all `keys` in `bucket`.
fn other_hive_hash(spec: &BucketSpec, keys: &RecordBatch, bucket: u32) -> Option<String> {
    let other: Arc<dyn BucketHash> = match spec.hash().as_ref() as &dyn Any {
        hash if hash.is::<HiveV1>() => Arc::new(HiveV1Varchar),
        hash if hash.is::<HiveV1Varchar>() => Arc::new(HiveV1),
        _ => return None,
    };
    let other = BucketSpec::try_new(spec.columns(), spec.count(), other).ok()?;
    let fits = (other.buckets(keys.columns()).ok()?.iter()).all(|&found| found == bucket);
    fits.then(|| other.hash().name().to_owned())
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

/// Reads some columns of a file as a scan would, but with no filter.
pub(crate) struct ColumnReader {
    scan: FileScanConfigBuilder,
    context: Arc<TaskContext>,
}

impl ColumnReader {
    pub fn try_new(
        scan: &FileScanConfig,
        columns: Vec<usize>,
        context: Arc<TaskContext>,
    ) -> Result<Self> {
        let Some(source) = scan.file_source.downcast_ref::<ParquetSource>() else {
            return internal_err!("a bucketed table is read as Parquet");
        };
        let mut bare = ParquetSource::new(scan.file_schema().clone())
            .with_table_parquet_options(source.table_parquet_options().clone());
        if let Some(readers) = source.parquet_file_reader_factory() {
            bare = bare.with_parquet_file_reader_factory(readers.clone());
        }
        let scan = FileScanConfigBuilder::new(scan.object_store_url.clone(), Arc::new(bare));
        let scan = scan.with_projection_indices(Some(columns))?;
        Ok(Self { scan, context })
    }

    pub fn open(
        &self,
        file: &ObjectMeta,
        limit: Option<usize>,
    ) -> Result<SendableRecordBatchStream> {
        let file = FileGroup::new(vec![PartitionedFile::new_from_meta(file.clone())]);
        let scan = self.scan.clone().with_file_group(file);
        let scan = scan.with_limit(limit).with_batch_size(limit).build();
        scan.open(0, self.context.clone())
    }
}
