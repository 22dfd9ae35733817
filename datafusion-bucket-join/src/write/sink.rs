//! Takes the rows of an `INSERT` from routing through sorting to their files and the commit.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::config::TableParquetOptions;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::sink::DataSink;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet, SpillMetrics};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::TryStreamExt;

use super::encoding::{Encoding, cast_exactly};
use super::files::FileWriters;
use super::route::Router;
use super::sorter::Sorter;
use crate::BucketSpec;
use crate::format::names::Engine;
use crate::format::{Folder, Manifest, PendingWrite};

/// The most memory for buffered rows, and the most for row groups in progress.
const MAX_STAGE_BYTES: usize = 128 << 20;
/// Each stage takes at most a quarter of a limited pool, which the query needs too.
const POOL_SHARE: usize = 4;

#[derive(Debug)]
pub(crate) struct BucketedTableSink {
    location: ListingTableUrl,
    spec: BucketSpec,
    columns: TableSchema,
    encoding: Arc<Encoding>,
    metrics: ExecutionPlanMetricsSet,
}

impl BucketedTableSink {
    pub fn try_new(
        location: ListingTableUrl,
        spec: BucketSpec,
        columns: TableSchema,
        options: &TableParquetOptions,
    ) -> Result<Self> {
        let (schema, engine) = (columns.file_schema(), Engine::of(&spec));
        Ok(Self {
            encoding: Arc::new(Encoding::try_new(schema, engine, options)?),
            location,
            spec,
            columns,
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    async fn write_rows(
        &self,
        mut input: SendableRecordBatchStream,
        mut sorter: Sorter,
        files: &mut FileWriters,
        write: &mut PendingWrite,
    ) -> Result<u64> {
        let mut router = Router::try_new(&self.spec, &self.columns)?;
        let (mut count, mut part) = (0, 0);
        while let Some(batch) = input.try_next().await? {
            count += batch.num_rows() as u64;
            // The input may encode a type otherwise than the table does.
            let columns: Vec<_> = (batch.columns().iter().zip(self.schema().fields()))
                .map(|(column, field)| cast_exactly(column, field.data_type()))
                .collect::<Result<_>>()?;
            let has_room =
                sorter.push(&self.encoding.stored(&columns)?, &router.route(&columns)?)?;
            if !has_room {
                write_part(part, &mut sorter, &router, files, write).await?;
                part += 1;
            }
        }
        drop(input);
        write_part(part, &mut sorter, &router, files, write).await?;
        Ok(count)
    }
}

/// Empties `sorter` into one file for each target.
async fn write_part(
    part: usize,
    sorter: &mut Sorter,
    router: &Router,
    files: &mut FileWriters,
    write: &mut PendingWrite,
) -> Result<()> {
    let (mut chunks, mut current) = (sorter.drain().await?, None);
    while let Some((target, rows)) = chunks.next().await? {
        if current.replace(target) != Some(target) {
            let path = router.path(target, write.id(), part);
            files.start(write.add_file(&path).await?).await?;
        }
        files.write(rows).await?;
    }
    files.finish().await
}

impl DisplayAs for BucketedTableSink {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (location, spec) = (&self.location, &self.spec);
        match format {
            DisplayFormatType::TreeRender => write!(f, "location={location}\nlayout={spec}"),
            _ => write!(f, "BucketedTableSink(location={location}, layout={spec})"),
        }
    }
}

#[async_trait]
impl DataSink for BucketedTableSink {
    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn schema(&self) -> &SchemaRef {
        self.columns.table_schema()
    }

    async fn write_all(
        &self,
        input: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let bytes = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) => MAX_STAGE_BYTES.min(limit / POOL_SHARE),
            _ => MAX_STAGE_BYTES,
        };
        let (spec, encoding) = (&self.spec, &self.encoding);
        let folder = Folder::at(&self.location, &context.runtime_env())?;
        let spills = SpillMetrics::new(&self.metrics, 0);
        let sorter = Sorter::new(encoding.schema().clone(), bytes, spills, context);
        let manifest = Manifest::of(spec, &self.columns)?;
        let mut write = PendingWrite::new(folder.clone(), spec.clone(), manifest);
        let mut files = FileWriters::new(folder.store, encoding.clone(), bytes, context);

        match self.write_rows(input, sorter, &mut files, &mut write).await {
            Ok(count) => write.commit().await.map(|()| count),
            Err(error) => {
                let _ = files.finish().await;
                write.abort().await;
                Err(error)
            }
        }
    }
}
