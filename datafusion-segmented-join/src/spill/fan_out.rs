//! Splits rows into hash partitions.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::NullBuffer;
use datafusion::common::Result;

use crate::gather::{Addresses, BatchGatherer, Buffers, is_valid};
use crate::join::{JoinContext, Side};
use crate::memory::{Budget, batch_bytes, slices};
use crate::table::mix;

/// Below this, writing and reading a piece costs more than its bytes do.
const MIN_PIECE_BYTES: usize = 32 << 10;
const MIN_PARTITIONS: usize = 8;
const MAX_PARTITIONS: usize = 256;
const MAX_BUFFER_BYTES: usize = 16 << 20;
/// Rows are addressed within a buffer as they are in a table.
const SHIFT: u32 = 13;

/// How one level of spilling partitions its rows.
#[derive(Clone, Copy)]
pub struct FanOut {
    /// Hash partitions. One more, numbered `count`, takes the NULL build keys of a `NOT IN`.
    pub count: usize,
    /// How much a task collects before it partitions and writes it.
    pub buffer_bytes: usize,
    seed: u64,
    hash_mask: u64,
}

impl FanOut {
    pub fn new(
        cx: &JoinContext,
        allowance: usize,
        tasks: usize,
        expected_bytes: Option<usize>,
    ) -> Self {
        let table_share = Budget::table_share(allowance);
        let buffer_bytes = ((allowance - table_share) / tasks).clamp(1, MAX_BUFFER_BYTES);
        // Partitions of half what fits leave room for skew.
        let needed =
            expected_bytes.map_or(usize::MAX, |bytes| (2 * bytes).div_ceil(table_share.max(1)));
        Self {
            count: needed
                .min(buffer_bytes / MIN_PIECE_BYTES)
                .clamp(MIN_PARTITIONS, MAX_PARTITIONS),
            buffer_bytes,
            seed: mix(0xA409_3822_299F_31D0, cx.depth.into()),
            hash_mask: cx.test_mode.hash_mask(),
        }
    }

    pub fn piece_bytes(&self) -> usize {
        self.buffer_bytes / self.count
    }

    /// The partition of each row of `batch`, and which rows have no NULL in their key.
    pub fn partitions(&self, side: &Side, batch: &RecordBatch) -> (Vec<u64>, Option<NullBuffer>) {
        let keys = side.keys(batch);
        let mut hashes = vec![0; keys.rows];
        keys.hash(0..keys.rows, self.seed, &mut hashes);
        hashes
            .iter_mut()
            .for_each(|hash| *hash = (((*hash & self.hash_mask) >> 32) * self.count as u64) >> 32);
        (hashes, keys.without_nulls(|_| true))
    }
}

/// Batches whose rows are being sorted into partitions.
pub struct Sorter<'a> {
    fan_out: FanOut,
    side: &'a Side,
    batches: Vec<RecordBatch>,
    rows: Vec<Vec<u32>>,
    bytes: usize,
}

/// One row, as [`Sorter::add`] shows it.
#[derive(Clone, Copy)]
pub struct Placement {
    pub row: usize,
    pub partition: usize,
    pub has_null_key: bool,
}

impl<'a> Sorter<'a> {
    pub fn new(fan_out: FanOut, side: &'a Side) -> Self {
        Self {
            fan_out,
            side,
            batches: Vec::new(),
            rows: vec![Vec::new(); fan_out.count + 1],
            bytes: 0,
        }
    }

    /// Calls `route(placement, address, lists)` for each row, which pushes the address to the list of
    /// every partition that is to get the row.
    pub fn add(
        &mut self,
        batch: &RecordBatch,
        mut route: impl FnMut(Placement, u32, &mut [Vec<u32>]),
    ) {
        let (partitions, valid) = self.fan_out.partitions(self.side, batch);
        let mut row = 0;
        for slice in slices(batch, 1 << SHIFT, usize::MAX) {
            let first_address = (self.batches.len() as u32) << SHIFT;
            for address in first_address..first_address + slice.num_rows() as u32 {
                let (partition, has_null_key) = (partitions[row] as usize, !is_valid(&valid, row));
                route(
                    Placement {
                        row,
                        partition,
                        has_null_key,
                    },
                    address,
                    &mut self.rows,
                );
                row += 1;
            }
            self.batches.push(slice);
        }
        self.bytes += batch_bytes(batch);
    }

    /// Calls `take(partition, piece)` with compact pieces of each partition's rows, in their order,
    /// and starts afresh.
    pub fn drain(&mut self, mut take: impl FnMut(usize, RecordBatch) -> Result<()>) -> Result<()> {
        let batches = std::mem::take(&mut self.batches);
        let gatherer = BatchGatherer::new(&self.side.schema, &batches, Buffers::Compact);
        let total_rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let mean_row_bytes = std::mem::take(&mut self.bytes)
            .div_ceil(total_rows.max(1))
            .max(1);
        // A hot key must not make one piece of everything: a block is at least a piece.
        let piece_bytes = 2 * self
            .fan_out
            .piece_bytes()
            .max(MIN_PIECE_BYTES.min(self.fan_out.buffer_bytes));
        for (partition, rows) in self.rows.iter_mut().enumerate() {
            for rows in rows.chunks((piece_bytes / mean_row_bytes).max(1)) {
                for piece in gatherer.gather(Addresses::new(rows, SHIFT))? {
                    take(partition, piece)?;
                }
            }
            rows.clear();
        }
        Ok(())
    }
}
