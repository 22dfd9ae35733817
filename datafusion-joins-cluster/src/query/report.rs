//! The output of `EXPLAIN ANALYZE` on a cluster.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::common::Result;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::metrics::MetricValue;
use datafusion_distributed::{
    BytesCounterMetric, DistributedMetricsFormat, NetworkBoundaryExt, NetworkBroadcastExec,
    NetworkShuffleExec, display_plan_ascii, rewrite_distributed_plan_with_metrics,
};
use datafusion_joins::replicated_read::ReplicatedReadExec;
use futures::TryStreamExt;

use super::Batches;
use crate::Plan;
use crate::scans::{as_file_scan, nodes, stored_bytes};

/// Reads `batches`, the output of `plan`, to the end, and reports in the form of `analyze`.
pub(super) async fn analyze(batches: Batches, plan: Plan, analyze: Plan) -> Result<RecordBatch> {
    let started = Instant::now();
    let count = batches.try_fold(0, |rows, batch| async move { Ok(rows + batch.num_rows()) });
    let (count, duration) = (count.await?, started.elapsed());

    let measured =
        rewrite_distributed_plan_with_metrics(plan.clone(), DistributedMetricsFormat::Aggregated)
            .await?;
    let mut rows = vec![
        (
            "Plan with Metrics",
            display_plan_ascii(measured.as_ref(), true),
        ),
        ("Bytes Moved", Traffic::of(&measured).to_string()),
    ];
    if analyze.downcast_ref().is_some_and(AnalyzeExec::verbose) {
        let by_task =
            rewrite_distributed_plan_with_metrics(plan, DistributedMetricsFormat::PerTask).await?;
        rows.push((
            "Plan with Full Metrics",
            display_plan_ascii(by_task.as_ref(), true),
        ));
        rows.push(("Output Rows", count.to_string()));
        rows.push(("Duration", format!("{duration:?}")));
    }
    let (names, texts): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    let (names, texts) = (StringArray::from(names), StringArray::from(texts));
    Ok(RecordBatch::try_new(
        analyze.schema(),
        vec![Arc::new(names), Arc::new(texts)],
    )?)
}

/// Bytes as they were sent, after compression. Rows that stay within a worker are not counted.
#[derive(Default)]
struct Traffic {
    shuffle: usize,
    broadcast: usize,
    gather: usize,
    storage: usize,
}

impl Traffic {
    fn of(measured: &Plan) -> Self {
        let mut traffic = Self::default();
        for node in nodes(measured) {
            if node.is_network_boundary() {
                let kind = if node.is::<NetworkShuffleExec>() {
                    &mut traffic.shuffle
                } else if node.is::<NetworkBroadcastExec>() {
                    &mut traffic.broadcast
                } else {
                    &mut traffic.gather
                };
                *kind += sum(node, "bytes_transferred");
            } else if node.is::<ReplicatedReadExec>() {
                traffic.storage += sum(node, "storage_bytes");
            } else if let Some(scan) = as_file_scan(node) {
                // Only Parquet counts what it reads; the other formats read their files whole.
                traffic.storage += match scan.file_source.file_type() {
                    "parquet" => sum(node, "bytes_scanned"),
                    _ => stored_bytes(scan),
                };
            }
        }
        traffic
    }
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            shuffle,
            broadcast,
            gather,
            storage,
        } = self;
        let network = shuffle + broadcast + gather;
        write!(
            f,
            "network_bytes={network}, shuffle_bytes={shuffle}, broadcast_bytes={broadcast}, gather_bytes={gather}, storage_bytes={storage}"
        )
    }
}

/// DataFusion's `sum_by_name` skips the engine's byte counters.
fn sum(node: &Plan, name: &str) -> usize {
    let metrics = node.metrics().unwrap_or_default();
    let values = metrics.iter().map(|metric| metric.value());
    let amount = |value: &MetricValue| match value {
        MetricValue::Custom { value, .. } => value
            .as_any()
            .downcast_ref()
            .map_or(0, BytesCounterMetric::value),
        other => other.as_usize(),
    };
    values
        .filter(|value| value.name() == name)
        .map(amount)
        .sum()
}
