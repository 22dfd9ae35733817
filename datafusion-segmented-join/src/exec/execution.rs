//! One run of the plan node, over all its partitions.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext, TryEmitter, async_try_stream};
use datafusion::physical_plan::metrics::RecordOutput;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt};
use parking_lot::Mutex;

use super::dynamic_filter::KeyFilter;
use super::inputs::Inputs;
use super::pooled::Pool;
use super::{SegmentedHashJoinExec, Strategy, early_build};
use crate::join::{Batches, Build, Collector, Destination, Output, join};
use crate::table_cache::Slot;
use crate::tasks::in_parallel;

/// What is left for one partition to do after a step that all partitions share.
enum Work {
    Probe(Build, Batches),
    Drain(Arc<Pool>),
}

/// Any partition that is polled drives this, so none waits for another.
type SharedStep =
    Shared<BoxFuture<'static, Result<Arc<Mutex<Vec<Option<Work>>>>, Arc<DataFusionError>>>>;

pub struct Execution {
    inputs: Arc<Inputs>,
    strategy: Strategy,
    fetch: Option<usize>,
    shared_step: Option<SharedStep>,
    claimed: Vec<bool>,
}

impl Execution {
    pub fn new(node: &SegmentedHashJoinExec, task: Arc<TaskContext>) -> Result<Self> {
        let inputs = Arc::new(Inputs::new(node, task)?);
        let filter = match node.strategy {
            Strategy::Bucketed(_) => None,
            _ => KeyFilter::new(
                &node.join,
                &inputs.contexts[0].spec,
                inputs.task().session_config().options(),
            )?,
        };
        let step = match (&node.strategy, filter.map(Arc::new)) {
            (Strategy::Shared, filter) => Some(build_one_table(
                inputs.clone(),
                filter,
                node.keeps_rows_in_place(),
            )?),
            (_, None) if inputs.publisher.is_none() => None,
            (_, filter) => Some(build_all_tables(inputs.clone(), filter)?),
        };
        let share = |step: BoxFuture<'static, Result<Vec<Work>>>| {
            let slots =
                step.map_ok(|work| Arc::new(Mutex::new(work.into_iter().map(Some).collect())));
            slots.map_err(Arc::new).boxed().shared()
        };
        Ok(Self {
            strategy: node.strategy.clone(),
            fetch: node.join.fetch(),
            shared_step: step.map(share),
            claimed: vec![false; inputs.contexts.len()],
            inputs,
        })
    }

    pub fn has_started(&self, partition: usize) -> bool {
        self.claimed[partition]
    }

    /// From then on only the streams keep this run alive.
    pub fn is_handed_out(&self) -> bool {
        self.claimed.iter().all(|&claimed| claimed)
    }

    pub fn stream(&mut self, partition: usize) -> SendableRecordBatchStream {
        self.claimed[partition] = true;
        let (inputs, step) = (self.inputs.clone(), self.shared_step.clone());
        let cx = &self.inputs.contexts[partition];
        let reader = inputs.add_reader();
        let parts = match &self.strategy {
            Strategy::Bucketed(pairing) => pairing.schedule()[partition].clone(),
            _ => vec![partition],
        };
        let batches = async_try_stream(move |emitter| async move {
            let _reader = reader;
            run_partition(&inputs, partition, parts, step, emitter).await
        });
        let baseline = cx.metrics.baseline.clone();
        let batches = limited(batches.boxed(), self.fetch).inspect(move |batch| {
            if let Ok(batch) = batch {
                batch.record_output(&baseline);
            }
        });
        Box::pin(RecordBatchStreamAdapter::new(
            cx.spec.output.schema.clone(),
            batches,
        ))
    }
}

async fn run_partition(
    inputs: &Inputs,
    partition: usize,
    parts: Vec<usize>,
    step: Option<SharedStep>,
    emitter: TryEmitter<RecordBatch, DataFusionError>,
) -> Result<()> {
    let cx = &inputs.contexts[partition];
    let mut out =
        Output::new(cx, Destination::Stream(emitter)).flush_after_rows(inputs.flush_after_rows);
    if let Some(step) = step {
        let work = step.await.map_err(DataFusionError::Shared)?.lock()[partition].take();
        match work {
            Some(Work::Probe(build, probe)) => join(cx, build, probe, &mut out).await?,
            Some(Work::Drain(pool)) => {
                out = out.flush_after_rows(Some(0));
                while let Some(batch) = pool.queue.pop().await? {
                    out.push(batch).await?;
                }
            }
            None => return internal_err!("partition {partition} of a join was run twice"),
        }
    } else {
        for part in parts {
            let (build, probe) = (inputs.build(cx, part, None)?, inputs.probe(cx, part)?);
            let build = Collector::new(cx.clone(), inputs.budget(inputs.contexts.len()))
                .collect(vec![build])
                .await?;
            join(cx, build, probe, &mut out).await?;
        }
    }
    out.flush().await?;
    cx.metrics.baseline.done();
    Ok(())
}

