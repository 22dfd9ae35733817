//! The rows of a shared subplan: in memory if they fit, and else on disk.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SpillFile, TaskContext};
use datafusion::physical_plan::metrics::SpillMetrics;
use datafusion::physical_plan::{ExecutionPlanProperties, SpillManager};
use datafusion_joins_common::{Plan, default_memory_limit};
use futures::future::try_join_all;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

const CONSUMER: &str = "shared subplan";
/// The rows stay until the query ends, and the joins that read them need memory too.
const SHARE_OF_LIMIT: usize = 4;

/// The rows of one partition.
pub(super) struct Rows {
    batches: Vec<RecordBatch>,
    _memory: MemoryReservation,
    file: Option<Arc<dyn SpillFile>>,
    spills: SpillManager,
}

impl Rows {
    /// Runs each partition of `input` in a task, so a chain of shared subplans needs no deep stack.
    pub async fn collect_all(
        input: Plan,
        schema: SchemaRef,
        metrics: SpillMetrics,
        task: Arc<TaskContext>,
    ) -> Result<Vec<Self>> {
        let spills = SpillManager::new(task.runtime_env(), metrics, schema);
        let partitions = (0..input.output_partitioning().partition_count()).map(|partition| {
            let rows = Self::collect(input.clone(), partition, spills.clone(), task.clone());
            let rows = SpawnedTask::spawn(rows).join_unwind();
            async {
                rows.await
                    .map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
            }
        });
        try_join_all(partitions).await
    }

    async fn collect(
        input: Plan,
        partition: usize,
        spills: SpillManager,
        task: Arc<TaskContext>,
    ) -> Result<Self> {
        let limit = match task.memory_pool().memory_limit() {
            _ if !task.runtime_env().disk_manager.tmp_files_enabled() => usize::MAX,
            MemoryLimit::Finite(limit) => limit,
            MemoryLimit::Infinite | MemoryLimit::Unknown => default_memory_limit(),
        };
        let most = limit / SHARE_OF_LIMIT / input.output_partitioning().partition_count();
        let memory = MemoryConsumer::new(CONSUMER).register(task.memory_pool());
        // An aggregate's batches are slices of the same buffers.
        let mut counter = RecordBatchMemoryCounter::new();
        let (mut batches, mut file) = (Vec::new(), None);
        let mut input = input.execute(partition, task.clone())?;
        while let Some(batch) = input.try_next().await? {
            let batch = with_schema(&batch, spills.schema())?;
            if file.is_none() {
                let bytes = counter.count_batch(&batch);
                // However many shared subplans there are, they leave half of the pool.
                let has_room = task.memory_pool().reserved() + bytes <= limit / 2;
                if has_room && memory.size() + bytes <= most && memory.try_grow(bytes).is_ok() {
                    batches.push(batch);
                    continue;
                }
            }
            let file = match &mut file {
                Some(file) => file,
                None => file.insert(spills.create_in_progress_file(CONSUMER)?),
            };
            for batch in batches.drain(..).chain([batch]) {
                file.append_batch(&batch)?;
            }
            memory.free();
        }
        Ok(Self {
            batches,
            _memory: memory,
            file: file.map(|mut file| file.finish()).transpose()?.flatten(),
            spills,
        })
    }

    pub fn read(&self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        Ok(match self.file.clone() {
            Some(file) => self.spills.read_spill_as_stream(file, None)?.boxed(),
            None => stream::iter(self.batches.clone()).map(Ok).boxed(),
        })
    }
}

/// The input was planned as a query of its own, whose strings may come out in another type.
fn with_schema(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| cast(column, field.data_type()));
    let columns = columns.collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &options,
    )?)
}
