//! What `EXPLAIN ANALYZE` shows of one replicated read.

use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};

/// How often a layer was used, and for how many bytes.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    pub times: Count,
    pub bytes: Count,
}

impl Traffic {
    pub fn record(&self, bytes: usize) {
        self.times.add(1);
        self.bytes.add(bytes);
    }
}

#[derive(Clone, Debug, Default)]
pub struct ReadMetrics {
    pub storage: Traffic,
    pub retries: Count,
    pub memory: Traffic,
    pub disk: Traffic,
    pub table: Traffic,
    pub table_misses: Count,
}

impl ReadMetrics {
    pub fn new(set: &ExecutionPlanMetricsSet) -> Self {
        let count = |name| MetricBuilder::new(set).counter(name, 0);
        let traffic = |times, bytes| Traffic {
            times: count(times),
            bytes: count(bytes),
        };
        Self {
            storage: traffic("storage_requests", "storage_bytes"),
            retries: count("storage_retries"),
            memory: traffic("memory_hits", "memory_bytes"),
            disk: traffic("disk_hits", "disk_bytes"),
            table: traffic("table_hits", "table_bytes"),
            table_misses: count("table_misses"),
        }
    }
}
