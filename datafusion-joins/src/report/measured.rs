//! What a join did when it ran.

use std::time::Duration;

use datafusion::physical_plan::ExecutionPlan;

use super::{Plan, input};

/// A join's metrics, summed over its partitions. Each is `None` if the operator has not recorded it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Measured {
    /// The rows read from the build side.
    pub build_rows: Option<usize>,
    /// The rows read from the probe side.
    pub probe_rows: Option<usize>,
    /// The pairs of rows that the index gave.
    pub pairs_compared: Option<usize>,
    /// Those of them that met the whole condition.
    pub pairs_emitted: Option<usize>,
    /// The rows emitted.
    pub output_rows: Option<usize>,
    /// The most bytes reserved in the memory pool.
    pub peak_memory: Option<usize>,
    /// The bytes written to spill files.
    pub spilled_bytes: Option<usize>,
    /// The time spent computing in the join itself.
    pub cpu_time: Option<Duration>,
    /// Of a replicated read, the hash tables that came from the dimension cache.
    pub table_hits: Option<usize>,
    /// Of a replicated read, the blocks of files that came from the cache, in memory or on disk.
    pub block_hits: Option<usize>,
    /// Of a replicated read, the requests sent to storage.
    pub storage_requests: Option<usize>,
}

impl Measured {
    pub(super) fn of(join: &Plan) -> Self {
        let metric = |name| sum(join.as_ref(), name);
        let Some(output_rows) = metric("output_rows") else {
            return Self::default();
        };
        let replica = input::replica(join.children()[0]);
        let of_replica = |names: &[&str]| {
            replica.map(|read| names.iter().filter_map(|name| sum(read, name)).sum())
        };
        Self {
            build_rows: metric("build_input_rows"),
            probe_rows: metric("input_rows"),
            pairs_compared: metric("pairs_compared"),
            pairs_emitted: metric("pairs_emitted"),
            output_rows: Some(output_rows),
            peak_memory: metric("peak_mem_used").or(metric("build_mem_used")),
            spilled_bytes: metric("spilled_bytes"),
            cpu_time: metric("elapsed_compute").map(|nanos| Duration::from_nanos(nanos as u64)),
            table_hits: of_replica(&["table_hits"]),
            block_hits: of_replica(&["memory_hits", "disk_hits"]),
            storage_requests: of_replica(&["storage_requests"]),
        }
    }
}

fn sum(node: &dyn ExecutionPlan, name: &str) -> Option<usize> {
    let metrics = node.metrics()?;
    let values = metrics.iter().map(|metric| metric.value());
    let named = values.filter(|value| value.name() == name);
    named.map(|value| value.as_usize()).reduce(|a, b| a + b)
}
