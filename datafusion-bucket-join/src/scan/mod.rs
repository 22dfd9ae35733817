//! The leaf that reads a bucketed table.
//!
//! It wraps a stock Parquet scan, which may split, reorder and steal files as it likes, and
//! remembers each file's bucket. A join that wants the layout asks for a [pinned] copy.
//!
//! [pinned]: BucketScanExec::pinned

mod checks;
mod letter_case;
mod plan;
mod reader;
mod unused;
mod verify;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfig, FileScanConfigBuilder, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};
use datafusion_joins_common::node::{BucketLayout, NodeProperties};
use datafusion_segmented_join::planning::distrust_float_bounds;
use object_store::path::Path;

use crate::table::Seen;
use crate::{BucketJoinConfig, BucketSpec};
pub use checks::UnreadFile;
pub(crate) use reader::{unreadable, with_table_readers};
pub use unused::UnusedLayout;
pub(crate) use verify::{ColumnReader, Extent, Verifier, refuse_misplaced};

/// Scans the Parquet files of a bucketed table, and knows the bucket of each.
#[derive(Clone)]
pub struct BucketScanExec {
    /// Always a [`FileScanConfig`] over a [`ParquetSource`].
    inner: DataSourceExec,
    file_buckets: Arc<HashMap<Path, u32>>,
    foreign_files: Arc<HashSet<Path>>,
    unread_files: Arc<[UnreadFile]>,
    verifier: Arc<Verifier>,
    first_check: Arc<checks::FirstCheck>,
    groups: Option<Arc<[Vec<u32>]>>,
    unused_layout: Option<UnusedLayout>,
    /// The table as the scan found it, for a statement that overwrites the table with these rows.
    pub(crate) seen: Option<Arc<Seen>>,
}

impl fmt::Debug for BucketScanExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (f.debug_struct("BucketScanExec").field("spec", self.spec()))
            .field("groups", &self.groups)
            .field("inner", &self.inner)
            .finish_non_exhaustive()
    }
}

/// What a [`BucketScanExec`] holds besides its stock scan.
#[derive(Clone, Debug)]
pub struct BucketScanParts {
    /// How the table is bucketed.
    pub spec: BucketSpec,
    /// The bucket of each file.
    pub file_buckets: HashMap<Path, u32>,
    /// The files that others wrote, whose rows are checked.
    pub foreign_files: HashSet<Path>,
    /// Such files that were left out when the scan was pinned.
    pub unread_files: Vec<UnreadFile>,
    /// The buckets that each partition reads, if the scan is pinned.
    pub groups: Option<Vec<Vec<u32>>>,
}

impl BucketScanExec {
    pub(crate) fn try_new(
        scan: &dyn ExecutionPlan,
        file_buckets: HashMap<Path, u32>,
        foreign_files: HashSet<Path>,
        verifier: Arc<Verifier>,
    ) -> Result<Self> {
        let scan = Self {
            inner: parquet_scan(scan)?,
            file_buckets: Arc::new(file_buckets),
            foreign_files: Arc::new(foreign_files),
            unread_files: Arc::default(),
            verifier,
            first_check: Arc::default(),
            seen: None,
            groups: None,
            unused_layout: None,
        };
        let total = scan.spec().total_buckets();
        for file in scan.files() {
            let bucket = scan.file_buckets.get(file.path());
            if bucket.is_none_or(|&bucket| bucket as usize >= total) {
                return internal_err!("{} is in no bucket of {}", file.path(), scan.spec());
            }
        }
        Ok(scan)
    }

    /// Rebuilds a scan from its [`Self::stock_scan`] and its [`Self::parts`].
    pub fn from_parts(scan: &dyn ExecutionPlan, parts: BucketScanParts) -> Result<Self> {
        let stock = with_table_readers(config_of(&parquet_scan(scan)?).clone());
        let verifier = Arc::new(Verifier::try_new(parts.spec, stock.file_schema())?);
        let stock = DataSourceExec::from(stock);
        let mut scan = Self::try_new(&stock, parts.file_buckets, parts.foreign_files, verifier)?;
        scan.unread_files = parts.unread_files.into();
        Ok(match parts.groups {
            Some(groups) => scan.regrouped(groups),
            None => scan,
        })
    }

