//! Makes a scan read its files in the versions that the plan was made for, or fail.
//!
//! A Parquet scan keeps the store that planned it, which has those versions pinned. The other formats
//! look their store up when they run, so their source is wrapped in a [`PinnedSource`].

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::CachedParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{
    FileOpenFuture, FileOpener, FileScanConfig, FileSource, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::DisplayFormatType;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_joins_common::Plan;
use datafusion_segmented_join::overlay::with_overlay_readers;
use futures::{FutureExt, StreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};

use crate::exec::{file_scan, is_read_from_its_store};
use crate::planning::Query;
use crate::storage::{Backend, Client, VersionedStore, version_of};
use crate::{DimensionCache, PinnedFile};

/// The versions that `scan` was planned with, for [`pin_scan`] in another process. A file whose table
/// gave no version is left out.
pub fn pinned_files(scan: &FileScanConfig) -> Vec<PinnedFile> {
    let mut files: Vec<_> = metas(scan)
        .filter(|meta| meta.e_tag.is_some() || meta.version.is_some())
        .map(|meta| PinnedFile::new(meta.location.clone(), meta.size, version_of(meta)))
        .collect();
    files.sort();
    files.dedup();
    files
}

/// Makes `scan` read `files` in these versions or fail, through the stores of `task`.
///
/// Call it on a finished scan, in the process that runs it: the result cannot be encoded. A scan with
/// the application's own reader is returned as it is. A local file's version holds its inode and change
/// time, so a copy of it on another machine counts as replaced.
pub fn pin_scan(
    mut scan: FileScanConfig,
    files: &[PinnedFile],
    task: &TaskContext,
) -> Result<FileScanConfig> {
    if !is_read_from_its_store(&scan) {
        return Ok(scan);
    }
    let cache = DimensionCache::of(task.session_config()).unwrap_or_else(DimensionCache::global);
    let runtime = task.runtime_env();
    let backend = Backend::in_runtime(&runtime, scan.object_store_url.as_ref())?;
    let client = Client::new(backend, cache.clone());
    let files: HashMap<_, _> = files.iter().map(|file| (&file.path, file)).collect();
    let mut versions = HashMap::new();
    for group in &mut scan.file_groups {
        for position in 0..group.len() {
            let meta = &mut group[position].object_meta;
            if let Some(file) = files.get(&meta.location) {
                meta.e_tag = Some(file.version.clone());
                client.stamp(meta);
                versions.insert(meta.location.clone(), meta.clone());
            }
        }
    }
    scan.file_source = match scan.file_source.downcast_ref::<ParquetSource>() {
        Some(parquet) => {
            let store = VersionedStore::direct(client);
            versions.values().for_each(|meta| store.pin(meta));
            let footers = runtime.cache_manager.get_file_metadata_cache();
            let readers = Arc::new(CachedParquetFileReaderFactory::new(store.handle(), footers));
            Arc::new(parquet.clone().with_parquet_file_reader_factory(readers))
        }
        None => PinnedSource::around(&scan.file_source, versions, cache),
    };
    Ok(with_overlay_readers(scan))
}

/// Pins each scan of files that `query` has listed, unless its format does that by itself.
pub(crate) fn pin_listed_scans(plan: Plan, query: &Query) -> Result<Plan> {
    let pin = |node: &Plan| {
        let scan = file_scan(node).filter(|scan| !scan.file_source.is::<ParquetSource>())?;
        let view = query
            .view_of(scan)
            .filter(|_| is_read_from_its_store(scan))?;
        let versions = metas(scan).filter_map(|meta| view.version(&meta.location));
        let versions = versions.map(|meta| (meta.location.clone(), meta)).collect();
        let mut scan = scan.clone();
        scan.file_source = PinnedSource::around(&scan.file_source, versions, query.cache.clone());
        let node = node.downcast_ref::<DataSourceExec>()?.clone();
        Some(Arc::new(node.with_data_source(Arc::new(scan))) as Plan)
    };
    let pinned = plan.transform_up(|node| {
        Ok(pin(&node).map_or_else(|| Transformed::no(node.clone()), Transformed::yes))
    });
    Ok(pinned?.data)
}

fn metas(scan: &FileScanConfig) -> impl Iterator<Item = &ObjectMeta> {
    let files = scan.file_groups.iter().flat_map(|group| group.iter());
    files.map(|file| &file.object_meta)
}

#[derive(Clone)]
struct PinnedSource {
    inner: Arc<dyn FileSource>,
    versions: Arc<HashMap<Path, ObjectMeta>>,
    cache: DimensionCache,
}

impl PinnedSource {
    fn around(
        source: &Arc<dyn FileSource>,
        versions: HashMap<Path, ObjectMeta>,
        cache: DimensionCache,
    ) -> Arc<dyn FileSource> {
        let wrapped = source.downcast_ref::<Self>();
        Arc::new(Self {
            inner: wrapped.map_or(source, |it| &it.inner).clone(),
            versions: Arc::new(versions),
            cache,
        })
    }

    fn over(&self, inner: Arc<dyn FileSource>) -> Arc<dyn FileSource> {
        Arc::new(Self {
            inner,
            ..self.clone()
        })
    }
}

impl FileSource for PinnedSource {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        scan: &FileScanConfig,
        partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let backend = Backend::of(scan.object_store_url.as_ref(), &store);
        let store = VersionedStore::direct(Client::new(backend, self.cache.clone()));
        Ok(Arc::new(PinnedOpener {
            inner: self
                .inner
                .create_file_opener(store.handle(), scan, partition)?,
            versions: self.versions.clone(),
            store,
        }))
    }

    fn table_schema(&self) -> &TableSchema {
        self.inner.table_schema()
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        self.over(self.inner.with_batch_size(batch_size))
    }

    fn filter(&self) -> Option<PhysicalExprRef> {
        self.inner.filter()
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        self.inner.projection()
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        self.inner.metrics()
    }

    fn file_type(&self) -> &str {
        self.inner.file_type()
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.inner.fmt_extra(format, f)
    }

    /// The work has been divided by now.
    fn supports_repartitioning(&self) -> bool {
        false
    }

    fn try_pushdown_projection(
        &self,
        projection: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn FileSource>>> {
        let projected = self.inner.try_pushdown_projection(projection)?;
        Ok(projected.map(|inner| self.over(inner)))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.inner.apply_expressions(visit)
    }
}

struct PinnedOpener {
    inner: Arc<dyn FileOpener>,
    versions: Arc<HashMap<Path, ObjectMeta>>,
    store: VersionedStore,
}

impl FileOpener for PinnedOpener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let (store, path) = (self.store.clone(), file.path().clone());
        self.versions.get(&path).inspect(|meta| store.pin(meta));
        let opening = self.inner.open(file)?;
        let checked = async move {
            let opened = opening.await;
            store.check_after_reading(&path).await?;
            // The end is checked too, since a local file may have been cut short.
            let next = |state: Option<(_, VersionedStore, Path)>| async move {
                let (mut batches, store, path) = state?;
                let batch = StreamExt::next(&mut batches).await;
                match store.check_after_reading(&path).await {
                    Ok(()) => Some((batch?, Some((batches, store, path)))),
                    Err(error) => Some((Err(error.into()), None)),
                }
            };
            Ok(stream::unfold(Some((opened?, store, path)), next)
                .fuse()
                .boxed())
        };
        Ok(checked.boxed())
    }
}
