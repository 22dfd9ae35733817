//! The hybrid hash join: what happens once the build side does not fit.
//!
//! 1. Build rows are split by key hash into partitions. The first few stay resident and become the
//!    table; the others go to disk ([`BuildSpill`]).
//! 2. Probe rows of resident partitions are joined at once; the others go to disk
//!    ([`probe_and_spill`]).
//! 3. Each spilled partition is then a join of its own ([`join_partition`]), which splits again on a
//!    fresh hash if it must. One that splitting did not shrink is joined in blocks. So is a join
//!    without equal keys, whose rows all fall into one partition.
//!
//! Where probe order matters, probe rows are numbered, and each step's output is written to disk and
//! merged by that number.

mod blocks;
mod build;
mod fan_out;
mod file;
mod first_match;
mod ordered;
mod probe;

use std::sync::Arc;

use datafusion::common::Result;
use futures::FutureExt;
use futures::future::BoxFuture;

pub use build::{BuildSpill, Spilled};
pub use file::{Run, RunWriter, SpillWriter};
pub use probe::probe_and_spill;

use crate::join::{Batches, Build, Collector, JoinContext, Output, emit_build_rows, join};
use crate::memory::Budget;

/// The rows of both inputs that one hash partition sent to disk.
pub struct Partition {
    build: Run,
    probe: Run,
    /// What the build rows take as a table.
    build_bytes: usize,
    /// False when most of the parent's rows landed here, so that they likely share a key.
    can_split: bool,
}

impl Partition {
    pub fn build_bytes(&self) -> usize {
        self.build_bytes
    }
}

pub async fn join_with_spilled(
    cx: &JoinContext,
    build: Build,
    probe: Batches,
    out: &mut Output,
) -> Result<()> {
    if cx.keep_order {
        return ordered::join_in_order(cx, build, probe, out).await;
    }
    let (partitions, budget) = join_resident(cx, build, probe, out).await?;
    for partition in partitions {
        join_partition(cx, partition, &budget, out).await?;
    }
    Ok(())
}

/// Step 2. Returns what is left to do, and the memory to do it in.
async fn join_resident(
    cx: &JoinContext,
    build: Build,
    probe: Batches,
    out: &mut Output,
) -> Result<(Vec<Partition>, Arc<Budget>)> {
    let probe_runs = probe_and_spill(cx, &build, probe, out).await?;
    emit_build_rows(
        cx,
        &build.resident,
        0..build.resident.table.segments.len(),
        out,
    )
    .await?;
    let Build {
        resident,
        spilled,
        budget,
        shared_by,
    } = build;
    drop(resident);
    let Some(spilled) = spilled else {
        return Ok((Vec::new(), budget));
    };
    let partitions = spilled.pair_with(cx, vec![probe_runs]);
    if shared_by > 1 {
        return Ok((partitions, budget.carve(spilled.share_of_each_prober)));
    }
    budget.enlarge();
    Ok((partitions, budget))
}

/// Step 3.
pub fn join_partition<'a>(
    cx: &'a JoinContext,
    partition: Partition,
    budget: &'a Arc<Budget>,
    out: &'a mut Output,
) -> BoxFuture<'a, Result<()>> {
    async move {
        let cx = JoinContext {
            depth: cx.depth + 1,
            ..cx.clone()
        };
        if !partition.can_split {
            return blocks::join_in_blocks(&cx, partition, budget, out).await;
        }
        let collector =
            Collector::new(cx.clone(), budget.clone()).expecting(partition.build_bytes());
        let build = collector.collect(vec![partition.build.read()]).await?;
        join(&cx, build, partition.probe.read(), out).await
    }
    .boxed()
}
