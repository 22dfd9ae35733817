//! The plan node.

mod display;
mod format_key;
mod subplan;
mod table_slot;

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_err, plan_datafusion_err, plan_err};
use datafusion::datasource::physical_plan::parquet::CachedParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, ParquetSource};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ExecutionPlan, PlanProperties, ReplaceChildrenOptions, StatisticsArgs, StatisticsContext,
};
use datafusion_joins_common::node::{NodeProperties, NodeRegistry};
use datafusion_segmented_join::overlay::with_overlay_readers;
use futures::{TryStreamExt, stream};
use object_store::path::Path;

pub(crate) use subplan::{Subplan, file_scan, is_read_from_its_store};
pub(crate) use table_slot::ReplicatedTables;

use crate::metrics::ReadMetrics;
use crate::storage::{Backend, Client, Grants, Object, OneStore, VersionedStore, common_folder};
use crate::{DimensionCache, ReplicatedReadConfig};

/// The version of a file that a plan reads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct PinnedFile {
    /// Its path in the store.
    pub path: Path,
    /// Its length in bytes.
    pub size: u64,
    /// Its ETag without quotes, or else its version id or time. A local file's has its change time.
    pub version: String,
}

impl PinnedFile {
    /// Pins the file at `path`.
    pub fn new(path: Path, size: u64, version: impl Into<String>) -> Self {
        let version = version.into();
        Self {
            path,
            size,
            version,
        }
    }

    fn object(&self, backend: &Backend) -> Arc<Object> {
        backend.object(&self.path, self.size, self.version.clone())
    }
}

/// Reads a small table whole, in pinned versions, through the [`DimensionCache`].
///
/// It is a leaf of one partition, and every `execute` gives all the rows, so any number of tasks may
/// run it. The store and the cache are those of the task that runs it.
#[derive(Clone, Debug)]
pub struct ReplicatedReadExec {
    subplan: Subplan,
    input: Arc<dyn ExecutionPlan>,
    /// Sorted by path.
    files: Vec<PinnedFile>,
    caches_table: bool,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    reads: ReadMetrics,
    pub(crate) grants: Grants,
}

impl ReplicatedReadExec {
    /// Replicates `input`, a stock scan of files under any filters and projections. `files` gives the
    /// version of each file that it scans.
    pub fn try_new(
        input: Arc<dyn ExecutionPlan>,
        files: Vec<PinnedFile>,
        nodes: &NodeRegistry,
    ) -> Result<Self> {
        let subplan = Subplan::of(&input, nodes)
            .map_err(|reason| plan_datafusion_err!("cannot replicate this plan: {reason}"))?;
        Self::of_subplan(subplan, files)
    }

    pub(crate) fn of_subplan(mut subplan: Subplan, mut files: Vec<PinnedFile>) -> Result<Self> {
        files.sort();
        files.dedup();
        if let Some(pair) = files.windows(2).find(|pair| pair[0].path == pair[1].path) {
            return plan_err!("{} is pinned in two versions", pair[0].path);
        }
        for group in &mut subplan.scan.file_groups {
            change_files(group, |meta| {
                let found = files.binary_search_by(|pin| pin.path.cmp(&meta.location));
                match found.map(|at| &files[at]) {
                    Ok(pin) if pin.size == meta.size => meta.e_tag = Some(pin.version.clone()),
                    _ => return plan_err!("no version of {} is pinned", meta.location),
                }
                Ok(())
            })?;
        }
        let input = subplan.over(subplan.scan.clone())?;
        let metrics = ExecutionPlanMetricsSet::new();
        Ok(Self {
            properties: gathered(input.clone()).properties().clone(),
            subplan,
            input,
            files,
            caches_table: true,
            reads: ReadMetrics::new(&metrics),
            grants: Grants::default(),
            metrics,
        })
    }

    /// Sets [`Self::caches_table`].
    pub fn with_caches_table(mut self, caches_table: bool) -> Self {
        self.caches_table = caches_table;
        self
    }

    /// The stock plan that gives the same rows, in any number of partitions. It is never executed.
    pub fn input(&self) -> &Arc<dyn ExecutionPlan> {
        &self.input
    }

    /// The files, in the versions that every reader sees.
    pub fn files(&self) -> &[PinnedFile] {
        &self.files
    }

    /// Whether a table built from these rows may be kept. Not if they depend on the time of the query.
    pub fn caches_table(&self) -> bool {
        self.caches_table
    }

