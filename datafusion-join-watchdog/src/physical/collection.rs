//! Whether the input that DataFusion collects as a hash join's build side is too large.

use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};

use crate::config::JoinWatchdogConfig;
use crate::join::Size;

/// Without a size in bytes, DataFusion collects any input of up to 131,072 rows, which an ordinary
/// dimension table can be. Its size is then our estimate alone, and must pass the limit clearly.
const UNMEASURED_MARGIN: f64 = 2.0;

pub(super) struct Collection<'a> {
    /// DataFusion chooses by its own statistics, so they are needed to foresee its choice.
    statistics: StatisticsContext,
    options: &'a ConfigOptions,
    limit: f64,
}

impl<'a> Collection<'a> {
    pub fn new(config: &JoinWatchdogConfig, options: &'a ConfigOptions) -> Self {
        Self {
            statistics: StatisticsContext::new(),
            options,
            limit: config.broadcast_limit(),
        }
    }

    /// For either input of a join whose build side has yet to be chosen.
    pub fn may_exceed_limit(&self, input: &dyn ExecutionPlan, size: Size) -> bool {
        let optimizer = &self.options.optimizer;
        // A swap further down can give an input the size in bytes that it now lacks.
        let is_unforeseeable = optimizer.use_statistics_registry
            || optimizer.hash_join_single_partition_threshold as f64 > self.limit;
        size.passes(self.limit) && (is_unforeseeable || self.is_too_much(input, size, false))
    }

    /// For the input that `JoinSelection` has left to be collected.
    pub fn exceeds_limit(&self, input: &dyn ExecutionPlan, size: Size) -> bool {
        let could_partition = self.options.execution.target_partitions > 1
            && self.options.optimizer.repartition_joins;
        size.passes(self.limit) && self.is_too_much(input, size, could_partition)
    }

    /// Whether DataFusion collects `input` by choice, and expects so many rows of it that it
    /// passes the limit. Where the two estimates differ, the smaller counts.
    fn is_too_much(&self, input: &dyn ExecutionPlan, size: Size, is_chosen: bool) -> bool {
        let Ok(stats) = self.statistics.compute(input, &StatisticsArgs::new()) else {
            return false;
        };
        let optimizer = &self.options.optimizer;
        let rows = stats.num_rows.get_value().copied();
        let (would_collect, margin) = match stats.total_byte_size.get_value() {
            Some(&bytes) => (bytes < optimizer.hash_join_single_partition_threshold, 1.0),
            None => {
                let most_rows = optimizer.hash_join_single_partition_threshold_rows;
                (rows.is_some_and(|rows| rows < most_rows), UNMEASURED_MARGIN)
            }
        };
        let fewer = size
            .rows
            .map(|own| rows.map_or(own, |rows| own.min(rows as f64)));
        (is_chosen || would_collect) && size.with_rows(fewer).passes(margin * self.limit)
    }
}
