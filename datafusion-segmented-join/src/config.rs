//! The `segmented_join.*` settings.

use datafusion::common::Result;
use datafusion_joins_common::settings;
use datafusion_joins_common::settings::{BOOL, SIZE, Syntax};

const MAX_SEGMENT_ROWS: usize = 1 << 30;

const SEGMENT_ROWS: Syntax<usize> = Syntax::new("a power of two from 1 to 1073741824", |text| {
    let rows = usize::try_from((SIZE.parse)(text)?).ok()?;
    (rows.is_power_of_two() && rows <= MAX_SEGMENT_ROWS).then_some(rows)
});

settings! {
    /// The `segmented_join.*` settings, which `SET` and `SHOW` reach too.
    ///
    /// ```
    /// # use datafusion::prelude::SessionConfig;
    /// # use datafusion_segmented_join::SegmentedJoinConfig;
    /// let settings = SegmentedJoinConfig::default().with_segment_rows(4096)?;
    /// let config = SessionConfig::new().with_option_extension(settings);
    /// # Ok::<(), datafusion::error::DataFusionError>(())
    /// ```
    #[non_exhaustive]
    pub struct SegmentedJoinConfig in "segmented_join" {
        /// Whether hash joins, nested loops and cross joins are replaced.
        pub enabled: bool = true => BOOL,
            "Run joins on the segmented hash join", with_enabled;
        /// Whether inner and outer joins are reordered, where statistics show a clear gain.
        pub reorder_joins: bool = true => BOOL,
            "Reorder inner and outer joins where statistics show a clear gain", with_reorder_joins;
        /// Whether semi and anti joins move to where they cost least.
        pub move_semi_joins: bool = true => BOOL,
            "Move semi and anti joins to where they cost least", with_move_semi_joins;
        /// Whether a join builds on the input that is estimated to be the smaller.
        pub choose_build_side: bool = true => BOOL,
            "Build each join on the input that is estimated to be the smaller",
            with_choose_build_side;
        /// Whether an aggregate starts beneath joins, where that leaves them far fewer rows.
        pub aggregate_early: bool = true => BOOL,
            "Start an aggregate beneath joins, where that leaves them far fewer rows",
            with_aggregate_early;
        /// Whether `NOT IN` builds on its list, if that is short, and streams the outer rows.
        pub stream_not_in: bool = true => BOOL,
            "Build NOT IN on its list, if that is short", with_stream_not_in;
        /// Whether the files of a large query are sampled, for better estimates.
        pub sample_tables: bool = true => BOOL,
            "Sample the files of a large query, for better estimates", with_sample_tables;
        /// Whether a repeated aggregate, window, `DISTINCT` or `LIMIT` is computed once.
        pub share_subplans: bool = true => BOOL,
            "Compute a repeated aggregate, window, DISTINCT or LIMIT once", with_share_subplans;
        /// Whether a large scan of local Parquet in a query that joins decodes only the rows that pass.
        pub scan_selectively: bool = true => BOOL,
            "Decode only the rows of local Parquet that pass its filters", with_scan_selectively;
        /// Whether a large filter in a query that joins tests its cheapest terms first.
        pub stage_filters: bool = true => BOOL,
            "Test the cheapest terms of a large filter first", with_stage_filters;
        /// Whether a large `GROUP BY` in a query that joins runs on packed keys.
        pub pack_group_keys: bool = true => BOOL,
            "Run a large GROUP BY on packed keys", with_pack_group_keys;
        /// Whether probe rows that cannot reach an `ORDER BY ... LIMIT` are dropped before the join.
        pub filter_top_rows: bool = true => BOOL,
            "Drop probe rows that cannot reach an ORDER BY ... LIMIT", with_filter_top_rows;
        /// The most rows in a segment: a power of two. Any other number is rounded down to one.
        pub segment_rows: usize = 1 << 17 => SEGMENT_ROWS,
            "The most rows in a segment of a build side; a power of two";
        /// Whether a build side's keys drop probe rows at their scan.
        pub runtime_filters: bool = true => BOOL,
            "Drop probe rows at their scan when the build side lacks their key",
            with_runtime_filters;
    }
}

impl SegmentedJoinConfig {
    /// Sets [`Self::segment_rows`], and refuses what is not a power of two.
    pub fn with_segment_rows(mut self, segment_rows: usize) -> Result<Self> {
        let text = segment_rows.to_string();
        self.segment_rows = SEGMENT_ROWS.read("segmented_join.segment_rows", &text)?;
        Ok(self)
    }

    /// [`Self::segment_rows`] as a power of two: Rust code can assign any number to the field.
    pub(crate) fn rounded_segment_rows(&self) -> usize {
        1 << self.segment_rows.clamp(1, MAX_SEGMENT_ROWS).ilog2()
    }
}