    /// The bytes of all the files.
    pub fn size(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }

    /// The URL of the file, or of the folder that holds the files.
    pub fn location(&self) -> String {
        let [first, last] = [self.files.first(), self.files.last()]
            .map(|file| file.map_or("", |file| file.path.as_ref()));
        format!(
            "{}{}",
            self.subplan.store_prefix(),
            common_folder(first, last)
        )
    }

    pub(crate) fn scan(&self) -> &FileScanConfig {
        &self.subplan.scan
    }

    fn client(&self, task: &TaskContext) -> Result<Client> {
        let url = self.subplan.scan.object_store_url.as_ref();
        let mut client = Client::new(
            Backend::in_runtime(&task.runtime_env(), url)?,
            DimensionCache::of(task.session_config()).unwrap_or_else(DimensionCache::global),
        );
        (client.metrics, client.grants) = (self.reads.clone(), self.grants.clone());
        Ok(client)
    }

    /// A new scan, since a stock one gives each file to only one of all who execute it.
    fn start(&self, task: &TaskContext) -> Result<SendableRecordBatchStream> {
        let (client, runtime) = (self.client(task)?, task.runtime_env());
        let mut scan: FileScanConfig = self.subplan.scan.clone();
        for group in &mut scan.file_groups {
            change_files(group, |meta| {
                client.stamp(meta);
                Ok(())
            })?;
        }
        let files = scan.file_groups.iter().flat_map(|group| group.iter());
        let files: Vec<_> = files.map(|file| &file.object_meta).collect();
        let uses_cache = ReplicatedReadConfig::of(task.session_config().options()).cache;
        let store = VersionedStore::for_replica(client, uses_cache, &files).handle();
        if let Some(parquet) = scan.file_source.downcast_ref::<ParquetSource>() {
            let footers = runtime.cache_manager.get_file_metadata_cache();
            let readers = Arc::new(CachedParquetFileReaderFactory::new(store.clone(), footers));
            scan.file_source = Arc::new(parquet.clone().with_parquet_file_reader_factory(readers));
        }
        let runtime = RuntimeEnv {
            object_store_registry: Arc::new(OneStore(store)),
            ..RuntimeEnv::clone(&runtime)
        };
        gathered(self.subplan.over(with_overlay_readers(scan))?)
            .execute(0, with_runtime(task, runtime))
    }
}

/// `input` as one partition. Any order is kept: DataFusion may have dropped a sort because of it.
fn gathered(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
    match input.properties().output_ordering().cloned() {
        Some(order) => Arc::new(SortPreservingMergeExec::new(order, input)),
        None => Arc::new(CoalescePartitionsExec::new(input)),
    }
}

fn change_files(
    group: &mut FileGroup,
    mut change: impl FnMut(&mut object_store::ObjectMeta) -> Result<()>,
) -> Result<()> {
    (0..group.len()).try_for_each(|position| change(&mut group[position].object_meta))
}

pub(crate) fn with_runtime(task: &TaskContext, runtime: RuntimeEnv) -> Arc<TaskContext> {
    Arc::new(TaskContext::new(
        task.task_id(),
        task.session_id(),
        task.session_config().clone(),
        task.scalar_functions().clone(),
        task.higher_order_functions().clone(),
        task.aggregate_functions().clone(),
        task.window_functions().clone(),
        Arc::new(runtime),
    ))
}

impl NodeProperties for ReplicatedReadExec {
    fn wrapped_plan(&self) -> Option<Arc<dyn ExecutionPlan>> {
        Some(self.input.clone())
    }
}

impl ExecutionPlan for ReplicatedReadExec {
    fn name(&self) -> &'static str {
        "ReplicatedReadExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    // Hidden, so that no planner divides the files among tasks or pushes anything into the scan.
    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn replace_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
        _: ReplaceChildrenOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if partition != 0 {
            return internal_err!("a replicated read has no partition {partition}");
        }
        let (this, baseline) = (self.clone(), BaselineMetrics::new(&self.metrics, 0));
        // Nothing starts before the first poll: a join that finds its table cached never polls.
        let batches = stream::once(async move { this.start(&task) }).try_flatten();
        let batches = batches.map_ok(move |batch| batch.record_output(&baseline));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        StatisticsContext::new().compute(self.input.as_ref(), &StatisticsArgs::new())
    }
}
