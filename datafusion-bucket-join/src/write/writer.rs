//! Takes rows from routing through sorting to the staged files of a transaction.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::config::TableParquetOptions;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet, SpillMetrics};
use futures::TryStreamExt;

use super::encoding::{Encoding, cast_exactly};
use super::files::FileWriters;
use super::route::{Router, Target};
use super::sorter::Sorter;
use crate::BucketSpec;
use crate::format::names::Engine;
use crate::format::{Partitioning, Transaction};

/// The most memory for buffered rows, and the most for row groups in progress.
const MAX_STAGE_BYTES: usize = 128 << 20;
/// Each stage takes at most a quarter of a limited pool, which the query needs too.
const POOL_SHARE: usize = 4;

#[derive(Debug)]
pub(crate) struct TableWriter {
    spec: BucketSpec,
    columns: TableSchema,
    partitioning: Partitioning,
    encoding: Arc<Encoding>,
    metrics: ExecutionPlanMetricsSet,
    spills: SpillMetrics,
}

impl TableWriter {
    pub fn try_new(
        spec: BucketSpec,
        columns: TableSchema,
        partitioning: Partitioning,
        options: &TableParquetOptions,
    ) -> Result<Self> {
        let (schema, engine) = (columns.file_schema(), Engine::of(&spec));
        let metrics = ExecutionPlanMetricsSet::new();
        Ok(Self {
            encoding: Arc::new(Encoding::try_new(schema, engine, options)?),
            spec,
            columns,
            partitioning,
            spills: SpillMetrics::new(&metrics, 0),
            metrics,
        })
    }

    /// The columns in the files, in the types in which they are stored.
    pub fn stored_schema(&self) -> &SchemaRef {
        self.encoding.schema()
    }

    pub fn metrics(&self) -> MetricsSet {
        self.metrics.clone_inner()
    }

    /// Adds the rows of `input` to `transaction`, and gives their number. No two calls with one
    /// transaction may have rows of the same partition.
    pub async fn write(
        &self,
        mut input: SendableRecordBatchStream,
        transaction: &mut Transaction,
        context: &TaskContext,
    ) -> Result<u64> {
        let bytes = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) => MAX_STAGE_BYTES.min(limit / POOL_SHARE),
            _ => MAX_STAGE_BYTES,
        };
        let (encoding, names) = (&self.encoding, transaction.folder_names());
        let file_schema = self.columns.file_schema();
        let mut output = Output {
            router: Router::try_new(&self.spec, file_schema, &self.partitioning, names)?,
            sorter: Sorter::new(
                encoding.schema().clone(),
                bytes,
                self.spills.clone(),
                context,
            ),
            files: FileWriters::new(encoding.clone(), bytes, context),
            parts: HashMap::new(),
        };
        let (mut count, fields) = (0, self.columns.table_schema().fields());
        while let Some(batch) = input.try_next().await? {
            count += batch.num_rows() as u64;
            // The input may encode a type otherwise than the table does.
            let columns: Vec<_> = (batch.columns().iter().zip(fields))
                .map(|(column, field)| cast_exactly(column, field.data_type()))
                .collect::<Result<_>>()?;
            let targets = output.router.route(&columns)?;
            if !output.sorter.push(&encoding.stored(&columns)?, &targets)? {
                output.flush(transaction).await?;
            }
        }
        drop(input);
        output.flush(transaction).await?;
        Ok(count)
    }
}

struct Output {
    router: Router,
    sorter: Sorter,
    files: FileWriters,
    /// How many files each target has.
    parts: HashMap<Target, usize>,
}

impl Output {
    /// Empties the sorter into new files.
    async fn flush(&mut self, transaction: &mut Transaction) -> Result<()> {
        let (mut chunks, mut current) = (self.sorter.drain().await?, None);
        while let Some((target, rows)) = chunks.next().await? {
            if current.replace(target) != Some(target) || self.files.is_full() {
                let part = self.parts.entry(target).or_default();
                let path = self.router.path(target, transaction.id(), *part);
                *part += 1;
                self.files.start(path, transaction).await?;
            }
            self.files.write(rows).await?;
        }
        transaction.add(self.files.finish().await?);
        Ok(())
    }
}
