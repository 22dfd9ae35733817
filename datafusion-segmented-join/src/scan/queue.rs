//! The files and row groups that are left to read, and one partition's reading of them.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileSource, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::{TaskContext, TryEmitter};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{BaselineMetrics, RecordOutput};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;

use super::file::OpenFile;
use super::row_group::RowGroup;
use super::terms::Terms;
use crate::runtime_filter::Filter;
use crate::tasks::cooperate;

/// A partition takes from the front of each list. One that is polled alone thus reads all, in order.
#[derive(Debug, Default)]
pub struct Queue(Mutex<Work>);

#[derive(Debug, Default)]
struct Work {
    files: VecDeque<PartitionedFile>,
    /// A partition with nothing to do drives these too, so it need not wait for another.
    opening: Vec<Opening>,
    ready: VecDeque<Piece>,
}

type Opening = Shared<BoxFuture<'static, Result<(), Arc<DataFusionError>>>>;

#[derive(Debug)]
pub enum Piece {
    RowGroup(Arc<OpenFile>, usize),
    /// It has a type, an encoding or a schema that only DataFusion's reader knows.
    Unsupported(Box<PartitionedFile>),
}

impl Queue {
    pub fn of(groups: &[FileGroup]) -> Self {
        Self(Mutex::new(Work {
            files: groups.iter().flat_map(FileGroup::iter).cloned().collect(),
            ..Work::default()
        }))
    }

    async fn next(self: &Arc<Self>, reader: &Arc<Reader>, terms: &Terms) -> Result<Option<Piece>> {
        loop {
            let opening = {
                let mut work = self.0.lock();
                if let Some(piece) = work.ready.pop_front() {
                    return Ok(Some(piece));
                }
                work.opening.retain(|it| !matches!(it.peek(), Some(Ok(()))));
                let file = work.files.pop_front();
                work.opening
                    .extend(file.map(|file| self.open(file, reader.clone(), terms)));
                work.opening.last().cloned()
            };
            match opening {
                Some(opening) => opening.await.map_err(DataFusionError::Shared)?,
                None => return Ok(None),
            }
            cooperate().await;
        }
    }

    fn open(
        self: &Arc<Self>,
        file: PartitionedFile,
        reader: Arc<Reader>,
        terms: &Terms,
    ) -> Opening {
        let (queue, predicate) = (Arc::downgrade(self), terms.predicate.clone());
        let opened = async move {
            let pieces = OpenFile::pieces(&reader, file, predicate)
                .await
                .map_err(Arc::new)?;
            if let Some(queue) = queue.upgrade() {
                queue.0.lock().ready.extend(pieces);
            }
            Ok(())
        };
        opened.boxed().shared()
    }
}

pub struct Reader {
    pub scan: FileScanConfig,
    pub source: ParquetSource,
    pub schema: SchemaRef,
    pub filters: Arc<[Filter]>,
    pub threshold: Option<PhysicalExprRef>,
    pub partition: usize,
    pub task: Arc<TaskContext>,
}

type Emitter = TryEmitter<RecordBatch, DataFusionError>;

impl Reader {
    /// This starts at the first poll, when the joins above have built.
    pub async fn read(self, queue: Arc<Queue>, mut out: Emitter) -> Result<()> {
        let baseline = BaselineMetrics::new(self.source.metrics(), self.partition);
        let mut terms = Terms::new(&self);
        let reader = Arc::new(self);
        while let Some(piece) = queue.next(&reader, &terms).await? {
            match piece {
                Piece::RowGroup(file, index) => {
                    let read = reader.read_row_group(&file, index, &mut terms, &baseline, &mut out);
                    read.await
                        .map_err(|error| error.context(format!("reading {}", file.name())))?;
                }
                Piece::Unsupported(file) => reader.read_on_stock(*file, &mut out).await?,
            }
        }
        Ok(())
    }

    async fn read_row_group(
        &self,
        file: &OpenFile,
        index: usize,
        terms: &mut Terms,
        baseline: &BaselineMetrics,
        out: &mut Emitter,
    ) -> Result<()> {
        if !file.may_still_match(index) {
            return Ok(());
        }
        let mut row_group = RowGroup::new(file, index, file.fetch(self, index).await?)?;
        terms.start(file, index)?;
        let batch_rows = (self.scan.batch_size).unwrap_or(self.task.session_config().batch_size());
        while !row_group.is_done() {
            let timer = baseline.elapsed_compute().timer();
            let batch = row_group.next(batch_rows.max(1), terms, &self.schema)?;
            timer.done();
            if let Some(batch) = batch {
                out.emit(batch.record_output(baseline)).await;
            }
            cooperate().await;
        }
        Ok(())
    }

    async fn read_on_stock(&self, file: PartitionedFile, out: &mut Emitter) -> Result<()> {
        let mut scan = self.scan.clone();
        (scan.file_groups, scan.output_partitioning) = (vec![vec![file].into()], None);
        let mut batches = DataSourceExec::from_data_source(scan).execute(0, self.task.clone())?;
        while let Some(batch) = batches.try_next().await? {
            out.emit(batch).await;
        }
        Ok(())
    }
}
