//! Plans the scan of a table: lists, verifies, prunes and describes its files.

use std::collections::{HashMap, HashSet};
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
use datafusion::physical_expr::{LexOrdering, create_lex_ordering};
use futures::{StreamExt, TryStreamExt, stream};

use super::files::{Needs, verify};
use super::footers::Footers;
use super::{BucketedTable, Seen, partition_filter, prune};
use crate::format::columns::SortColumn;
use crate::format::{DataFile, Origin};
use crate::scan::{Extent, with_table_readers};
use crate::{BucketScanExec, Verify};

impl BucketedTable {
    pub(super) async fn plan_scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<BucketScanExec> {
        let mut on_rows = filters.to_vec();
        on_rows.retain(|filter| !partition_filter::is_exact(&self.partitioning.columns, filter));
        let (mut files, position) = self.files(state, filters, Needs::Contents).await?;
        let seen = Seen::new(self.location.clone(), position, &files);

        if verify(state) == Verify::Full {
            self.verify(state, files.iter().collect(), Extent::AllRows)
                .await?;
        }
        let selected = prune::selected_buckets(self.spec(), self.columns.file_schema(), &on_rows)?;
        if let Some(selected) = selected {
            let is_read = |file: &DataFile| selected[file.bucket as usize];
            let skipped = files.iter().filter(|it| it.is_foreign() && !is_read(it));
            self.verify(state, skipped.collect(), Extent::Affordable)
                .await?;
            files.retain(is_read);
        }

        let path = |it: &DataFile| it.file.path().clone();
        let buckets: HashMap<_, _> = files.iter().map(|it| (path(it), it.bucket)).collect();
        let foreign: HashSet<_> = files
            .iter()
            .filter(|it| it.is_foreign())
            .map(path)
            .collect();
        let recorded_order = self.recorded_order_of(state, &files)?;
        let enough_rows = limit.filter(|_| on_rows.is_empty());
        let files = self.describe(state, files, enough_rows).await?;
        let unchecked = files.iter().filter(|file| foreign.contains(file.path()));
        self.check_calendars(state, unchecked.collect(), projection)
            .await?;
        let mut statistics = self.statistics_of(&files)?;
        if files.len() < buckets.len() {
            statistics = statistics.to_inexact();
        }
        let mut orderings = self.declared_orderings(state)?;
        if orderings.is_empty() {
            orderings.extend(recorded_order.or_else(|| common_ordering(&files)));
        }
        let scan = FileScanConfigBuilder::from(self.scan_of_no_files(state).await?)
            .with_file_groups(self.group(state, files, orderings.first())?)
            .with_constraints(self.ddl.constraints.clone())
            .with_statistics(statistics)
            .with_projection_indices(projection.cloned())?
            .with_limit(limit)
            .with_output_ordering(orderings);
        let scan = DataSourceExec::from(scan.build());
        let mut scan = BucketScanExec::try_new(&scan, buckets, foreign, self.verifier.clone())?;
        scan.seen = Some(Arc::new(seen));
        Ok(scan)
    }

    /// The order in which rows are written.
    pub(super) fn write_order(&self, state: &dyn Session) -> Result<Option<LexOrdering>> {
        let (schema, order) = (
            self.columns.table_schema(),
            self.write_order_exprs().to_vec(),
        );
        Ok(create_lex_ordering(schema, &[order], state.execution_props())?.pop())
    }

    /// The manifest's order, if the commits of all `files` say that they have it.
    fn recorded_order_of(
        &self,
        state: &dyn Session,
        files: &[DataFile],
    ) -> Result<Option<LexOrdering>> {
        let order = SortColumn::all(&self.recorded_order);
        let is_sorted = |file: &DataFile| matches!(&file.origin, Origin::Logged { write, .. } if write.order.starts_with(&order));
        match self.sort_order.is_empty() && files.iter().all(is_sorted) {
            true => self.write_order(state),
            false => Ok(None),
        }
    }

    pub(super) fn declared_orderings(&self, state: &dyn Session) -> Result<Vec<LexOrdering>> {
        let schema = self.columns.table_schema();
        create_lex_ordering(schema, &self.sort_order, state.execution_props())
    }

    /// A scan that is set up as DataFusion's own are, with the session's cache of footers.
    pub(super) async fn scan_of_no_files(&self, state: &dyn Session) -> Result<FileScanConfig> {
        let source = self.format.file_source(self.columns.clone());
        let config = FileScanConfigBuilder::new(self.location.object_store(), source).build();
        let plan = self.format.create_physical_plan(state, config).await?;
        let scan = plan.downcast_ref::<DataSourceExec>();
        (scan.and_then(|scan| scan.data_source().downcast_ref().cloned()))
            .map(with_table_readers)
            .ok_or_else(|| internal_datafusion_err!("Parquet is scanned by {}", plan.name()))
    }

    pub(super) fn footers<'a>(&'a self, state: &'a dyn Session) -> Result<Footers<'a>> {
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
        files: Vec<DataFile>,
        enough_rows: Option<usize>,
    ) -> Result<Vec<PartitionedFile>> {
        let footers = self.footers(state)?;
        let schema = self.columns.file_schema();
        let fingerprint = Arc::new(SchemaFingerprint::from_schema(schema));
        let mut files = stream::iter(files)
            .map(|file| footers.describe(file, schema, &fingerprint))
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
