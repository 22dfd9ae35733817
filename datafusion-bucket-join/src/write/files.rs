//! Encodes and uploads a few files at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, exec_err, internal_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::encoding::Encoding;
use crate::format::{Entry, Transaction};

/// Smaller row groups compress and scan badly, so memory goes to fewer files instead.
const GOOD_ROW_GROUP_BYTES: usize = 32 << 20;
const MIN_ROW_GROUP_BYTES: usize = 1 << 20;
/// S3 moves a file by copying it, which one request can do for up to 5 GB.
const FULL_FILE_BYTES: u64 = 2 << 30;
/// Lets the next file start while this one's last chunks are encoded.
const QUEUED_CHUNKS: usize = 16;
const PARTS_IN_FLIGHT: usize = 2;

/// Dropping this stops no task: each aborts its own upload when its rows break off.
pub(super) struct FileWriters {
    encoding: Arc<Encoding>,
    reservation: MemoryReservation,
    at_once: usize,
    row_group_bytes: usize,
    part_bytes: usize,
    tasks: FuturesUnordered<JoinHandle<Result<Entry>>>,
    /// Takes the current file's rows, then `None` for their end.
    current: Option<mpsc::Sender<Option<RecordBatch>>>,
    current_bytes: Arc<AtomicU64>,
    written: Vec<Entry>,
}

impl FileWriters {
    /// Writers whose row groups in progress take `bytes` in all.
    pub fn new(encoding: Arc<Encoding>, bytes: usize, context: &TaskContext) -> Self {
        let at_once = (bytes / GOOD_ROW_GROUP_BYTES).max(1);
        let options = &context.session_config().options().execution;
        let consumer = MemoryConsumer::new("BucketedTableSink(files)").with_can_spill(true);
        Self {
            encoding,
            reservation: consumer.register(context.memory_pool()),
            at_once,
            row_group_bytes: bytes / at_once,
            part_bytes: options.objectstore_writer_buffer_size,
            tasks: FuturesUnordered::new(),
            current: None,
            current_bytes: Arc::default(),
            written: Vec::new(),
        }
    }

    /// Ends the current file, and starts the one that is to have the relative `path`.
    pub async fn start(&mut self, path: String, transaction: &Transaction) -> Result<()> {
        self.leave_running(self.at_once - 1).await?;
        let folder = transaction.folder().clone();
        let (staged, guard) = transaction.stage(&path).await?;
        let (sender, chunks) = mpsc::channel(QUEUED_CHUNKS);
        let (store, target) = (folder.store.clone(), folder.path(&staged)?);
        let upload = BufWriter::with_capacity(store, target, self.part_bytes);
        (self.current, self.current_bytes) = (Some(sender), Arc::default());
        let file = File {
            upload: upload.with_max_concurrency(PARTS_IN_FLIGHT),
            reservation: self.reservation.new_empty(),
            row_group_bytes: self.row_group_bytes,
            bytes: self.current_bytes.clone(),
        };
        let encoding = self.encoding.clone();
        self.tasks.push(tokio::spawn(async move {
            let (_uploading, bytes) = (guard, file.bytes.clone());
            let failed = |error: DataFusionError| error.context(format!("cannot write {path}"));
            let rows = file.write(&encoding, chunks).await.map_err(failed)?;
            folder.sync_file(&staged).await.map_err(failed)?;
            Ok(Entry {
                path,
                size: bytes.load(Relaxed),
                rows: Some(rows),
                modified: None,
            })
        }));
        Ok(())
    }

    /// Whether further rows should go to another file.
    pub fn is_full(&self) -> bool {
        self.current_bytes.load(Relaxed) >= FULL_FILE_BYTES
    }

    /// Adds `rows` to the current file.
    pub async fn write(&mut self, rows: RecordBatch) -> Result<()> {
        if let Some(file) = &self.current
            && file.send(Some(rows)).await.is_ok()
        {
            return Ok(());
        }
        self.finish().await?;
        internal_err!("no file of the bucketed table is being written")
    }

    /// The files since the last call, once all are stored.
    pub async fn finish(&mut self) -> Result<Vec<Entry>> {
        self.leave_running(0).await?;
        Ok(std::mem::take(&mut self.written))
    }

    /// Ends the current file, and waits until at most `count` are being written.
    async fn leave_running(&mut self, count: usize) -> Result<()> {
        if let Some(file) = self.current.take() {
            // A task that has failed says why when it is joined.
            let _ = file.send(None).await;
        }
        while self.tasks.len() > count
            && let Some(joined) = self.tasks.next().await
        {
            let file = joined.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)));
            self.written.push(file??);
        }
        Ok(())
    }
}

struct File {
    upload: BufWriter,
    reservation: MemoryReservation,
    row_group_bytes: usize,
    bytes: Arc<AtomicU64>,
}

type Chunks = mpsc::Receiver<Option<RecordBatch>>;

impl File {
    /// Gives the number of rows.
    async fn write(mut self, encoding: &Encoding, chunks: Chunks) -> Result<u64> {
        let rows = self.encode(encoding, chunks).await;
        match rows {
            Ok(_) => self.upload.shutdown().await?,
            // The first error is the one worth reporting.
            Err(_) => _ = self.upload.abort().await,
        }
        rows
    }

    async fn encode(&mut self, encoding: &Encoding, mut chunks: Chunks) -> Result<u64> {
        let (mut parquet, mut count) = (encoding.writer()?, 0);
        loop {
            let rows = match chunks.recv().await {
                Some(Some(rows)) => rows,
                Some(None) => break,
                None => return exec_err!("the write has ended"),
            };
            count += rows.num_rows() as u64;
            parquet.write(&rows)?;
            let bytes = parquet.memory_size();
            let fits = bytes < self.row_group_bytes && self.reservation.try_resize(bytes).is_ok();
            if !fits && parquet.in_progress_size() >= MIN_ROW_GROUP_BYTES {
                parquet.flush()?;
            }
            self.put(std::mem::take(parquet.inner_mut())).await?;
        }
        self.put(parquet.into_inner()?).await?;
        Ok(count)
    }

    async fn put(&mut self, encoded: Vec<u8>) -> Result<()> {
        self.bytes.fetch_add(encoded.len() as u64, Relaxed);
        if !encoded.is_empty() {
            self.upload.put(encoded.into()).await?;
        }
        Ok(())
    }
}
