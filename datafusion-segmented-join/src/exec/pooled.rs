//! A shared join whose rows may come out of any partition.
//!
//! Unmatched build rows and spilled partitions can be dealt with only after *all* probing, and a
//! sibling partition may never be polled. So tasks of the join's own drive every probe partition, and
//! the output partitions take from one queue.

use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use parking_lot::Mutex;

use crate::join::{BatchQueue, Batches, Build, Destination, JoinContext, Output, emit_build_rows};
use crate::spill::{join_partition, probe_and_spill};
use crate::tasks::{divide, in_parallel};

/// With less memory than this, a task would spend its time splitting partitions again.
const MIN_BYTES_PER_TASK: usize = 1 << 20;

/// Dropping this stops the tasks.
pub struct Pool {
    pub queue: Arc<BatchQueue>,
    _driver: SpawnedTask<()>,
}

impl Pool {
    /// `flush_after_rows` is as for [`Output::flush_after_rows`].
    pub fn start(
        build: Build,
        probes: Vec<(JoinContext, Batches)>,
        flush_after_rows: Option<usize>,
    ) -> Self {
        let queue = Arc::new(BatchQueue::new(probes.len()));
        let outlet = Outlet {
            queue: queue.clone(),
            flush_after_rows,
        };
        let driver = SpawnedTask::spawn(async move {
            let queue = outlet.queue.clone();
            // In a task of its own, so that even a panic closes the queue.
            let outcome = SpawnedTask::spawn(drive(build, probes, outlet))
                .join()
                .await;
            queue.close(
                outcome
                    .unwrap_or_else(|error| Err(DataFusionError::ExecutionJoin(Box::new(error)))),
            );
        });
        Self {
            queue,
            _driver: driver,
        }
    }
}

#[derive(Clone)]
struct Outlet {
    queue: Arc<BatchQueue>,
    flush_after_rows: Option<usize>,
}

impl Outlet {
    fn open(&self, cx: &JoinContext) -> Output {
        Output::new(cx, Destination::Queue(self.queue.clone()))
            .flush_after_rows(self.flush_after_rows)
    }
}

async fn drive(build: Build, probes: Vec<(JoinContext, Batches)>, outlet: Outlet) -> Result<()> {
    let contexts: Vec<_> = probes.iter().map(|(cx, _)| cx.clone()).collect();
    let mut probers = Vec::new();
    for (cx, probe) in probes {
        let (build, mut out) = (build.clone(), outlet.open(&cx));
        probers.push(async move {
            let runs = probe_and_spill(&cx, &build, probe, &mut out).await?;
            out.flush().await.map(|()| runs)
        });
    }
    let probe_runs = in_parallel(probers).await?;

    let Build {
        resident,
        spilled,
        budget,
        ..
    } = build;
    let mut emitters = Vec::new();
    for (cx, segments) in contexts
        .iter()
        .cloned()
        .zip(divide(0..resident.table.segments.len(), contexts.len()))
    {
        let (resident, mut out) = (resident.clone(), outlet.open(&cx));
        emitters.push(async move {
            emit_build_rows(&cx, &resident, segments, &mut out).await?;
            out.flush().await
        });
    }
    drop(resident);
    in_parallel(emitters).await?;

    let Some(spilled) = spilled else {
        return Ok(());
    };
    let mut partitions = spilled.pair_with(&contexts[0], probe_runs);
    drop(spilled);
    // The largest are taken first, so that none is left to run alone at the end.
    partitions.sort_by_key(|partition| partition.build_bytes());
    let partitions = Arc::new(Mutex::new(partitions));
    budget.enlarge();
    let allowance = budget.fix();
    let tasks = (allowance / MIN_BYTES_PER_TASK).clamp(1, contexts.len());
    let mut joiners = Vec::new();
    for cx in contexts.into_iter().take(tasks) {
        let (partitions, budget, mut out) = (
            partitions.clone(),
            budget.carve(allowance / tasks),
            outlet.open(&cx),
        );
        joiners.push(async move {
            let next = || partitions.lock().pop();
            while let Some(partition) = next() {
                join_partition(&cx, partition, &budget, &mut out).await?;
            }
            out.flush().await
        });
    }
    in_parallel(joiners).await.map(drop)
}
