//! Sorts a whole input into piles that are read one after another, in memory or else on disk.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::metrics::SpillMetrics;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};

use crate::gather::{Addresses, BatchGatherer, Buffers};
use crate::memory::{batch_bytes, pool_limit, slices};
use crate::spill::{Run, SpillWriter};

const SHIFT: u32 = 13;
/// Enough that a join takes a piece without copying it again.
const PIECE_ROWS: usize = 2560;
const MIN_STAGED_BYTES: usize = 64 << 10;
const MAX_STAGED_BYTES: usize = 16 << 20;
/// All tasks together stage at most this share of the memory limit.
const STAGED_SHARE: usize = 16;
/// Piles stay in memory until the pool is full to this share; the rest is for their readers.
const RESIDENT_SHARE: usize = 4;
/// Bounds the addresses that many tiny batches take.
const BYTES_PER_BATCH: usize = 256;

/// The rows that went to one place.
#[derive(Default)]
pub struct Pile {
    resident: Vec<(RecordBatch, MemoryReservation)>,
    spilled: Run,
}

impl Pile {
    /// Adds the rows of `other`.
    pub fn append(&mut self, other: Self) {
        self.resident.extend(other.resident);
        self.spilled.append(other.spilled);
    }

    /// The rows, whose memory is given back as they are read.
    pub fn read(self) -> BoxStream<'static, Result<RecordBatch>> {
        let resident = self.resident.into_iter().map(|(batch, _)| Ok(batch));
        stream::iter(resident).chain(self.spilled.read()).boxed()
    }
}

/// One task's share of the sorting.
pub struct Scatter {
    task: Arc<TaskContext>,
    staged: Vec<RecordBatch>,
    staged_rows: usize,
    staged_bytes: MemoryReservation,
    max_staged_bytes: usize,
    /// The addresses of each pile's staged rows.
    addresses: Vec<Vec<u32>>,
    piles: Vec<Pile>,
    writer: SpillWriter,
}

impl Scatter {
    /// One of `tasks` that sort rows into `piles` piles at once, in the name of `consumer`.
    pub fn new(
        consumer: &str,
        task: Arc<TaskContext>,
        piles: usize,
        tasks: usize,
        metrics: SpillMetrics,
    ) -> Self {
        let share = pool_limit(&task).unwrap_or(usize::MAX) / STAGED_SHARE / tasks;
        Self {
            staged: Vec::new(),
            staged_rows: 0,
            staged_bytes: MemoryConsumer::new(consumer).register(task.memory_pool()),
            max_staged_bytes: share.clamp(MIN_STAGED_BYTES, MAX_STAGED_BYTES),
            addresses: vec![Vec::new(); piles],
            piles: (0..piles).map(|_| Pile::default()).collect(),
            writer: SpillWriter::for_task(task.clone(), metrics),
            task,
        }
    }

    /// Puts each row on the pile that `places` names for it, or drops it if there is no such pile.
    pub fn push(&mut self, batch: &RecordBatch, places: &[u32]) -> Result<()> {
        let mut places = places.iter();
        for slice in slices(batch, 1 << SHIFT, self.max_staged_bytes) {
            let (first, rows) = ((self.staged.len() as u32) << SHIFT, slice.num_rows());
            for (address, &place) in (first..first + rows as u32).zip(&mut places) {
                if let Some(addresses) = self.addresses.get_mut(place as usize) {
                    addresses.push(address);
                }
            }
            self.staged_rows += rows;
            self.staged_bytes
                .grow(batch_bytes(&slice) + size_of::<u32>() * rows + BYTES_PER_BATCH);
            self.staged.push(slice);
            if self.staged_rows >= PIECE_ROWS * self.piles.len()
                || self.staged_bytes.size() >= self.max_staged_bytes
            {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// The piles, ready to be read.
    pub fn finish(mut self) -> Result<Vec<Pile>> {
        self.flush()?;
        self.writer.finish()?;
        Ok(self.piles)
    }

    fn flush(&mut self) -> Result<()> {
        let staged = std::mem::take(&mut self.staged);
        let Some(first) = staged.first() else {
            return Ok(());
        };
        let gatherer = BatchGatherer::new(first.schema_ref(), &staged, Buffers::Compact);
        let batch_size = self.task.session_config().batch_size();
        for pile in 0..self.piles.len() {
            let mut addresses = std::mem::take(&mut self.addresses[pile]);
            for rows in addresses.chunks(batch_size.max(1)) {
                for piece in gatherer.gather(Addresses::new(rows, SHIFT))? {
                    self.keep(pile, piece)?;
                }
            }
            addresses.clear();
            self.addresses[pile] = addresses;
        }
        self.staged_rows = 0;
        self.staged_bytes.free();
        Ok(())
    }

    fn keep(&mut self, pile: usize, piece: RecordBatch) -> Result<()> {
        let (bytes, pile) = (piece.get_array_memory_size(), &mut self.piles[pile]);
        let held = self.staged_bytes.new_empty();
        if self.task.runtime_env().disk_manager.tmp_files_enabled() {
            let is_crowded = pool_limit(&self.task).is_some_and(|limit| {
                self.task.memory_pool().reserved() + bytes > limit / RESIDENT_SHARE
            });
            if is_crowded || held.try_grow(bytes).is_err() {
                return self.writer.write(&piece, &mut pile.spilled);
            }
        } else {
            held.try_grow(bytes)?;
        }
        pile.resident.push((piece, held));
        Ok(())
    }
}
