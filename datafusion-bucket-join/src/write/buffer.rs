//! Rows in memory, to be handed out target by target.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{interleave_record_batch, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

use super::route::Target;

/// Rows of one target.
pub(super) type Chunk = (Target, RecordBatch);

/// Neighbouring rows of one batch that share a target.
struct Piece {
    target: Target,
    batch: usize,
    rows: std::ops::Range<u32>,
}

#[derive(Default)]
pub(super) struct Buffer {
    batches: Vec<RecordBatch>,
    /// The mean size of a row in each batch.
    row_bytes: Vec<usize>,
    pieces: Vec<Piece>,
    batch_bytes: usize,
}

impl Buffer {
    /// Keeps a copy of `batch` that is sorted by `targets`. The copy also lets go of any larger
    /// buffer that `batch` is a slice of.
    pub fn push(&mut self, batch: &RecordBatch, targets: &[Target]) -> Result<()> {
        let mut order: Vec<u32> = (0..targets.len() as u32).collect();
        order.sort_by_key(|&row| targets[row as usize]);
        let mut start = 0;
        for rows in order.chunk_by(|&a, &b| targets[a as usize] == targets[b as usize]) {
            let end = start + rows.len() as u32;
            self.pieces.push(Piece {
                target: targets[rows[0] as usize],
                batch: self.batches.len(),
                rows: start..end,
            });
            start = end;
        }
        let order = UInt32Array::from(order);
        let sort = |column| Ok(compact(take(column, &order, None)?));
        let columns = batch.columns().iter().map(|column| sort(column.as_ref()));
        let batch = RecordBatch::try_new(batch.schema(), columns.collect::<Result<_>>()?)?;
        let bytes = batch.get_array_memory_size();
        self.batch_bytes += bytes;
        self.row_bytes.push(bytes / targets.len().max(1) + 1);
        self.batches.push(batch);
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.batch_bytes + self.pieces.capacity() * size_of::<Piece>()
    }

    /// Chunks of about `chunk_bytes` in the order of their targets. A target's rows keep their order.
    pub fn into_chunks(mut self, chunk_bytes: usize) -> impl Iterator<Item = Result<Chunk>> {
        self.pieces
            .sort_unstable_by_key(|piece| (piece.target, piece.batch));
        let mut pieces = self.pieces.into_iter().peekable();
        std::iter::from_fn(move || {
            let target = pieces.peek()?.target;
            let (mut sources, mut rows, mut room) = (Vec::new(), Vec::new(), chunk_bytes);
            while room > 0
                && let Some(piece) = pieces.peek_mut().filter(|piece| piece.target == target)
            {
                let row_bytes = self.row_bytes[piece.batch];
                let count = room.div_ceil(row_bytes).min(piece.rows.len());
                let taken = piece.rows.by_ref().take(count);
                rows.extend(taken.map(|row| (sources.len(), row as usize)));
                sources.push(&self.batches[piece.batch]);
                room = room.saturating_sub(count * row_bytes);
                if piece.rows.is_empty() {
                    pieces.next();
                }
            }
            let chunk = interleave_record_batch(&sources, &rows);
            Some(chunk.map(|rows| (target, rows)).map_err(Into::into))
        })
    }
}

fn compact(column: ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()),
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        _ => column,
    }
}
