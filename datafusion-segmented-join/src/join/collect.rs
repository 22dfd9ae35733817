//! Reads the build input, from all its partitions at once, until it is a table or on disk.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::common::{DataFusionError, Result, resources_datafusion_err};
use futures::StreamExt;
use parking_lot::Mutex;

use super::{Batches, Chunk, Coalescer, JoinContext, Limits, Resident};
use crate::gather::{BatchGatherer, Buffers};
use crate::memory::Budget;
use crate::spill::{BuildSpill, SpillWriter, Spilled};
use crate::table::{Index, MAX_TABLE_ROWS};
use crate::tasks::{cooperate, in_parallel};

/// Where only keys matter, duplicates are first looked for at this many rows.
const FIRST_DEDUPLICATION: usize = 64 << 10;
/// After a search that found few, the next waits for this many times the rows.
const DEDUPLICATION_BACKOFF: usize = 16;

/// The build side, ready to be probed.
#[derive(Clone)]
pub struct Build {
    pub resident: Arc<Resident>,
    pub spilled: Option<Arc<Spilled>>,
    pub budget: Arc<Budget>,
    /// How many partitions probe this build, each on its own.
    pub shared_by: usize,
}

pub struct Collector {
    cx: JoinContext,
    budget: Arc<Budget>,
    /// How many tasks read, build or probe at once.
    tasks: usize,
    shared_by: usize,
    /// The build's size in memory, if it is known.
    expected_bytes: Option<usize>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Rows that have not been partitioned. Without a spill, that is all of them.
    chunks: Vec<Chunk>,
    rows: usize,
    bytes: usize,
    rows_when_deduplicated: usize,
    next_deduplication: usize,
    spill: Option<Arc<BuildSpill>>,
}

impl State {
    fn add(&mut self, chunks: Vec<Chunk>) {
        self.rows += chunks
            .iter()
            .map(|chunk| chunk.batch.num_rows())
            .sum::<usize>();
        self.bytes += chunks.iter().map(|chunk| chunk.bytes).sum::<usize>();
        self.chunks.extend(chunks);
    }

    /// The oldest chunks, until they come to `bytes`.
    fn take(&mut self, bytes: usize) -> Vec<Chunk> {
        let (mut count, mut taken) = (0, 0);
        while count < self.chunks.len() && taken < bytes {
            taken += self.chunks[count].bytes;
            self.rows -= self.chunks[count].batch.num_rows();
            count += 1;
        }
        self.bytes -= taken;
        self.chunks.drain(..count).collect()
    }
}

impl Collector {
    pub fn new(cx: JoinContext, budget: Arc<Budget>) -> Self {
        let state = Mutex::new(State {
            next_deduplication: FIRST_DEDUPLICATION,
            ..State::default()
        });
        Self {
            cx,
            budget,
            tasks: 1,
            shared_by: 1,
            expected_bytes: None,
            state,
        }
    }

    pub fn with_tasks(self, tasks: usize) -> Self {
        Self {
            tasks: tasks.max(1),
            ..self
        }
    }

    pub fn shared_by(self, partitions: usize) -> Self {
        Self {
            shared_by: partitions,
            ..self
        }
    }

    pub fn expecting(self, bytes: usize) -> Self {
        Self {
            expected_bytes: Some(bytes),
            ..self
        }
    }

    pub async fn collect(self, inputs: Vec<Batches>) -> Result<Build> {
        if self.cx.depth == 0 && self.cx.test_mode.forced_allowance().is_some() {
            self.start_spilling(resources_datafusion_err!("spilling is forced"))?;
        }
        let this = Arc::new(self);
        let readers = inputs
            .into_iter()
            .enumerate()
            .map(|(source, input)| this.clone().read(input, source));
        let readers: Vec<_> = readers.collect();
        in_parallel(readers).await?;

        let spill = this.state.lock().spill.clone();
        let (chunks, spilled) = match spill {
            None => (this.state.lock().take(usize::MAX), None),
            Some(spill) => {
                let mut writer = SpillWriter::new(&this.cx);
                this.partition_chunks(1, &mut writer).await?;
                writer.finish()?;
                spill.finish()
            }
        };
        let resident = Resident::build(&this.cx, &this.budget, chunks, this.tasks).await?;
        Ok(Build {
            resident: Arc::new(resident),
            spilled: spilled.map(Arc::new),
            budget: this.budget.clone(),
            shared_by: this.shared_by,
        })
    }