    /// What this scan holds besides its [`Self::stock_scan`].
    pub fn parts(&self) -> BucketScanParts {
        let entry = |file: &PartitionedFile| (file.path().clone(), self.bucket_of(file));
        let foreign = self
            .files()
            .filter_map(|it| self.foreign_files.get(it.path()));
        BucketScanParts {
            spec: self.spec().clone(),
            foreign_files: foreign.cloned().collect(),
            unread_files: self.unread_files.to_vec(),
            file_buckets: self.files().map(entry).collect(),
            groups: self.groups().map(<[_]>::to_vec),
        }
    }

    /// This scan, spared the checks that the files of `earlier` have passed, if they are the same checks.
    pub fn with_checks_of(mut self, earlier: &Self) -> Self {
        if self.spec() == earlier.spec()
            && self.key_in_table() == earlier.key_in_table()
            && self.key_types() == earlier.key_types()
        {
            self.verifier = earlier.verifier.clone();
        }
        self
    }

    /// The scan that does the reading, with all that has been pushed down.
    pub fn stock_scan(&self) -> &DataSourceExec {
        &self.inner
    }

    /// How the table is bucketed.
    pub fn spec(&self) -> &BucketSpec {
        self.verifier.spec()
    }

    /// The output, as expressions over the table's columns.
    pub(crate) fn projection(&self) -> &ProjectionExprs {
        let projection = self.config().file_source.projection();
        projection.expect("a Parquet source always has a projection")
    }

    /// Where the key's columns are among the table's, to which the stock scan's projection refers.
    pub fn key_in_table(&self) -> &[usize] {
        self.verifier.key()
    }

    /// Where the key's columns are in the output, unless one is projected away.
    ///
    /// DataFusion pushes the casts of join keys into scans, and may then drop the plain column.
    /// Such a key is to be found in the stock scan's projection.
    pub fn key_columns(&self) -> Option<Vec<usize>> {
        let position = |&key: &usize| {
            self.projection().iter().position(|output| {
                let column = output.expr.downcast_ref::<Column>();
                column.is_some_and(|column| column.index() == key)
            })
        };
        self.key_in_table().iter().map(position).collect()
    }

    /// The types in which the key's columns were hashed.
    pub fn key_types(&self) -> Vec<DataType> {
        let schema = self.config().file_schema();
        let data_type = |&key: &usize| schema.field(key).data_type().clone();
        self.key_in_table().iter().map(data_type).collect()
    }

    /// The size of the files to be read in each bucket, the null bucket included. It is 0 for a
    /// bucket that is empty or pruned.
    pub fn bucket_bytes(&self) -> Vec<u64> {
        let mut bytes = vec![0; self.spec().total_buckets()];
        for file in self.files() {
            bytes[self.bucket_of(file) as usize] += file.effective_size();
        }
        bytes
    }

    /// Why the join above did not use the layout. `None` if it did, or if there is no join.
    pub fn unused_layout(&self) -> Option<&UnusedLayout> {
        self.unused_layout.as_ref()
    }

    pub(crate) fn with_unused_layout(mut self, reason: UnusedLayout) -> Self {
        self.unused_layout = Some(reason);
        self
    }

    /// The buckets that each partition reads, if the scan is pinned.
    pub fn groups(&self) -> Option<&[Vec<u32>]> {
        self.groups.as_deref()
    }

    /// A copy whose partition `i` reads the buckets in `groups[i]`, in that order, and no others.
    /// It checks its files as `bucket_join.verify` asks.
    ///
    /// The copy keeps a sort order only if no partition has more than one file. A scan with a
    /// [`fetch`](ExecutionPlan::fetch) cannot be pinned: its limit holds for each partition.
    pub fn pinned(&self, groups: Vec<Vec<u32>>) -> Result<Self> {
        if self.fetch().is_some() {
            return internal_err!("a scan with a limit cannot be pinned to buckets");
        }
        Ok(self.regrouped(groups))
    }

