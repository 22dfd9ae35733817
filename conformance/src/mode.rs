//! The sessions that a file runs in.

use std::sync::Arc;

use datafusion::prelude::SessionContext;
use datafusion_joins::segmented_join::TestMode;

use crate::Result;

/// Little enough that the larger test tables are partitioned again, and joined in blocks.
const SPILL_ALLOWANCE: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    #[value(skip)]
    Stock,
    /// Everything installed, with the watchdog off
    Default,
    /// The same, with segments of two rows
    Segments,
    /// The same, and every join spills from its first row
    Spill,
    /// As by default, on two workers, with each table in two files
    Workers,
    /// One machine reads those files in the other order.
    #[value(skip)]
    Files,
}

impl Mode {
    /// Whether a file without a hash join runs as it does by default.
    pub fn changes_only_hash_joins(self) -> bool {
        matches!(self, Self::Segments | Self::Spill)
    }

    pub fn apply(self, ctx: &SessionContext, settings: &[(String, String)]) -> Result<()> {
        if self != Self::Stock {
            datafusion_joins::install(ctx);
        }
        let state = ctx.state_ref();
        let mut state = state.write();
        let config = state.config_mut();
        if self == Self::Spill {
            let forced = TestMode::default().with_forced_spill(SPILL_ALLOWANCE);
            config.set_extension(Arc::new(forced));
        }
        let options = config.options_mut();
        if self != Self::Stock {
            options.set("join_watchdog.enabled", "false")?;
        }
        if self == Self::Segments {
            options.set("segmented_join.segment_rows", "2")?;
        }
        for (name, value) in settings {
            if self != Self::Stock || name.starts_with("datafusion.") {
                options.set(name, value)?;
            }
        }
        Ok(())
    }
}
