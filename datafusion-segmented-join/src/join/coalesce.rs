//! Merges small batches into larger ones, in order. Well-filled batches pass without a copy.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;

use super::Limits;
use crate::gather::{Buffers, merge_batches};
use crate::memory::batch_bytes;

/// A small batch may pin a whole page of its source, so only this many wait unmerged.
const MAX_PENDING: usize = 32;

pub struct Coalescer {
    limits: Limits,
    pending: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl Coalescer {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            pending: Vec::new(),
            rows: 0,
            bytes: 0,
        }
    }

    /// Takes `batch`, and returns the batches that are ready.
    pub fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        let rows = batch.num_rows();
        if rows == 0 {
            return Ok(Vec::new());
        }
        let bytes = if self.is_filled(rows, 0) {
            0
        } else {
            batch_bytes(&batch)
        };
        if self.is_filled(rows, bytes) {
            let mut ready = self.flush()?;
            ready.push(batch);
            return Ok(ready);
        }
        let overfull =
            self.rows + rows > self.limits.rows || self.bytes + bytes > self.limits.bytes;
        let mut ready = if overfull { self.flush()? } else { Vec::new() };
        self.pending.push(batch);
        self.rows += rows;
        self.bytes += bytes;
        if self.rows == self.limits.rows {
            ready.extend(self.flush()?);
        } else if self.pending.len() == MAX_PENDING {
            self.pending = merge_batches(&self.pending, Buffers::Compact)?;
            // Either enough has come together, or the types hold no more rows in one batch.
            if self.pending.len() > 1 || self.is_filled(self.rows, self.bytes) {
                ready.extend(self.take());
            }
        }
        Ok(ready)
    }

    pub fn flush(&mut self) -> Result<Vec<RecordBatch>> {
        let pending = self.take();
        match pending.len() {
            0 | 1 => Ok(pending),
            _ => Ok(merge_batches(&pending, Buffers::MayShare)?),
        }
    }

    pub fn pending_rows(&self) -> usize {
        self.rows
    }

    fn is_filled(&self, rows: usize, bytes: usize) -> bool {
        4 * rows >= self.limits.rows || 4 * bytes >= self.limits.bytes
    }

    fn take(&mut self) -> Vec<RecordBatch> {
        (self.rows, self.bytes) = (0, 0);
        std::mem::take(&mut self.pending)
    }
}
