//! Opens a join's inputs for one run.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::MetricBuilder;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::StreamExt;
use tokio::sync::watch;

use super::SegmentedHashJoinExec;
use super::dynamic_filter::KeyFilter;
use crate::deep_plans::execute_input;
use crate::join::{Batches, Build, JoinContext, JoinMetrics, JoinSpec, Limits, PairCounter};
use crate::memory::{Budget, Ledger, Usage};
use crate::runtime_filter::Publisher;
use crate::testing::TestMode;

pub struct Inputs {
    pub left: Arc<dyn ExecutionPlan>,
    right: Arc<dyn ExecutionPlan>,
    /// One for each output partition.
    pub contexts: Vec<JoinContext>,
    /// See [`crate::join::Output::flush_after_rows`].
    pub flush_after_rows: Option<usize>,
    /// Present if runtime filters wait for the keys, with the context that leads them to it.
    pub publisher: Option<(Arc<Publisher>, Arc<TaskContext>)>,
    usage: Arc<Usage>,
    /// Output streams that are alive. The plan keeps a run until all partitions have been executed,
    /// so without any, the inputs pause: a partition that comes later still gets its rows.
    readers: watch::Sender<usize>,
}

impl Inputs {
    pub fn new(node: &SegmentedHashJoinExec, task: Arc<TaskContext>) -> Result<Self> {
        let join = &node.join;
        let is_endless = join.right().boundedness().is_unbounded();
        let cannot_spill = if !task.runtime_env().disk_manager.tmp_files_enabled() {
            Some("spilling is switched off (the DiskManager is disabled)")
        } else {
            is_endless.then_some("a join with an unbounded input cannot spill")
        };
        let (spec, ledger) = (Arc::new(JoinSpec::new(join)?), Arc::new(Ledger::default()));
        let test_mode = task
            .session_config()
            .get_extension::<TestMode>()
            .as_deref()
            .copied();
        let pair_counter = node
            .guard
            .get()
            .map(|it| PairCounter::new(it, join, &node.metrics));
        let pair_counter = pair_counter.transpose()?;
        let context = |partition| JoinContext {
            spec: spec.clone(),
            task: task.clone(),
            metrics: JoinMetrics::new(&node.metrics, partition),
            pair_counter: pair_counter.clone(),
            ledger: ledger.clone(),
            batch: Limits::for_batches(&task),
            keep_order: node.guarantees.order,
            depth: 0,
            cannot_spill,
            is_bucketed: node.pairing().is_some(),
            test_mode: test_mode.unwrap_or_default(),
        };
        Ok(Self {
            left: join.left().clone(),
            right: join.right().clone(),
            contexts: (0..node.properties.partitioning.partition_count())
                .map(context)
                .collect(),
            flush_after_rows: if is_endless { Some(0) } else { join.fetch() },
            publisher: (!node.publications.is_empty())
                .then(|| Publisher::new(&node.publications, &task)),
            usage: Arc::new(Usage::new(
                MetricBuilder::new(&node.metrics).peak_memory_usage("peak_mem_used", 0),
            )),
            readers: watch::Sender::new(0),
        })
    }

    pub fn task(&self) -> &Arc<TaskContext> {
        &self.contexts[0].task
    }

    /// The budget for one of `tables` tables that exist at once.
    pub fn budget(&self, tables: usize) -> Arc<Budget> {
        let cx = &self.contexts[0];
        let budget = Budget::new(
            &cx.task,
            self.usage.clone(),
            tables,
            cx.cannot_spill.is_none(),
        );
        cx.test_mode
            .forced_allowance()
            .map_or(budget.clone(), |bytes| budget.with_allowance(bytes))
    }

    pub fn build(
        &self,
        cx: &JoinContext,
        partition: usize,
        filter: Option<Arc<KeyFilter>>,
    ) -> Result<Batches> {
        let cx = cx.clone();
        Ok(self.open(
            execute_input(&self.left, partition, cx.task.clone())?,
            move |batch| {
                let _timers = cx.metrics.time_build();
                cx.metrics.build_input.record(batch);
                let batch = cx.spec.build.prepare(batch)?;
                filter
                    .as_ref()
                    .map_or(Ok(()), |filter| filter.observe(&batch))?;
                Ok(batch)
            },
        ))
    }

    pub fn probe(&self, cx: &JoinContext, partition: usize) -> Result<Batches> {
        let cx = cx.clone();
        let task = self.publisher.as_ref().map_or(&cx.task, |(_, task)| task);
        Ok(self.open(
            execute_input(&self.right, partition, task.clone())?,
            move |batch| {
                let _timers = cx.metrics.time_join();
                cx.metrics.probe_input.record(batch);
                cx.spec.probe.prepare(batch)
            },
        ))
    }

    /// Tells the probe side about the keys. Call it once `builds` hold the whole build side.
    pub fn publish(&self, filter: Option<Arc<KeyFilter>>, builds: &[Build]) -> Result<()> {
        let cx = &self.contexts[0];
        let _timers = cx.metrics.time_build();
        if let Some((publisher, _)) = &self.publisher {
            publisher.publish(&cx.spec, builds);
        }
        filter.map_or(Ok(()), |filter| filter.publish())
    }

    pub fn all_probes(&self) -> Result<Vec<Batches>> {
        self.contexts
            .iter()
            .enumerate()
            .map(|(partition, cx)| self.probe(cx, partition))
            .collect()
    }

    /// Keep this for as long as an output stream lives.
    pub fn add_reader(&self) -> Reader {
        self.readers.send_modify(|readers| *readers += 1);
        Reader(self.readers.clone())
    }

    fn open(
        &self,
        input: SendableRecordBatchStream,
        prepare: impl Fn(&RecordBatch) -> Result<RecordBatch> + Send + 'static,
    ) -> Batches {
        let batches = futures::stream::unfold(
            (input, self.readers.subscribe()),
            |(mut input, mut readers)| async move {
                if readers.wait_for(|&readers| readers > 0).await.is_err() {
                    // The run is being dropped. Ending here would pass for the end of the input.
                    std::future::pending::<()>().await;
                }
                input.next().await.map(|batch| (batch, (input, readers)))
            },
        );
        batches.map(move |batch| prepare(&batch?)).fuse().boxed()
    }
}

pub struct Reader(watch::Sender<usize>);

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.send_modify(|readers| *readers -= 1);
    }
}
