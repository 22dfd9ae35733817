//! Runs `DELETE`, `OPTIMIZE` and `VACUUM`, given the partitions that a query has chosen.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::datasource::sink::DataSink;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, execute_stream};
use datafusion_joins_common::Plan;
use datafusion_joins_common::async_methods;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;

use super::change::Change;
use super::files::Needs;
use crate::format::columns::{counterpart, reads_whole};
use crate::format::{DataFile, Operation, Partition, Position, Transaction, staging, vacuum};

/// Merging a larger file with others saves a scan little.
const SMALL_FILE_BYTES: u64 = 128 << 20;

#[derive(Debug)]
pub(super) struct MaintenanceSink {
    pub change: Change,
    pub state: SessionState,
    /// That of the input: a constant, then the partition columns.
    pub schema: SchemaRef,
    /// The commits that there were when the query listed the partitions.
    pub base: Option<Position>,
}

impl MaintenanceSink {
    async fn run(
        &self,
        mut chosen: SendableRecordBatchStream,
        transaction: &mut Transaction,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        if self.change.operation == Operation::Vacuum {
            return vacuum(transaction).await;
        }
        let columns = &self.change.table.partitioning.columns;
        let mut partitions = HashSet::new();
        while let Some(batch) = chosen.try_next().await? {
            for row in 0..batch.num_rows() {
                let values = (batch.columns()[1..].iter().zip(columns)).map(|(values, column)| {
                    ScalarValue::try_from_array(values, row)?.cast_to(column.data_type())
                });
                partitions.insert(values.collect::<Result<Partition>>()?);
            }
        }
        if let Some(base) = &self.base {
            transaction.base = transaction.base.clone().earlier(base);
        }
        match self.change.operation {
            Operation::Delete => self.delete(partitions, transaction).await,
            _ => self.optimize(partitions, transaction, context).await,
        }
    }

    /// Gives the number of rows deleted.
    async fn delete(
        &self,
        partitions: HashSet<Partition>,
        transaction: &mut Transaction,
    ) -> Result<u64> {
        let files = self
            .change
            .files(transaction, &partitions, Needs::Names)
            .await?;
        self.change.remove(transaction, &files, partitions)?;
        // A file that cannot be read has no rows to count, and must not stand in the way of its removal.
        let counts = self
            .change
            .table
            .footers(&self.state)?
            .row_counts(&files)
            .await;
        Ok(counts.into_iter().flatten().sum())
    }

    /// Gives the number of files merged.
    async fn optimize(
        &self,
        partitions: HashSet<Partition>,
        transaction: &mut Transaction,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let mut buckets: HashMap<_, Vec<_>> = HashMap::new();
        for file in self
            .change
            .files(transaction, &partitions, Needs::Contents)
            .await?
        {
            if file.file.object_meta.size < SMALL_FILE_BYTES {
                let bucket = (file.file.partition_values.clone(), file.bucket);
                buckets.entry(bucket).or_default().push(file);
            }
        }
        let mut by_partition: HashMap<_, Vec<_>> = HashMap::new();
        for ((partition, _), files) in buckets.into_iter().filter(|(_, files)| files.len() > 1) {
            by_partition.entry(partition).or_default().extend(files);
        }
        let merged: Vec<_> = by_partition.values().flatten().cloned().collect();
        let partitions = by_partition.keys().cloned().collect();
        self.change.remove(transaction, &merged, partitions)?;
        for files in by_partition.values() {
            self.check_nothing_is_lost(files).await?;
            let rows = execute_stream(self.rows_of(files).await?, context.clone())?;
            self.change.writer.write(rows, transaction, context).await?;
        }
        Ok(merged.len() as u64)
    }

    /// A declaration may leave out a column, or read it in a coarser type. A rewrite must not.
    async fn check_nothing_is_lost(&self, files: &[DataFile]) -> Result<()> {
        let table = &self.change.table;
        let (footers, declared) = (table.footers(&self.state)?, table.columns.table_schema());
        let footers = &footers;
        let check = |mut object: ObjectMeta, is_foreign: bool| async move {
            let schema = match (
                footers.schema(&object).await,
                staging::published(&object.location),
            ) {
                (Err(_), Some(published)) => {
                    object.location = published;
                    footers.schema(&object).await
                }
                (schema, _) => schema,
            };
            let schema = schema?;
            if is_foreign {
                // Spark has no finer digits than microseconds. Hive and Trino may.
                let raw = footers.raw_schema(&object).await?;
                let mut pairs = raw.fields().iter().zip(schema.fields());
                let cut = pairs.find(|(a, b)| !reads_whole(a.data_type(), b.data_type()));
                if let Some((cut, _)) = cut
                    && !raw.metadata().contains_key("org.apache.spark.version")
                {
                    return plan_err!(
                        "OPTIMIZE would lose data: column '{}' of {} is INT96, whose nanoseconds are not read",
                        cut.name(),
                        object.location
                    );
                }
            }
            for field in schema.fields() {
                let known = declared.fields().iter().map(|it| it.name().as_str());
                let beside = schema.fields().iter().map(|it| it.name().as_str());
                let declared =
                    counterpart(known, field.name(), beside).map(|it| declared.field(it));
                if !declared.is_some_and(|it| reads_whole(field.data_type(), it.data_type())) {
                    return plan_err!(
                        "OPTIMIZE would lose data: {} has the column '{}' of type {}, and the \
                         table is declared without that",
                        object.location,
                        field.name(),
                        field.data_type()
                    );
                }
            }
            Ok(())
        };
        let checks: Vec<_> = (files
            .iter()
            .map(|it| check(it.file.object_meta.clone(), it.is_foreign())))
        .collect();
        stream::iter(checks)
            .buffered(footers.concurrency())
            .try_collect::<()>()
            .await?;
        let foreign = files.iter().filter(|it| it.is_foreign()).map(|it| &it.file);
        table
            .check_calendars(&self.state, foreign.collect(), None)
            .await
    }

    /// The rows of `files`, in the order in which the table is written.
    async fn rows_of(&self, files: &[DataFile]) -> Result<Plan> {
        let table = &self.change.table;
        let order = table.write_order(&self.state)?;
        let partitions = match order {
            Some(_) => 1,
            None => self.state.config().target_partitions().max(1),
        };
        let files = FileGroup::new(files.iter().map(|it| it.file.clone()).collect());
        let scan = FileScanConfigBuilder::from(table.scan_of_no_files(&self.state).await?)
            .with_file_groups(files.split_files(partitions));
        let scan: Plan = Arc::new(DataSourceExec::from(scan.build()));
        Ok(match order {
            Some(order) => Arc::new(SortExec::new(order, scan)),
            None => scan,
        })
    }
}

impl DisplayAs for MaintenanceSink {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.change.fmt_as(format, f)
    }
}

impl DataSink for MaintenanceSink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async_methods!(MaintenanceSink: write_all);
}

impl MaintenanceSink {
    async fn write_all(
        &self,
        chosen: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let mut transaction = self.change.begin(context).await?;
        let outcome = self.run(chosen, &mut transaction, context).await;
        transaction.end(outcome).await
    }
}
