//! Tells the query's guard when a run has compared more pairs than it allows.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::common::Result;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_joins_common::node::JoinGuard;

/// All partitions of a run share it.
pub struct PairCounter {
    guard: Arc<dyn JoinGuard>,
    join: HashJoinExec,
    metrics: ExecutionPlanMetricsSet,
    pairs: AtomicU64,
    next_check: AtomicU64,
}

impl PairCounter {
    pub fn new(
        guard: &Arc<dyn JoinGuard>,
        join: &HashJoinExec,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            guard: guard.clone(),
            join: join.builder().build()?,
            metrics: metrics.clone(),
            pairs: AtomicU64::new(0),
            next_check: AtomicU64::new(guard.max_pairs()),
        }))
    }

    pub fn add(&self, pairs: usize) -> Result<()> {
        let pairs = self.pairs.fetch_add(pairs as u64, Relaxed) + pairs as u64;
        if pairs <= self.next_check.load(Relaxed) {
            return Ok(());
        }
        let metrics = self.metrics.clone_inner();
        let rows = ["build_input_rows", "input_rows"].map(|name| {
            metrics
                .sum_by_name(name)
                .map_or(0, |it| it.as_usize() as u64)
        });
        self.guard.check(&self.join, pairs, rows)?;
        self.next_check.store(2 * pairs, Relaxed);
        Ok(())
    }
}
