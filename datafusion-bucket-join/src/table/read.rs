//! Plans the scan of a table: lists, verifies, prunes and describes its files.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics, internal_datafusion_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::cache::SchemaFingerprint;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_expr::{LexOrdering, create_lex_ordering};
use futures::{StreamExt, TryStreamExt, stream};

use super::footers::{self, Footers};
use super::{BucketedTable, catalog, partition_filter, prune};
use crate::format::{Folder, list_files};
use crate::scan::Extent;
use crate::{BucketJoinConfig, BucketScanExec, Verify};

impl BucketedTable {
    pub(super) async fn plan_scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<BucketScanExec> {
        let partition_columns = self.columns.table_partition_cols();
        let (on_partitions, on_rows): (Vec<_>, Vec<_>) = (filters.iter().cloned())
            .partition(|filter| partition_filter::is_exact(partition_columns, filter));
        let mut files = self.files(state, filters).await?;
        if let Some(filter) = conjunction(on_partitions) {
            partition_filter::prune(state, partition_columns, filter, &mut files)?;
        }

        let selected = prune::selected_buckets(self.spec(), self.columns.file_schema(), &on_rows)?;
        // Files may have come since the table was opened, and pruning relies on those it skips.
        if selected.is_some() || BucketJoinConfig::of(state.config_options()).verify == Verify::Full
        {
            self.verify(state, &files).await?;
        }
        if let Some(selected) = selected {
            files.retain(|(_, bucket)| selected[*bucket as usize]);
        }

        let buckets: HashMap<_, _> = (files.iter())
            .map(|(file, bucket)| (file.path().clone(), *bucket))
            .collect();
        let enough_rows = limit.filter(|_| on_rows.is_empty());
        let files = self.describe(state, files, enough_rows).await?;
        let mut statistics = self.statistics_of(&files)?;
        if files.len() < buckets.len() {
            statistics = statistics.to_inexact();
        }
        let mut orderings = self.declared_orderings(state)?;
        if orderings.is_empty() {
            orderings.extend(common_ordering(&files));
        }
        let scan = FileScanConfigBuilder::from(self.scan_of_no_files(state).await?)
            .with_file_groups(self.group(state, files, orderings.first())?)
            .with_constraints(self.ddl.constraints.clone())
            .with_statistics(statistics)
            .with_projection_indices(projection.cloned())?
            .with_limit(limit)
            .with_output_ordering(orderings);
        let scan = DataSourceExec::from(scan.build());
        BucketScanExec::try_new(&scan, buckets, self.verifier.clone())
    }

    /// The table's files as of now, each with its bucket.
    async fn files(
        &self,
        state: &dyn Session,
        filters: &[Expr],
    ) -> Result<Vec<(PartitionedFile, u32)>> {
        let partition_columns = self.columns.table_partition_cols();
        let files = if let Some(catalog) = &self.catalog {
            let files = catalog.files(state, filters).await?;
            catalog::accept(files, self.spec(), partition_columns)?
        } else {
            let folder = Folder::at(&self.location, state.runtime_env())?;
            let files = list_files(&folder, state, self.spec()).await?.into_iter();
            (files.map(|file| file.in_table(partition_columns))).collect::<Result<_>>()?
        };
        if self.catalog.is_none() || filters.is_empty() {
            self.verifier.keep_only(&files);
        }
        Ok(files)
    }

    /// Checks those of `files` that are new: all, some or none, as `bucket_join.verify` asks.
    pub(super) async fn verify(
        &self,
        state: &dyn Session,
        files: &[(PartitionedFile, u32)],
    ) -> Result<()> {
        let Some(extent) = Extent::of(BucketJoinConfig::of(state.config_options()).verify) else {
            return Ok(());
        };
        let due = self.verifier.due(files, extent);
        if due.is_empty() {
            return Ok(());
        }
        for (file, _) in &due {
            footers::forget_if_stale(state, &file.object_meta);
        }
        let scan = self.scan_of_no_files(state).await?;
        (self.verifier.check(&scan, due, extent, state.task_ctx())).await?;
        self.verifier.note_sampled(files);
        Ok(())
    }

    pub(super) fn declared_orderings(&self, state: &dyn Session) -> Result<Vec<LexOrdering>> {
        let schema = self.columns.table_schema();
        create_lex_ordering(schema, &self.sort_order, state.execution_props())
    }

