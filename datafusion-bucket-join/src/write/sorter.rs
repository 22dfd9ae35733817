//! Brings the rows of each target together, in bounded memory.
//!
//! A writer for each of 1,000 buckets would hold 1,000 row groups. Instead rows are buffered, a
//! full buffer is spilled as a run that is sorted by target, and the runs are merged.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::SpillMetrics;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::buffer::{Buffer, Chunk};
use super::route::Target;

/// Each run that is merged holds an open file and a chunk. With this many, the rows so far are
/// written out, and each target gets another file for the rest.
const MAX_RUNS: usize = 64;
/// The chunks that a merge holds then take a quarter of the buffer's memory.
const CHUNKS_PER_BUFFER: usize = 4 * MAX_RUNS;
const MIN_CHUNK_BYTES: usize = 16 << 10;

type Run = BoxStream<'static, Result<Chunk>>;

pub(super) struct Sorter {
    buffer: Buffer,
    buffer_bytes: usize,
    reservation: MemoryReservation,
    /// `None` if the session may not use the disk.
    spills: Option<SpillManager>,
    runs: Vec<Run>,
}

impl Sorter {
    pub fn new(
        schema: SchemaRef,
        buffer_bytes: usize,
        metrics: SpillMetrics,
        context: &TaskContext,
    ) -> Self {
        let runtime = context.runtime_env();
        let spills = SpillManager::new(runtime.clone(), metrics, schema)
            .with_compression_type(context.session_config().spill_compression());
        let consumer = MemoryConsumer::new("BucketedTableSink(rows)").with_can_spill(true);
        Self {
            buffer: Buffer::default(),
            buffer_bytes,
            reservation: consumer.register(context.memory_pool()),
            spills: runtime.disk_manager.tmp_files_enabled().then_some(spills),
            runs: Vec::new(),
        }
    }

    /// Takes the rows of `batch`, and says whether there is room for more without a [`Self::drain`].
    pub fn push(&mut self, batch: &RecordBatch, targets: &[Target]) -> Result<bool> {
        self.buffer.push(batch, targets)?;
        let bytes = self.buffer.bytes();
        // While other operators fill the pool, a run for each batch would end in countless files.
        let is_granted =
            self.reservation.try_resize(bytes).is_ok() || bytes < self.buffer_bytes / 4;
        if is_granted && bytes < self.buffer_bytes {
            return Ok(true);
        }
        self.spill()?;
        Ok(self.spills.is_some() && self.runs.len() < MAX_RUNS)
    }

    /// All rows so far, in the order of their targets.
    pub async fn drain(&mut self) -> Result<Merge> {
        if self.runs.is_empty() {
            let chunks = self.take_chunks();
            self.runs.push(stream::iter(chunks).boxed());
        } else {
            self.spill()?;
        }
        let mut heads = Vec::new();
        for mut run in std::mem::take(&mut self.runs) {
            heads.extend(run.try_next().await?.map(|chunk| (chunk, run)));
        }
        Ok(Merge { heads })
    }

    fn take_chunks(&mut self) -> impl Iterator<Item = Result<Chunk>> + use<> {
        let chunk_bytes = (self.buffer_bytes / CHUNKS_PER_BUFFER).max(MIN_CHUNK_BYTES);
        std::mem::take(&mut self.buffer).into_chunks(chunk_bytes)
    }

    fn spill(&mut self) -> Result<()> {
        let Some(spills) = self.spills.clone() else {
            return Ok(());
        };
        let mut file = spills.create_in_progress_file("writing a bucketed table")?;
        let mut targets = Vec::new();
        for chunk in self.take_chunks() {
            let (target, rows) = chunk?;
            file.append_batch(&rows)?;
            targets.push(target);
        }
        if let Some(file) = file.finish()? {
            let batches = spills.read_spill_as_stream_unbuffered(file, None)?;
            let run = stream::iter(targets).zip(batches);
            self.runs
                .push(run.map(|(target, rows)| Ok((target, rows?))).boxed());
        }
        Ok(())
    }
}

/// Merges runs. Of two chunks with one target, that of the earlier run comes first.
pub(super) struct Merge {
    heads: Vec<(Chunk, Run)>,
}

impl Merge {
    pub async fn next(&mut self) -> Result<Option<Chunk>> {
        let Some(first) = (0..self.heads.len()).min_by_key(|&run| self.heads[run].0.0) else {
            return Ok(None);
        };
        let (head, run) = &mut self.heads[first];
        Ok(Some(match run.try_next().await? {
            Some(next) => std::mem::replace(head, next),
            None => self.heads.remove(first).0,
        }))
    }
}