    async fn read(self: Arc<Self>, mut input: Batches, source: usize) -> Result<()> {
        let rows = self.cx.batch.rows.min(self.cx.segment_rows());
        let mut coalescer = Coalescer::new(Limits {
            rows,
            ..self.cx.batch
        });
        let mut writer = SpillWriter::new(&self.cx);
        let mut is_done = false;
        while !is_done {
            let batch = input.next().await.transpose()?;
            is_done = batch.is_none();
            let timers = self.cx.metrics.time_build();
            let ready = match batch {
                Some(batch) => coalescer.push(self.without_useless_nulls(batch)?)?,
                None => coalescer.flush()?,
            };
            drop(timers);
            for batch in ready {
                self.keep(batch, source).await?;
                self.partition_chunks(usize::MAX, &mut writer).await?;
            }
            cooperate().await;
        }
        writer.finish()
    }

    fn without_useless_nulls(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let spec = &self.cx.spec;
        if spec.null_keys_can_match() || spec.emits_unmatched_build_rows() {
            return Ok(batch);
        }
        Ok(match spec.build.keys(&batch).without_nulls(|_| true) {
            Some(valid) => {
                filter_record_batch(&batch, &BooleanArray::new(valid.into_inner(), None))?
            }
            None => batch,
        })
    }

    async fn keep(&self, batch: RecordBatch, source: usize) -> Result<()> {
        let timers = self.cx.metrics.time_build();
        let (chunk, mut refusal) = Chunk::admit(&self.cx, &self.budget, batch, source)?;
        drop(timers);
        let suspects = {
            let mut state = self.state.lock();
            state.add(vec![chunk]);
            if state.rows > MAX_TABLE_ROWS {
                refusal = Some(resources_datafusion_err!(
                    "one table holds at most {MAX_TABLE_ROWS} rows"
                ));
            }
            let is_due = state.rows >= state.next_deduplication
                || refusal.is_some() && state.rows >= 2 * state.rows_when_deduplicated;
            let deduplicate = is_due && state.spill.is_none() && self.cx.spec.needs_only_keys();
            deduplicate.then(|| state.take(usize::MAX))
        };
        if let Some(chunks) = suspects {
            refusal = self.deduplicate(chunks, refusal).await?;
        }
        refusal.map_or(Ok(()), |refusal| self.start_spilling(refusal))
    }

    /// Puts back one row for each key, if that is many fewer. Returns the refusal that still stands.
    async fn deduplicate(
        &self,
        mut chunks: Vec<Chunk>,
        mut refusal: Option<DataFusionError>,
    ) -> Result<Option<DataFusionError>> {
        let batches: Vec<_> = chunks.iter().map(|chunk| chunk.batch.clone()).collect();
        let mut rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let table = self.cx.build_table(batches, 1, &self.budget).await?;
        let distinct = table
            .index
            .as_ref()
            .map_or(Vec::new(), Index::distinct_rows);
        let mut next = rows.saturating_mul(DEDUPLICATION_BACKOFF);
        if 2 * distinct.len() <= rows {
            let segments = table.segments.iter().map(|segment| &segment.batch);
            let gatherer =
                BatchGatherer::new(&self.cx.spec.build.schema, segments, Buffers::Compact);
            let parts = distinct
                .chunks(self.cx.batch.rows)
                .map(|rows| gatherer.gather(table.picks(rows)));
            let batches = parts.collect::<Result<Vec<_>, _>>()?;
            (chunks, refusal, rows, next) = (Vec::new(), None, distinct.len(), 4 * distinct.len());
            for batch in batches.into_iter().flatten() {
                let (admitted, refused) = Chunk::admit(&self.cx, &self.budget, batch, 0)?;
                chunks.push(admitted);
                refusal = refusal.or(refused);
            }
        }
        let mut state = self.state.lock();
        state.add(chunks);
        state.rows_when_deduplicated = rows;
        state.next_deduplication = next.max(FIRST_DEDUPLICATION);
        Ok(refusal)
    }

    fn start_spilling(&self, refusal: DataFusionError) -> Result<()> {
        if let Some(obstacle) = self.cx.cannot_spill {
            return Err(refusal.context(format!(
                "The build side of a join does not fit in memory, and {obstacle}"
            )));
        }
        self.state.lock().spill.get_or_insert_with(|| {
            let (cx, budget) = (self.cx.clone(), self.budget.clone());
            Arc::new(BuildSpill::start(
                cx,
                budget,
                self.tasks,
                self.shared_by,
                self.expected_bytes,
            ))
        });
        Ok(())
    }

    /// Once spilling, partitions the waiting chunks, a bufferful at a time, while they come to a
    /// bufferful or to `at_least` bytes.
    async fn partition_chunks(&self, at_least: usize, writer: &mut SpillWriter) -> Result<()> {
        loop {
            let (spill, chunks) = {
                let mut state = self.state.lock();
                let Some(spill) = state.spill.clone() else {
                    return Ok(());
                };
                let bufferful = spill.fan_out().buffer_bytes;
                if state.bytes < bufferful.min(at_least) {
                    return Ok(());
                }
                (spill, state.take(bufferful))
            };
            spill.partition(chunks, writer)?;
            tokio::task::yield_now().await;
        }
    }
}