    /// A scan that is set up as DataFusion's own are, with the session's cache of footers.
    async fn scan_of_no_files(&self, state: &dyn Session) -> Result<FileScanConfig> {
        let source = self.format.file_source(self.columns.clone());
        let config = FileScanConfigBuilder::new(self.location.object_store(), source).build();
        let plan = self.format.create_physical_plan(state, config).await?;
        let scan = plan.downcast_ref::<DataSourceExec>();
        (scan.and_then(|scan| scan.data_source().downcast_ref().cloned()))
            .ok_or_else(|| internal_datafusion_err!("Parquet is scanned by {}", plan.name()))
    }

    /// Refuses to write beside a file whose columns have other types.
    pub(super) async fn check_types_against(
        &self,
        state: &dyn Session,
        file: &PartitionedFile,
    ) -> Result<()> {
        let schema = self.columns.file_schema();
        super::columns::check_addition(&self.footers(state)?, &file.object_meta, schema).await
    }

    fn footers<'a>(&'a self, state: &'a dyn Session) -> Result<Footers<'a>> {
        Ok(Footers {
            state,
            store: state.runtime_env().object_store(&self.location)?,
            format: &self.format,
        })
    }

    /// Adds what their footers say to `files`, and stops once they hold `enough_rows`.
    async fn describe(
        &self,
        state: &dyn Session,
        files: Vec<(PartitionedFile, u32)>,
        enough_rows: Option<usize>,
    ) -> Result<Vec<PartitionedFile>> {
        let footers = self.footers(state)?;
        let schema = self.columns.file_schema();
        let fingerprint = Arc::new(SchemaFingerprint::from_schema(schema));
        let mut files = stream::iter(files)
            .map(|(file, _)| footers.describe(file, schema, &fingerprint))
            .boxed()
            .buffered(footers.concurrency());
        let (mut described, mut rows) = (Vec::new(), 0);
        while let Some(file) = files.try_next().await? {
            if let Some(Precision::Exact(count)) = file.statistics.as_ref().map(|it| it.num_rows) {
                rows += count;
            }
            described.push(file);
            if enough_rows.is_some_and(|enough| rows >= enough) {
                break;
            }
        }
        Ok(described)
    }

    fn statistics_of(&self, files: &[PartitionedFile]) -> Result<Statistics> {
        let schema = self.columns.table_schema();
        if files.is_empty() {
            let none = Statistics::new_unknown(schema).with_num_rows(Precision::Exact(0));
            return Ok(none.with_total_byte_size(Precision::Exact(0)));
        }
        let statistics = files.iter().filter_map(|file| file.statistics.as_deref());
        Statistics::try_merge_iter(statistics, schema)
    }

    /// Shares `files` out among the session's partitions, whatever their buckets.
    fn group(
        &self,
        state: &dyn Session,
        files: Vec<PartitionedFile>,
        ordering: Option<&LexOrdering>,
    ) -> Result<Vec<FileGroup>> {
        let partitions = state.config().target_partitions().max(1);
        let mut groups = FileGroup::new(files).split_files(partitions);
        let options = &state.config_options().execution;
        if let Some(ordering) = ordering.filter(|_| options.split_file_groups_by_statistics)
            && let Ok(sorted) = FileScanConfig::split_groups_by_statistics_with_target_partitions(
                self.columns.table_schema(),
                &groups,
                ordering,
                partitions,
            )
            && sorted.len() <= partitions
        {
            groups = sorted;
        }
        if groups.is_empty() {
            groups.push(FileGroup::default());
        }
        let with_statistics = |group: FileGroup| {
            let statistics = self.statistics_of(group.files())?;
            Ok(group.with_statistics(Arc::new(statistics)))
        };
        groups.into_iter().map(with_statistics).collect()
    }
}

/// The longest order by which the footers of all `files` say that they are sorted.
fn common_ordering(files: &[PartitionedFile]) -> Option<LexOrdering> {
    let first = files.first()?.ordering.as_ref()?;
    let mut length = first.len();
    for file in files {
        let pairs = first.iter().zip(file.ordering.as_ref()?.iter());
        length = length.min(pairs.take_while(|(a, b)| a == b).count());
    }
    LexOrdering::new(first[..length].to_vec())
}
