//! What `EXPLAIN ANALYZE` shows: the stock join's metrics under their names, and a few more.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, Gauge, MetricBuilder, MetricCategory,
    MetricType, RatioMetrics, ScopedTimerGuard, SpillMetrics, Time,
};

use crate::table::{Table, TableKind};

/// The metrics of one partition.
#[derive(Clone)]
pub struct JoinMetrics {
    pub baseline: BaselineMetrics,
    pub spill: SpillMetrics,
    pub build_input: InputMetrics,
    pub probe_input: InputMetrics,
    build_time: Time,
    join_time: Time,
    build_mem_used: Gauge,
    probe_hit_rate: RatioMetrics,
    avg_fanout: RatioMetrics,
    pairs_compared: Count,
    pairs_emitted: Count,
    segments: Count,
    array_maps: Count,
    kinds: Arc<Kinds>,
}

#[derive(Clone)]
pub struct InputMetrics {
    batches: Count,
    rows: Count,
}

impl InputMetrics {
    pub fn record(&self, batch: &RecordBatch) {
        self.batches.add(1);
        self.rows.add(batch.num_rows());
    }
}

/// Counters that are registered on first use, so that a plan names only the kinds that it built.
struct Kinds {
    set: ExecutionPlanMetricsSet,
    partition: usize,
    counts: [OnceLock<Count>; 8],
}

impl JoinMetrics {
    pub fn new(set: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        let metric = || MetricBuilder::new(set);
        let count = |name: &'static str| {
            metric()
                .with_category(MetricCategory::Rows)
                .counter(name, partition)
        };
        let ratio = |name: &'static str| {
            metric()
                .with_type(MetricType::Summary)
                .ratio_metrics(name, partition)
        };
        Self {
            baseline: BaselineMetrics::new(set, partition),
            spill: SpillMetrics::new(set, partition),
            build_input: InputMetrics {
                batches: count("build_input_batches"),
                rows: count("build_input_rows"),
            },
            probe_input: InputMetrics {
                batches: count("input_batches"),
                rows: count("input_rows"),
            },
            build_time: metric().subset_time("build_time", partition),
            join_time: metric().subset_time("join_time", partition),
            build_mem_used: metric().peak_memory_usage("build_mem_used", partition),
            probe_hit_rate: ratio("probe_hit_rate"),
            avg_fanout: ratio("avg_fanout"),
            pairs_compared: count("pairs_compared"),
            pairs_emitted: count("pairs_emitted"),
            segments: count("segments"),
            array_maps: count("array_map_created_count"),
            kinds: Arc::new(Kinds {
                set: set.clone(),
                partition,
                counts: Default::default(),
            }),
        }
    }

    pub fn time_build(&self) -> [ScopedTimerGuard<'_>; 2] {
        [
            self.build_time.timer(),
            self.baseline.elapsed_compute().timer(),
        ]
    }

    pub fn time_join(&self) -> [ScopedTimerGuard<'_>; 2] {
        [
            self.join_time.timer(),
            self.baseline.elapsed_compute().timer(),
        ]
    }

    pub fn record_table(&self, table: &Table, bytes: usize) {
        self.build_mem_used.set_max(bytes);
        self.segments.add(table.segments.len());
        table.kinds().for_each(|kind| self.record_kind(kind));
    }

    fn record_kind(&self, kind: TableKind) {
        let name = match kind {
            TableKind::Dense => "table_kind_dense",
            TableKind::Ranked => "table_kind_ranked",
            TableKind::Inline => "table_kind_inline",
            TableKind::String => "table_kind_string",
            TableKind::Sorted => "table_kind_sorted",
            TableKind::Interval => "table_kind_interval",
            TableKind::Union => "table_kind_union",
            TableKind::AllPairs => "table_kind_all_pairs",
        };
        let Kinds {
            set,
            partition,
            counts,
        } = &*self.kinds;
        counts[kind as usize]
            .get_or_init(|| MetricBuilder::new(set).counter(name, *partition))
            .add(1);
        self.array_maps.add(usize::from(kind == TableKind::Dense));
    }

    pub fn record_lookups(&self, rows: usize, hits: usize) {
        self.probe_hit_rate.add_total(rows);
        self.probe_hit_rate.add_part(hits);
        self.avg_fanout.add_total(hits);
    }

    /// The index gave `compared` pairs, and `emitted` of them passed the filter.
    pub fn record_pairs(&self, compared: usize, emitted: usize) {
        self.avg_fanout.add_part(compared);
        self.pairs_compared.add(compared);
        self.pairs_emitted.add(emitted);
    }
}