/// `Shared` mode: one table from all build partitions.
fn build_one_table(
    inputs: Arc<Inputs>,
    filter: Option<Arc<KeyFilter>>,
    in_place: bool,
) -> Result<BoxFuture<'static, Result<Vec<Work>>>> {
    let partitions = inputs.contexts.len();
    let builds = (0..inputs.left.output_partitioning().partition_count())
        .map(|part| inputs.build(&inputs.contexts[part % partitions], part, filter.clone()))
        .collect::<Result<Vec<_>>>()?;
    let probes = inputs.all_probes()?;
    let may_pool = partitions > 1 && !in_place;
    let budget = inputs.budget(1);
    let build = {
        let (inputs, budget) = (inputs.clone(), budget.clone());
        async move {
            let cx = &inputs.contexts[0];
            let collector = Collector::new(cx.clone(), budget.clone())
                .with_tasks(
                    partitions
                        .max(builds.len())
                        .min(inputs.task().session_config().target_partitions()),
                )
                .shared_by(if may_pool { 1 } else { partitions });
            let build = match Slot::find(cx, &inputs.left) {
                None => collector.collect(builds).await?,
                Some(slot) => match slot.get(&budget).await? {
                    None => slot.put(collector.collect(builds).await?),
                    Some(cached) => {
                        for segment in &cached.resident.table.segments {
                            filter.iter().try_for_each(|f| f.observe(&segment.batch))?;
                        }
                        cached
                    }
                },
            };
            inputs.publish(filter, std::slice::from_ref(&build))?;
            Ok(build)
        }
    };
    let build = early_build::maybe_spawn_build(&inputs, &budget, build.boxed())?;
    let step = async move {
        let (cx, build) = (&inputs.contexts[0], build.await?);
        if may_pool && (build.spilled.is_some() || cx.spec.tracks_build_rows()) {
            let probes = inputs.contexts.iter().cloned().zip(probes).collect();
            let pool = Arc::new(Pool::start(build, probes, inputs.flush_after_rows));
            return Ok((0..partitions).map(|_| Work::Drain(pool.clone())).collect());
        }
        Ok(probes
            .into_iter()
            .map(|probe| Work::Probe(build.clone(), probe))
            .collect())
    };
    Ok(step.boxed())
}

/// `Partitioned` mode under a dynamic or runtime filter, which needs every table before any probe row is read.
fn build_all_tables(
    inputs: Arc<Inputs>,
    filter: Option<Arc<KeyFilter>>,
) -> Result<BoxFuture<'static, Result<Vec<Work>>>> {
    let mut builds = Vec::new();
    for (part, cx) in inputs.contexts.iter().enumerate() {
        let collector = Collector::new(cx.clone(), inputs.budget(inputs.contexts.len()));
        builds.push(collector.collect(vec![inputs.build(cx, part, filter.clone())?]));
    }
    let probes = inputs.all_probes()?;
    let step = async move {
        let builds = in_parallel(builds).await?;
        inputs.publish(filter, &builds)?;
        Ok(builds
            .into_iter()
            .zip(probes)
            .map(|(build, probe)| Work::Probe(build, probe))
            .collect())
    };
    Ok(step.boxed())
}

/// The first `fetch` rows. The join is dropped as soon as they, or an error, have come.
fn limited(batches: Batches, fetch: Option<usize>) -> Batches {
    let wanted = fetch.unwrap_or(usize::MAX);
    let start = (wanted > 0).then_some((batches, wanted));
    let limited = futures::stream::unfold(start, |state| async move {
        let (mut batches, wanted) = state?;
        Some(match batches.next().await? {
            Ok(batch) if batch.num_rows() < wanted => {
                let wanted = wanted - batch.num_rows();
                (Ok(batch), Some((batches, wanted)))
            }
            last => (last.map(|batch| batch.slice(0, wanted)), None),
        })
    });
    limited.fuse().boxed()
}
