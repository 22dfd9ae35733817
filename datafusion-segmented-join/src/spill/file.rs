//! Spill files. One writer keeps one file, whatever the number of partitions, so that a join with
//! hundreds of them needs few file descriptors. Each *piece* in it is a whole Arrow IPC stream of one
//! batch, and a *run* is a list of pieces.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::ipc::reader::StreamDecoder;
use datafusion::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::execution::{SpillFile, TaskContext, async_try_stream};
use datafusion::physical_plan::metrics::SpillMetrics;
use futures::{StreamExt, TryStreamExt};

use crate::gather::compact;
use crate::join::{Batches, JoinContext};
use crate::memory::{batch_bytes, slices};

#[derive(Clone)]
struct Piece {
    /// The file is deleted when its last piece is dropped.
    file: Arc<dyn SpillFile>,
    offset: u64,
    len: usize,
}

#[derive(Clone, Default)]
pub struct Run {
    pieces: Vec<Piece>,
    rows: usize,
    bytes: usize,
}

impl Run {
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The size of the rows in memory.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn append(&mut self, other: Self) {
        self.pieces.extend(other.pieces);
        self.rows += other.rows;
        self.bytes += other.bytes;
    }

    /// The batches as they were written. Their writers must have finished.
    pub fn read(&self) -> Batches {
        let pieces = self.pieces.clone();
        let batches = async_try_stream(|mut emitter| async move {
            for piece in pieces {
                emitter.emit(piece.read().await?).await;
            }
            Ok(())
        });
        batches
            .map_err(|error: DataFusionError| error.context("Reading a join's spill file failed"))
            .boxed()
    }
}

impl Piece {
    async fn read(&self) -> Result<RecordBatch> {
        let mut bytes = Vec::with_capacity(self.len);
        if let Some(path) = self.file.path() {
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start(self.offset))?;
            file.take(self.len as u64).read_to_end(&mut bytes)?;
        } else {
            let mut parts = self.file.read_stream()?;
            while let Some(part) = parts.try_next().await? {
                bytes.extend_from_slice(&part);
            }
        }
        let batch = StreamDecoder::new().decode(&mut Buffer::from_vec(bytes))?;
        batch.ok_or_else(|| exec_datafusion_err!("the file is cut short"))
    }
}

struct OpenFile {
    file: Arc<dyn SpillFile>,
    writer: Box<dyn datafusion::execution::SpillWriter>,
    len: u64,
}

/// Creates its file when the first batch comes.
pub struct SpillWriter {
    task: Arc<TaskContext>,
    metrics: SpillMetrics,
    open: Option<OpenFile>,
}

impl SpillWriter {
    pub fn new(cx: &JoinContext) -> Self {
        Self::for_task(cx.task.clone(), cx.metrics.spill.clone())
    }

    pub fn for_task(task: Arc<TaskContext>, metrics: SpillMetrics) -> Self {
        Self {
            task,
            metrics,
            open: None,
        }
    }

    /// Adds `batch` to `run`. All its buffers are written, so it should be compact.
    pub fn write(&mut self, batch: &RecordBatch, run: &mut Run) -> Result<()> {
        let bytes = batch_bytes(batch);
        let piece = self.write_piece(batch, bytes).map_err(spilling_failed)?;
        self.metrics.spilled_rows.add(batch.num_rows());
        self.metrics.spilled_bytes.add(piece.len);
        run.append(Run {
            pieces: vec![piece],
            rows: batch.num_rows(),
            bytes,
        });
        Ok(())
    }

    pub fn finish(&mut self) -> Result<()> {
        self.close().map_err(spilling_failed)
    }

    fn close(&mut self) -> Result<()> {
        let Some(mut open) = self.open.take() else {
            return Ok(());
        };
        open.writer.flush()?;
        open.writer.finish()
    }

    fn write_piece(&mut self, batch: &RecordBatch, bytes: usize) -> Result<Piece> {
        let compression = self.task.session_config().spill_compression().into();
        let options = IpcWriteOptions::default().try_with_compression(compression)?;
        let encoded = Vec::with_capacity(bytes + bytes / 8 + 1024);
        let mut encoder = StreamWriter::try_new_with_options(encoded, batch.schema_ref(), options)?;
        encoder.write(batch)?;
        let encoded = encoder.into_inner()?;

        let open = match &mut self.open {
            Some(open) => open,
            none => {
                let file = self
                    .task
                    .runtime_env()
                    .disk_manager
                    .create_tmp_file("spilling a join")?;
                self.metrics.spill_file_count.add(1);
                none.insert(OpenFile {
                    writer: file.open_writer()?,
                    file,
                    len: 0,
                })
            }
        };
        open.writer.write_all(&encoded)?;
        let piece = Piece {
            file: open.file.clone(),
            offset: open.len,
            len: encoded.len(),
        };
        open.len += encoded.len() as u64;
        // An application's own kind of file can be read only from its start.
        if piece.file.path().is_none() {
            self.close()?;
        }
        Ok(piece)
    }
}

fn spilling_failed(error: DataFusionError) -> DataFusionError {
    error.context("Spilling a join to disk failed")
}

/// Writes one run after another, in pieces of a bounded size.
pub struct RunWriter {
    writer: SpillWriter,
    piece_bytes: usize,
    runs: Vec<Run>,
    current: Run,
}

impl RunWriter {
    pub fn new(cx: &JoinContext, piece_bytes: usize) -> Self {
        Self {
            writer: SpillWriter::new(cx),
            piece_bytes,
            runs: Vec::new(),
            current: Run::default(),
        }
    }

    pub fn append(&mut self, batch: &RecordBatch) -> Result<()> {
        for slice in slices(batch, usize::MAX, self.piece_bytes) {
            self.writer.write(&compact(&slice)?, &mut self.current)?;
        }
        Ok(())
    }

    pub fn end_run(&mut self) {
        if self.current.rows > 0 {
            self.runs.push(std::mem::take(&mut self.current));
        }
    }

    /// The runs that have ended, ready to be read.
    pub fn finish(&mut self) -> Result<Vec<Run>> {
        self.writer.finish()?;
        Ok(std::mem::take(&mut self.runs))
    }
}
