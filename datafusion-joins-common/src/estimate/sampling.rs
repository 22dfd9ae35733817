//! Reads samples of the files that a query joins, where the query is large enough to repay it.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::catalog::{ScanArgs, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::listing::{ListingTable, PartitionedFile};
use datafusion::datasource::physical_plan::{FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::physical_plan::collect;
use futures::future::{BoxFuture, join_all, try_join_all};
use futures::{FutureExt, StreamExt, stream};

use super::physical::file_scan;
use super::sample::Sample;
use super::sampled_files::{
    Extent, FileSamples, TableSample, files_of, table_column, table_schema, version_of,
};
use crate::planner::with_planned_scan;
use crate::{Plan, in_parallel};

/// The share of a query's work that its samples may add. Work is counted in rows of a columnar file.
const BUDGET_SHARE: f64 = 0.05;
/// Parsing this many bytes of text takes about as long as reading such a row.
const BYTES_FOR_A_ROW: f64 = 3.0;
/// What a round trip to an object store costs.
const REMOTE_WORK: f64 = 500_000.0;
const MANY_PAIRS: f64 = 1e9;
const STRETCH_ROWS: usize = 4096;
const STRETCH_BYTES: Range<u64> = 8 << 10..128 << 10;
const LOCAL_STRETCHES: u64 = 4;
const REMOTE_STRETCHES: u64 = 2;
/// A table is read whole only up to this much work.
const MAX_WHOLE: f64 = 131_072.0;
/// The most files that one stretch is read from.
const MAX_FILES: usize = 8;
/// Listing a table mostly waits.
const CONCURRENT_LISTINGS: usize = 16;

/// Samples the tables of the optimized `plan`, for the session's [`FileSamples`].
///
/// That takes planning their scans, so the result is `plan` with those scans in place. A table that
/// cannot be sampled is passed over: the query itself will say what is wrong with it.
pub fn sample_tables<'a>(
    plan: &'a LogicalPlan,
    state: &'a SessionState,
) -> BoxFuture<'a, Result<Option<LogicalPlan>>> {
    let sampled = async move {
        let samples = state.config_options().extensions.get::<FileSamples>();
        let (Some(samples), Some((scans, names))) = (samples, scans_and_columns(plan)?) else {
            return Ok(None);
        };
        let tables: Vec<_> = scans.into_iter().map(|it| Table::plan(it, state)).collect();
        let tables = stream::iter(tables).buffered(CONCURRENT_LISTINGS);
        let tables: Vec<_> = tables.collect().await;
        let mut tables: Vec<Table> = tables.into_iter().flatten().collect();

        let jobs = jobs(&tables, &names, samples).into_iter();
        let taken = join_all(jobs.map(|job| job.run(state))).await;
        taken.into_iter().flatten().for_each(|it| samples.put(it));

        let planned = plan.clone().transform_up_with_subqueries(|node| {
            let LogicalPlan::TableScan(scan) = node else {
                return Ok(Transformed::no(node));
            };
            let is_same =
                |it: &Table| Arc::ptr_eq(&it.scan.source, &scan.source) && it.scan == scan;
            Ok(match tables.iter().position(is_same) {
                Some(found) => Transformed::yes(with_planned_scan(scan, tables.remove(found).plan)),
                None => Transformed::no(LogicalPlan::TableScan(scan)),
            })
        });
        Ok(Some(planned?.data))
    };
    sampled.boxed()
}

