//! The `segmented_join.*` settings.

use std::any::Any;

use datafusion::common::{Result, config_datafusion_err, config_err};
use datafusion::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::prelude::SessionContext;

const DEFAULT_SEGMENT_ROWS: usize = 1 << 17;
const MAX_SEGMENT_ROWS: usize = 1 << 30;

/// The `segmented_join.*` settings, which `SET` and `SHOW` reach too.
///
/// ```
/// # use datafusion::prelude::SessionConfig;
/// # use datafusion_segmented_join::SegmentedJoinConfig;
/// let settings = SegmentedJoinConfig::default().with_segment_rows(4096)?;
/// let config = SessionConfig::new().with_option_extension(settings);
/// # Ok::<(), datafusion::error::DataFusionError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SegmentedJoinConfig {
    /// Whether hash joins are replaced.
    pub enabled: bool,
    /// Whether inner and outer joins are reordered, where statistics show a clear gain.
    pub reorder_joins: bool,
    /// Whether semi and anti joins move to where they cost least.
    pub move_semi_joins: bool,
    /// Whether a join builds on the input that is estimated to be the smaller.
    pub choose_build_side: bool,
    /// Whether `NOT IN` builds on its list, if that is short, and streams the outer rows.
    pub stream_not_in: bool,
    /// Whether an aggregate starts beneath inner joins, where that leaves them far fewer rows.
    pub aggregate_early: bool,
    /// The most rows in a segment: a power of two. Any other number is rounded down to one.
    pub segment_rows: usize,
    /// Whether a build side's keys drop probe rows at their scan.
    pub runtime_filters: bool,
}

impl Default for SegmentedJoinConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            reorder_joins: true,
            move_semi_joins: true,
            choose_build_side: true,
            stream_not_in: true,
            aggregate_early: true,
            segment_rows: DEFAULT_SEGMENT_ROWS,
            runtime_filters: true,
        }
    }
}

impl SegmentedJoinConfig {
    /// Sets [`Self::enabled`].
    pub fn with_enabled(self, enabled: bool) -> Self {
        Self { enabled, ..self }
    }

    /// Sets [`Self::runtime_filters`].
    pub fn with_runtime_filters(self, runtime_filters: bool) -> Self {
        Self {
            runtime_filters,
            ..self
        }
    }

    /// Sets [`Self::segment_rows`], and refuses what is not a power of two.
    pub fn with_segment_rows(self, segment_rows: usize) -> Result<Self> {
        if !segment_rows.is_power_of_two() || segment_rows > MAX_SEGMENT_ROWS {
            return Err(bad_segment_rows(segment_rows));
        }
        Ok(Self {
            segment_rows,
            ..self
        })
    }

    /// Sets [`Self::reorder_joins`].
    pub fn with_reorder_joins(mut self, on: bool) -> Self {
        self.reorder_joins = on;
        self
    }

    /// Sets [`Self::move_semi_joins`].
    pub fn with_move_semi_joins(mut self, on: bool) -> Self {
        self.move_semi_joins = on;
        self
    }

    /// Sets [`Self::choose_build_side`].
    pub fn with_choose_build_side(mut self, on: bool) -> Self {
        self.choose_build_side = on;
        self
    }

    /// Sets [`Self::stream_not_in`].
    pub fn with_stream_not_in(mut self, on: bool) -> Self {
        self.stream_not_in = on;
        self
    }

    /// Sets [`Self::aggregate_early`].
    pub fn with_aggregate_early(mut self, on: bool) -> Self {
        self.aggregate_early = on;
        self
    }

    pub(crate) fn of(options: &ConfigOptions) -> Self {
        let config = options
            .extensions
            .get::<Self>()
            .cloned()
            .unwrap_or_default();
        Self {
            segment_rows: 1 << config.segment_rows.clamp(1, MAX_SEGMENT_ROWS).ilog2(),
            ..config
        }
    }
}

fn bad_segment_rows(value: impl std::fmt::Display) -> datafusion::common::DataFusionError {
    config_datafusion_err!(
        "segmented_join.segment_rows must be a power of two from 1 to {MAX_SEGMENT_ROWS}, not '{value}'"
    )
}

impl ConfigExtension for SegmentedJoinConfig {
    const PREFIX: &'static str = "segmented_join";
}

impl ExtensionOptions for SegmentedJoinConfig {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let text = value.trim().to_ascii_lowercase();
        let switch = || {
            text.parse().map_err(|_| {
                config_datafusion_err!("segmented_join.{key} must be true or false, not '{value}'")
            })
        };
        let old = self.clone();
        *self = match key {
            "enabled" => old.with_enabled(switch()?),
            "runtime_filters" => old.with_runtime_filters(switch()?),
            "segment_rows" => {
                // DataFusion's sizes (64K, 1M) are powers of two as well.
                let rows = text.parse().ok().or_else(|| {
                    SessionContext::parse_capacity_limit(key, &text.to_ascii_uppercase()).ok()
                });
                old.with_segment_rows(rows.ok_or_else(|| bad_segment_rows(value))?)?
            }
            "reorder_joins" => old.with_reorder_joins(switch()?),
            "move_semi_joins" => old.with_move_semi_joins(switch()?),
            "choose_build_side" => old.with_choose_build_side(switch()?),
            "aggregate_early" => old.with_aggregate_early(switch()?),
            "stream_not_in" => old.with_stream_not_in(switch()?),
            _ => {
                let known: Vec<_> = self.entries().into_iter().map(|entry| entry.key).collect();
                return config_err!(
                    "there is no setting segmented_join.{key}; there are {}",
                    known.join(", ")
                );
            }
        };
        Ok(())
    }

    // `SHOW` finds a setting only under its full name.
    fn entries(&self) -> Vec<ConfigEntry> {
        let entry = |name, value: String, description| ConfigEntry {
            key: format!("{}.{name}", Self::PREFIX),
            value: Some(value),
            description,
        };
        vec![
            entry(
                "enabled",
                self.enabled.to_string(),
                "Run hash joins on the segmented hash join",
            ),
            entry(
                "reorder_joins",
                self.reorder_joins.to_string(),
                "Reorder inner and outer joins where statistics show a clear gain",
            ),
            entry(
                "move_semi_joins",
                self.move_semi_joins.to_string(),
                "Move semi and anti joins to where they cost least",
            ),
            entry(
                "choose_build_side",
                self.choose_build_side.to_string(),
                "Build each join on the input that is estimated to be the smaller",
            ),
            entry(
                "aggregate_early",
                self.aggregate_early.to_string(),
                "Start an aggregate beneath inner joins, where that leaves them far fewer rows",
            ),
            entry(
                "stream_not_in",
                self.stream_not_in.to_string(),
                "Build NOT IN on its list, if that is short",
            ),
            entry(
                "segment_rows",
                self.segment_rows.to_string(),
                "The most rows in a segment of a build side; a power of two",
            ),
            entry(
                "runtime_filters",
                self.runtime_filters.to_string(),
                "Drop probe rows at their scan when the build side lacks their key",
            ),
        ]
    }
}
