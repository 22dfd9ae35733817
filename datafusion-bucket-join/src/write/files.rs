//! Encodes and uploads a few files at a time.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::JoinSet;
use datafusion::common::{DataFusionError, Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use object_store::ObjectStore;
use object_store::buffered::BufWriter;
use object_store::path::Path;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

use super::encoding::Encoding;

/// Smaller row groups compress and scan badly, so memory goes to fewer files instead.
const GOOD_ROW_GROUP_BYTES: usize = 32 << 20;
const MIN_ROW_GROUP_BYTES: usize = 1 << 20;
/// Lets the next file start while this one's last chunks are encoded.
const QUEUED_CHUNKS: usize = 16;
const PARTS_IN_FLIGHT: usize = 2;

pub(super) struct FileWriters {
    store: Arc<dyn ObjectStore>,
    encoding: Arc<Encoding>,
    reservation: MemoryReservation,
    at_once: usize,
    row_group_bytes: usize,
    part_bytes: usize,
    tasks: JoinSet<Result<()>>,
    current: Option<mpsc::Sender<RecordBatch>>,
}

impl FileWriters {
    /// Writers whose row groups in progress take `bytes` in all.
    pub fn new(
        store: Arc<dyn ObjectStore>,
        encoding: Arc<Encoding>,
        bytes: usize,
        context: &TaskContext,
    ) -> Self {
        let at_once = (bytes / GOOD_ROW_GROUP_BYTES).max(1);
        let options = &context.session_config().options().execution;
        let consumer = MemoryConsumer::new("BucketedTableSink(files)").with_can_spill(true);
        Self {
            store,
            encoding,
            reservation: consumer.register(context.memory_pool()),
            at_once,
            row_group_bytes: bytes / at_once,
            part_bytes: options.objectstore_writer_buffer_size,
            tasks: JoinSet::new(),
            current: None,
        }
    }

    /// Ends the current file, and starts one at `path`.
    pub async fn start(&mut self, path: Path) -> Result<()> {
        self.current = None;
        while self.tasks.len() >= self.at_once {
            self.join_next().await?;
        }
        let (sender, chunks) = mpsc::channel(QUEUED_CHUNKS);
        let upload = BufWriter::with_capacity(self.store.clone(), path.clone(), self.part_bytes);
        let file = File {
            upload: upload.with_max_concurrency(PARTS_IN_FLIGHT),
            reservation: self.reservation.new_empty(),
            row_group_bytes: self.row_group_bytes,
        };
        let encoding = self.encoding.clone();
        self.tasks.spawn(async move {
            let written = file.write(&encoding, chunks).await;
            written.map_err(|error| error.context(format!("cannot write {path}")))
        });
        self.current = Some(sender);
        Ok(())
    }

    /// Adds `rows` to the current file.
    pub async fn write(&mut self, rows: RecordBatch) -> Result<()> {
        if let Some(file) = &self.current
            && file.send(rows).await.is_ok()
        {
            return Ok(());
        }
        self.finish().await?;
        internal_err!("no file of the bucketed table is being written")
    }

    /// Waits for all files, even after one has failed, so that none appears after a clean-up.
    pub async fn finish(&mut self) -> Result<()> {
        self.current = None;
        let mut result = Ok(());
        while !self.tasks.is_empty() {
            result = result.and(self.join_next().await);
        }
        result
    }

    async fn join_next(&mut self) -> Result<()> {
        let joined = self.tasks.join_next().await.unwrap_or(Ok(Ok(())));
        joined.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
    }
}

struct File {
    upload: BufWriter,
    reservation: MemoryReservation,
    row_group_bytes: usize,
}

impl File {
    async fn write(
        mut self,
        encoding: &Encoding,
        chunks: mpsc::Receiver<RecordBatch>,
    ) -> Result<()> {
        if let Err(error) = self.encode(encoding, chunks).await {
            // The first error is the one worth reporting.
            let _ = self.upload.abort().await;
            return Err(error);
        }
        Ok(self.upload.shutdown().await?)
    }

    async fn encode(
        &mut self,
        encoding: &Encoding,
        mut chunks: mpsc::Receiver<RecordBatch>,
    ) -> Result<()> {
        let mut parquet = encoding.writer()?;
        while let Some(rows) = chunks.recv().await {
            parquet.write(&rows)?;
            let bytes = parquet.memory_size();
            let fits = bytes < self.row_group_bytes && self.reservation.try_resize(bytes).is_ok();
            if !fits && parquet.in_progress_size() >= MIN_ROW_GROUP_BYTES {
                parquet.flush()?;
            }
            let encoded = std::mem::take(parquet.inner_mut());
            if !encoded.is_empty() {
                self.upload.put(encoded.into()).await?;
            }
        }
        Ok(self.upload.put(parquet.into_inner()?.into()).await?)
    }
}
