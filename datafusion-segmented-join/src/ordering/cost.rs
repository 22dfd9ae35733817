//! What a hash join costs, in rough nanoseconds of one core.

use datafusion::config::ConfigOptions;
use datafusion::physical_plan::joins::PartitionMode;

const BUILD_ROW: f64 = 15.0;
/// A build row's payload is kept in memory that is new to the process, and is read out of order.
const BUILD_BYTE: f64 = 0.5;
const CACHED_PROBE_ROW: f64 = 3.0;
const UNCACHED_PROBE_ROW: f64 = 10.0;
/// With this many build rows, half of the lookups miss the cache.
const CACHED_ROWS: f64 = 200_000.0;
const OUTPUT_ROW: f64 = 2.0;
const OUTPUT_BYTE: f64 = 0.2;

/// Estimates are rough, so a plan changes only for one that costs at most this share of it.
const CLEAR_GAIN: f64 = 0.8;
/// Planning a changed join takes about this long.
const MIN_GAIN: f64 = 100_000.0;

/// The size of a join's input or output.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub rows: f64,
    /// Bytes in a row.
    pub width: f64,
}

pub fn of_matching(build: Size, probe: Size) -> f64 {
    let misses = build.rows / (build.rows + CACHED_ROWS);
    let lookup = CACHED_PROBE_ROW + misses * (UNCACHED_PROBE_ROW - CACHED_PROBE_ROW);
    build.rows * (BUILD_ROW + build.width * BUILD_BYTE) + probe.rows * lookup
}

pub fn of_output(output: Size) -> f64 {
    output.rows * (OUTPUT_ROW + output.width * OUTPUT_BYTE)
}

pub fn is_clear_gain(before: f64, after: f64) -> bool {
    after <= before * CLEAR_GAIN && before - after >= MIN_GAIN
}

/// The mode for a build side of this size, by DataFusion's thresholds.
pub fn partition_mode(build: Size, options: &ConfigOptions) -> PartitionMode {
    let optimizer = &options.optimizer;
    let can_partition = options.execution.target_partitions > 1 && optimizer.repartition_joins;
    let is_small = build.rows < optimizer.hash_join_single_partition_threshold_rows as f64
        || build.rows * build.width < optimizer.hash_join_single_partition_threshold as f64;
    match can_partition && !is_small {
        true => PartitionMode::Partitioned,
        false => PartitionMode::CollectLeft,
    }
}
