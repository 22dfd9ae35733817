//! What joins and aggregates cost, in rough nanoseconds of one core.

use datafusion::config::ConfigOptions;
use datafusion::physical_expr::AcrossPartitions;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::joins::PartitionMode;
use datafusion_joins_common::estimate::{Estimate, width_of};

use super::Plan;

const BUILD_ROW: f64 = 15.0;
/// A build side's payload costs page faults to store, and cache misses to gather.
const BUILD_BYTE: f64 = 0.5;
const CACHED_PROBE_ROW: f64 = 3.0;
const UNCACHED_PROBE_ROW: f64 = 10.0;
/// With this many build rows, half of the lookups miss the cache.
const CACHED_ROWS: f64 = 200_000.0;
const OUTPUT_ROW: f64 = 2.0;
const OUTPUT_BYTE: f64 = 0.2;
/// A colocated bucket join costs this share of a plain hash join: each bucket's table fits the
/// cache, and in a cluster no row moves.
pub const COLOCATED_SHARE: f64 = 0.4;
const TOTALLED_ROW: f64 = 0.5;
const GROUPED_ROW: f64 = 4.0;
const GROUP_KEY_BYTE: f64 = 0.4;
const NEW_GROUP: f64 = 30.0;

/// Estimates are rough, so a plan changes only if the new one costs at most this share of it.
const CLEAR_GAIN: f64 = 0.8;
/// Planning a changed join takes about this long.
const MIN_GAIN: f64 = 100_000.0;

/// The size of a join's input or output.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub rows: f64,
    /// Bytes in a row, by type. A join moves a string's view, so its length matters little.
    pub width: f64,
}

impl Size {
    pub fn of(plan: &Plan, estimate: &Estimate) -> Self {
        let schema = plan.schema();
        let widths = schema.fields().iter().map(|it| width_of(it.data_type()));
        Self {
            rows: estimate.rows,
            width: widths.sum(),
        }
    }
}

/// The cost of building and probing, without that of the output.
pub fn of_hash_join(build: Size, probe: Size) -> f64 {
    let misses = build.rows / (build.rows + CACHED_ROWS);
    let lookup = CACHED_PROBE_ROW + misses * (UNCACHED_PROBE_ROW - CACHED_PROBE_ROW);
    build.rows * (BUILD_ROW + build.width * BUILD_BYTE) + probe.rows * lookup
}

pub fn of_output(output: Size) -> f64 {
    output.rows * (OUTPUT_ROW + output.width * OUTPUT_BYTE)
}

/// The cost of probing a table that fits the cache, and putting out `output`.
pub fn of_probe_and_output(output: Size) -> f64 {
    output.rows * CACHED_PROBE_ROW + of_output(output)
}

/// The cost of hashing `rows` into `groups`. The width of `groups` is that of their keys.
pub fn of_aggregate(rows: f64, groups: Size) -> f64 {
    rows * (GROUPED_ROW + groups.width * GROUP_KEY_BYTE) + groups.rows * NEW_GROUP
}

/// The cost of aggregating `rows` without a key.
pub fn of_total(rows: f64) -> f64 {
    rows * TOTALLED_ROW
}

pub fn is_clear_gain(before: f64, after: f64) -> bool {
    after <= before * CLEAR_GAIN && before - after >= MIN_GAIN
}

/// The mode for a build side of this size, by DataFusion's thresholds.
pub fn partition_mode(build: Size, probe: &Plan, options: &ConfigOptions) -> PartitionMode {
    let optimizer = &options.optimizer;
    let can_partition = options.execution.target_partitions > 1 && optimizer.repartition_joins;
    let is_small = build.rows < optimizer.hash_join_single_partition_threshold_rows as f64
        || build.rows * build.width < optimizer.hash_join_single_partition_threshold as f64;
    match can_partition && !(is_small && can_collect(probe)) {
        true => PartitionMode::Partitioned,
        false => PartitionMode::CollectLeft,
    }
}

/// Whether a join over `probe` may collect its build side. Above such a join, DataFusion fails to plan
/// a sort by a column that is constant in each partition, such as the label of a union's branch.
pub fn can_collect(probe: &Plan) -> bool {
    let constants = probe.equivalence_properties().constants();
    (constants.iter()).all(|it| it.across_partitions != AcrossPartitions::Heterogeneous)
}
