//! Joins one build input with one probe input, whatever plan they come from.
//!
//! [`Collector`] turns the build input into a [`Build`]; [`join`] streams the probe input through
//! it and into an [`Output`]. What did not fit in memory is joined afterwards, by `crate::spill`.

mod assemble;
mod chunk;
mod coalesce;
mod collect;
mod context;
mod emit;
mod guard;
mod metrics;
mod output;
mod pairs;
mod probe;
mod queue;
mod side;
mod spec;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use futures::StreamExt;
use futures::stream::BoxStream;

pub use assemble::NO_ROW;
pub use chunk::{Chunk, Lease, Resident};
pub use coalesce::Coalescer;
pub use collect::{Build, Collector};
pub use context::{JoinContext, Limits};
pub use emit::emit_build_rows;
pub use guard::PairCounter;
pub use metrics::JoinMetrics;
pub use output::{Destination, Output};
pub use probe::Prober;
pub use queue::BatchQueue;
pub use side::Side;
pub use spec::JoinSpec;

use crate::spill::join_with_spilled;

/// Batches of one input, as its [`Side`] prepares them.
pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Joins all of `probe` with `build`. Unless `build` is [shared](Build::shared_by), that includes
/// the build rows that the join emits at its end.
pub async fn join(cx: &JoinContext, build: Build, probe: Batches, out: &mut Output) -> Result<()> {
    if build.spilled.is_some() {
        return join_with_spilled(cx, build, probe, out).await;
    }
    probe_in_memory(cx, &build.resident, probe, out).await?;
    emit_build_rows(
        cx,
        &build.resident,
        0..build.resident.table.segments.len(),
        out,
    )
    .await
}

/// Streams `probe` through a table that holds the whole build side.
pub async fn probe_in_memory(
    cx: &JoinContext,
    resident: &Resident,
    mut probe: Batches,
    out: &mut Output,
) -> Result<()> {
    if resident.table.is_empty() && !cx.spec.emits_unmatched_probe_rows() {
        return Ok(());
    }
    let mut prober = Prober::new(cx, resident);
    while let Some(batch) = probe.next().await {
        prober.probe(batch?, out).await?;
    }
    Ok(())
}
