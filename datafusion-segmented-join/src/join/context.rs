//! What every step of a running join needs to know.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{NullEquality, Result};
use datafusion::execution::TaskContext;

use super::{JoinMetrics, JoinSpec, PairCounter};
use crate::config::SegmentedJoinConfig;
use crate::memory::{Budget, Ledger, pool_limit};
use crate::table::{Table, TableOptions};
use crate::testing::TestMode;

const MAX_BATCH_BYTES: usize = 8 << 20;
const MIN_BATCH_BYTES: usize = 256 << 10;
/// Batches in flight are not reserved, so under a limit one from each partition is this share of it.
const BATCH_SHARE_OF_LIMIT: usize = 32;

/// Bounds on the batches that the join makes. A single row may pass `bytes`.
#[derive(Clone, Copy)]
pub struct Limits {
    pub rows: usize,
    pub bytes: usize,
}

impl Limits {
    pub fn for_batches(task: &TaskContext) -> Self {
        let config = task.session_config();
        let share = pool_limit(task)
            .map(|limit| limit / BATCH_SHARE_OF_LIMIT / config.target_partitions().max(1));
        let bytes = share
            .unwrap_or(usize::MAX)
            .clamp(MIN_BATCH_BYTES, MAX_BATCH_BYTES);
        Self {
            rows: config.batch_size().max(1),
            bytes,
        }
    }
}

#[derive(Clone)]
pub struct JoinContext {
    pub spec: Arc<JoinSpec>,
    pub task: Arc<TaskContext>,
    pub metrics: JoinMetrics,
    pub pair_counter: Option<Arc<PairCounter>>,
    pub ledger: Arc<Ledger>,
    pub batch: Limits,
    /// Output must follow the order of the probe rows, even after a spill.
    pub keep_order: bool,
    /// How many times these rows have been partitioned to disk.
    pub depth: u32,
    /// Why the join may not use the disk, if it may not.
    pub cannot_spill: Option<&'static str>,
    /// Whether a table is built for each group of buckets.
    pub is_bucketed: bool,
    pub test_mode: TestMode,
}

impl JoinContext {
    pub fn segment_rows(&self) -> usize {
        SegmentedJoinConfig::of(self.task.session_config().options()).rounded_segment_rows()
    }

    pub async fn build_table(
        &self,
        batches: Vec<RecordBatch>,
        max_tasks: usize,
        budget: &Arc<Budget>,
    ) -> Result<Table> {
        let options = TableOptions {
            schema: &self.spec.build.schema,
            key_columns: &self.spec.build.key_columns,
            null_equality: if self.spec.null_aware {
                NullEquality::NullEqualsNothing
            } else {
                self.spec.null_equality
            },
            search: self.spec.search.as_ref(),
            retires: self.spec.asks_only_which_build_rows_match(),
            segment_rows: self.segment_rows(),
            max_tasks,
            is_bucketed: self.is_bucketed,
            hash_mask: self.test_mode.hash_mask(),
        };
        let _timers = self.metrics.time_build();
        Table::build(batches, options, budget).await
    }
}