/// If `plan` joins files: their scans, and the names of the columns that it joins, filters or groups by.
fn scans_and_columns(plan: &LogicalPlan) -> Result<Option<(Vec<TableScan>, HashSet<String>)>> {
    let (mut scans, mut names, mut has_join) = (Vec::new(), HashSet::new(), false);
    plan.apply_with_subqueries(|node| {
        let exprs: Vec<&Expr> = match node {
            LogicalPlan::Join(join) => {
                has_join = true;
                let keys = join.on.iter().flat_map(|(left, right)| [left, right]);
                keys.chain(&join.filter).collect()
            }
            LogicalPlan::Filter(filter) => vec![&filter.predicate],
            LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.iter().collect(),
            LogicalPlan::Projection(projection) => {
                let items = projection.expr.iter().zip(projection.schema.fields());
                let items = items.filter(|(_, field)| names.contains(field.name()));
                items.map(|(expr, _)| expr).collect()
            }
            LogicalPlan::TableScan(scan) => {
                if source_as_provider(&scan.source).is_ok_and(|it| it.is::<ListingTable>()) {
                    scans.push(scan.clone());
                }
                Vec::new()
            }
            _ => Vec::new(),
        };
        let columns = exprs.into_iter().flat_map(Expr::column_refs);
        names.extend(columns.map(|column| column.name.clone()));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok((has_join && !scans.is_empty()).then_some((scans, names)))
}

struct Table {
    scan: TableScan,
    plan: Plan,
    format: Arc<dyn FileFormat>,
}

impl Table {
    /// Plans `scan` as DataFusion's planner would.
    fn plan(scan: TableScan, state: &SessionState) -> BoxFuture<'_, Option<Self>> {
        let planned = async move {
            let provider = source_as_provider(&scan.source).ok()?;
            let table = provider.downcast_ref::<ListingTable>()?;
            let filters = unnormalize_cols(scan.filters.iter().cloned());
            let requests: Vec<_> = scan.statistics_requests.iter().cloned().collect();
            let arguments = ScanArgs::default()
                .with_projection(scan.projection.as_deref())
                .with_filters(Some(&filters))
                .with_limit(scan.fetch)
                .with_statistics_requests(&requests);
            let planned = table.scan_with_args(state, arguments).await.ok()?;
            Some(Self {
                plan: planned.plan().clone(),
                format: table.options().format.clone(),
                scan,
            })
        };
        planned.boxed()
    }
}

/// The reading of one table's sample.
struct Job {
    files: FileScanConfig,
    format: Arc<dyn FileFormat>,
    /// What is known, and the extent to read.
    sample: TableSample,
    /// The table's columns that should be in it.
    columns: Vec<usize>,
}

/// Spends the budget first on a few stretches of every table, then on reading small tables whole.
fn jobs(tables: &[Table], names: &HashSet<String>, samples: &FileSamples) -> Vec<Job> {
    let (mut jobs, mut budget, mut works) = (Vec::<Job>::new(), 0.0, Vec::new());
    for table in tables {
        let Some(files) = file_scan(&table.plan).filter(|it| it.limit.is_none()) else {
            continue;
        };
        budget += BUDGET_SHARE * work_of(files);
        works.push(work_of(files));
        let columns =
            (0..table.plan.schema().fields().len()).filter_map(|it| table_column(files, it));
        let columns = columns.filter(|&index| {
            let field = table_schema(files).field(index);
            names.contains(field.name()) && !field.data_type().is_nested()
        });
        let version = version_of(files);
        match jobs.iter_mut().find(|it| it.sample.version == version) {
            Some(job) if table_schema(&job.files) == table_schema(files) => {
                job.columns.extend(columns)
            }
            Some(_) => {}
            None => jobs.push(Job {
                columns: columns.collect(),
                files: files.clone(),
                format: table.format.clone(),
                sample: samples.get(version).map_or_else(
                    || TableSample {
                        version,
                        extent: stretches_of(files),
                        rows: None,
                        columns: Vec::new(),
                    },
                    Arc::unwrap_or_clone,
                ),
            }),
        }
    }
    // A pipe has no size, and can be read only once.
    jobs.retain(|job| {
        !job.columns.is_empty() && files_of(&job.files).all(|it| it.object_meta.size > 0)
    });
    // Other formats are fetched whole.
    jobs.retain(|job| {
        let format = job.files.file_source.file_type();
        !is_remote(&job.files) || matches!(format, "parquet" | "csv" | "json")
    });
    jobs.sort_by(|a, b| work_of(&a.files).total_cmp(&work_of(&b.files)));

    // The work of a join lies not in its scans, if it may make this many pairs.
    works.sort_by(f64::total_cmp);
    if let [.., second, largest] = works[..]
        && second * largest > MANY_PAIRS
    {
        budget = budget.max(jobs.iter().map(Job::work).sum());
    }
    // The requests of all tables go out together.
    if jobs.iter().any(|job| is_remote(&job.files)) {
        budget -= REMOTE_WORK;
    }
    let mut afford = |work: f64| {
        let is_affordable = work <= budget;
        budget -= if is_affordable { work } else { 0.0 };
        is_affordable
    };
    jobs.retain(|job| afford(job.work()));
    for job in jobs
        .iter_mut()
        .filter(|it| it.sample.extent != Extent::Whole)
    {
        let whole = work_of(&job.files);
        if whole <= MAX_WHOLE
            && files_of(&job.files).count() <= MAX_FILES
            && afford(whole - job.work())
        {
            (job.sample.extent, job.sample.columns) = (Extent::Whole, Vec::new());
        }
    }
    jobs.retain(|job| !job.missing_columns().is_empty());
    jobs
}

fn is_remote(files: &FileScanConfig) -> bool {
    files.object_store_url != ObjectStoreUrl::local_filesystem()
}

fn bytes_of(files: &FileScanConfig) -> u64 {
    files_of(files).map(|file| file.object_meta.size).sum()
}

fn counted_rows(files: &FileScanConfig) -> Option<f64> {
    files.statistics().num_rows.get_value().map(|&it| it as f64)
}

/// The work of reading all of `files`.
fn work_of(files: &FileScanConfig) -> f64 {
    counted_rows(files).unwrap_or_else(|| bytes_of(files) as f64 / BYTES_FOR_A_ROW)
}

fn stretches_of(files: &FileScanConfig) -> Extent {
    let count = match is_remote(files) {
        true => REMOTE_STRETCHES,
        false => LOCAL_STRETCHES,
    };
    let source = &files.file_source;
    match source.file_type() {
        _ if files.file_compression_type.is_compressed() || !source.supports_repartitioning() => {
            Extent::Head
        }
        "parquet" => Extent::Rows(count),
        "csv" | "json" => {
            let bytes = (bytes_of(files) as f64 * BUDGET_SHARE) as u64 / count / 2;
            Extent::Text(count, bytes.clamp(STRETCH_BYTES.start, STRETCH_BYTES.end))
        }
        _ => Extent::Head,
    }
}

impl Job {
    fn missing_columns(&self) -> Vec<usize> {
        let schema = table_schema(&self.files);
        let mut columns = self.columns.clone();
        columns.retain(|&index| self.sample.column(schema.field(index)).is_none());
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    fn work(&self) -> f64 {
        let part = match self.sample.extent {
            _ if self.missing_columns().is_empty() => 0.0,
            Extent::Whole => f64::MAX,
            Extent::Head => (LOCAL_STRETCHES as usize * STRETCH_ROWS) as f64,
            Extent::Rows(count) => (count as usize * STRETCH_ROWS) as f64,
            Extent::Text(count, bytes) => (count * bytes) as f64 / BYTES_FOR_A_ROW,
        };
        part.min(work_of(&self.files))
    }

    fn run(mut self, state: &SessionState) -> BoxFuture<'_, Option<TableSample>> {
        let taken = async move {
            let (columns, size) = (self.missing_columns(), bytes_of(&self.files));
            let (count, length, limit) = match self.sample.extent {
                Extent::Whole => (1, size, None),
                Extent::Head => (1, size, Some(LOCAL_STRETCHES as usize * STRETCH_ROWS)),
                Extent::Rows(count) => (count, size / count, Some(STRETCH_ROWS)),
                Extent::Text(count, bytes) => (count, bytes.min(size / count), None),
            };
            let starts = (0..count).map(|n| size / count * n);
            let stretches: Vec<_> = starts.map(|at| self.files_in(at..at + length)).collect();
            let covered: u64 = stretches
                .iter()
                .flatten()
                .map(PartitionedFile::effective_size)
                .sum();
            let stretches = stretches.into_iter();
            let scans = stretches.map(|files| self.scan(files, &columns, limit, state));
            let scans = try_join_all(scans).await.ok()?.into_iter();
            let reads: Vec<_> = scans
                .map(|scan| collect(scan, state.task_ctx()).boxed())
                .collect();
            let batches = in_parallel(reads).await.ok()?.into_iter().flatten();
            let batches: Vec<RecordBatch> = batches.filter(|it| it.num_rows() > 0).collect();

            let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
            let is_cut_short = limit.is_some_and(|limit| count > 1 || rows >= limit);
            self.sample.rows = counted_rows(&self.files)
                .or((!is_cut_short).then(|| rows as f64 * size as f64 / covered.max(1) as f64));
            let table_rows = self.sample.rows.unwrap_or_else(|| work_of(&self.files));
            for (position, &index) in columns.iter().enumerate() {
                let arrays: Vec<ArrayRef> = batches
                    .iter()
                    .map(|it| it.column(position).clone())
                    .collect();
                let field = table_schema(&self.files).field(index).clone();
                let sample = Sample::of_stretches(&arrays, table_rows);
                self.sample.columns.push((field, Arc::new(sample)));
            }
            Some(self.sample)
        };
        taken.boxed()
    }

    /// The parts of files that lie in `stretch`, with all files laid end to end.
    fn files_in(&self, stretch: Range<u64>) -> Vec<PartitionedFile> {
        let mut files: Vec<_> = files_of(&self.files).collect();
        files.sort_by_key(|file| file.path());
        let mut offset = 0;
        let parts = files.into_iter().filter_map(|file| {
            let size = file.object_meta.size;
            let [start, end] =
                [stretch.start, stretch.end].map(|it| it.saturating_sub(offset).min(size));
            offset += size;
            (start < end).then(|| match end - start == size {
                true => file.clone(),
                false => file.clone().with_range(start as i64, end as i64),
            })
        });
        parts.take(MAX_FILES).collect()
    }

    /// A scan of its own, so that the query's metrics stay the query's.
    async fn scan(
        &self,
        files: Vec<PartitionedFile>,
        columns: &[usize],
        limit: Option<usize>,
        state: &SessionState,
    ) -> Result<Plan> {
        let like = &self.files;
        let source = self
            .format
            .file_source(like.file_source.table_schema().clone());
        let scan = FileScanConfigBuilder::new(like.object_store_url.clone(), source)
            .with_file_group(files.into())
            .with_file_compression_type(like.file_compression_type)
            .with_expr_adapter(like.expr_adapter_factory.clone())
            .with_projection_indices(Some(columns.to_vec()))?
            .with_limit(limit);
        self.format.create_physical_plan(state, scan.build()).await
    }
}