    fn regrouped(&self, groups: Vec<Vec<u32>>) -> Self {
        let mut buckets = self.whole_files_by_bucket();
        let files_of = |group: &Vec<u32>| {
            let files = group.iter().filter_map(|bucket| buckets.get(bucket));
            FileGroup::new(files.flatten().cloned().collect())
        };
        let file_groups: Vec<_> = groups.iter().map(files_of).collect();
        for bucket in groups.iter().flatten() {
            buckets.remove(bucket);
        }
        let keeps_order = file_groups.iter().all(|group| group.len() <= 1);

        // A declared partitioning, even an unknown one, stops work stealing and repartitioning.
        let mut config = FileScanConfigBuilder::from(self.config().clone())
            .with_output_partitioning(Some(Partitioning::UnknownPartitioning(groups.len())))
            .with_file_groups(file_groups);
        if !keeps_order {
            config = config.with_output_ordering(Vec::new());
        }
        if !buckets.is_empty() {
            config = config.with_statistics(self.config().statistics().to_inexact());
        }
        let left_out = buckets.values().flatten();
        let left_out = left_out.filter(|file| self.foreign_files.contains(file.path()));
        let unread = left_out.map(|file| UnreadFile {
            object: file.object_meta.clone(),
            bucket: self.bucket_of(file),
            // A scan is pinned a second time only to divide it among tasks.
            is_read_elsewhere: self.groups.is_some(),
        });
        Self {
            unread_files: self.unread_files.iter().cloned().chain(unread).collect(),
            first_check: Arc::default(),
            inner: config.build().into(),
            groups: Some(groups.into()),
            ..self.clone()
        }
    }

    /// Undoes the splitting of files into byte ranges.
    fn whole_files_by_bucket(&self) -> HashMap<u32, Vec<PartitionedFile>> {
        let mut seen = HashSet::new();
        let mut buckets: HashMap<_, Vec<_>> = HashMap::new();
        for file in self.files().filter(|file| seen.insert(file.path())) {
            let whole = PartitionedFile {
                range: None,
                ..file.clone()
            };
            buckets.entry(self.bucket_of(file)).or_default().push(whole);
        }
        buckets
    }

    fn config(&self) -> &FileScanConfig {
        config_of(&self.inner)
    }

    fn files(&self) -> impl Iterator<Item = &PartitionedFile> {
        self.config().file_groups.iter().flat_map(FileGroup::iter)
    }

    fn bucket_of(&self, file: &PartitionedFile) -> u32 {
        self.file_buckets[file.path()]
    }

    /// This scan around `scan`, which a pushdown made of the stock one.
    pub fn with_stock_scan(&self, scan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            inner: parquet_scan(scan.as_ref())?,
            ..self.clone()
        }))
    }
}

impl NodeProperties for BucketScanExec {
    fn bucket_layout(&self, options: &ConfigOptions) -> Option<BucketLayout> {
        let key = self.key_columns();
        Some(BucketLayout {
            hash: self.spec().hash().name().to_owned(),
            count: self.spec().count(),
            key: key.filter(|_| BucketJoinConfig::of(options).enabled)?,
        })
    }
}

fn parquet_scan(plan: &dyn ExecutionPlan) -> Result<DataSourceExec> {
    let scan = plan.downcast_ref::<DataSourceExec>();
    scan.filter(|scan| scan.downcast_to_file_source::<ParquetSource>().is_some())
        .map(|scan| distrust_float_bounds(scan).unwrap_or_else(|| scan.clone()))
        .ok_or_else(|| internal_datafusion_err!("{} is not a Parquet scan", plan.name()))
}

fn config_of(scan: &DataSourceExec) -> &FileScanConfig {
    let config = scan.data_source().downcast_ref();
    config.expect("`parquet_scan` has checked the source")
}
