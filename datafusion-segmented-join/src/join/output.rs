//! Where joined rows go.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TryEmitter;
use datafusion::physical_plan::metrics::Time;

use super::BatchQueue;
use super::{Coalescer, JoinContext};
use crate::spill::RunWriter;
use crate::tasks::cooperate;

pub enum Destination {
    /// One partition's output stream.
    Stream(TryEmitter<RecordBatch, DataFusionError>),
    /// Whichever partition asks next.
    Queue(Arc<BatchQueue>),
    /// Disk, to be merged back into probe order.
    Run(RunWriter),
}

pub struct Output {
    coalescer: Coalescer,
    destination: Destination,
    /// Rows stop waiting for a full batch once this many more have come.
    wanted_soon: usize,
    compute: Time,
}

impl Output {
    pub fn new(cx: &JoinContext, destination: Destination) -> Self {
        let compute = cx.metrics.baseline.elapsed_compute().clone();
        Self {
            coalescer: Coalescer::new(cx.batch),
            destination,
            wanted_soon: usize::MAX,
            compute,
        }
    }

    /// Holds nothing back once `rows` rows have come: for a `LIMIT`, or an input without end.
    pub fn flush_after_rows(mut self, rows: Option<usize>) -> Self {
        self.wanted_soon = rows.unwrap_or(usize::MAX);
        self
    }

    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.wanted_soon = self.wanted_soon.saturating_sub(batch.num_rows());
        let ready = {
            let _timer = self.compute.timer();
            self.coalescer.push(batch)?
        };
        self.send(ready).await?;
        if self.wanted_soon == 0 && self.coalescer.pending_rows() > 0 {
            self.flush().await?;
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<()> {
        let ready = self.coalescer.flush()?;
        self.send(ready).await
    }

    pub fn destination(&mut self) -> &mut Destination {
        &mut self.destination
    }

    async fn send(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        for batch in batches {
            match &mut self.destination {
                Destination::Stream(emitter) => emitter.emit(batch).await,
                Destination::Queue(queue) => queue.push(batch).await,
                Destination::Run(writer) => writer.append(&batch)?,
            }
        }
        cooperate().await;
        Ok(())
    }
}
