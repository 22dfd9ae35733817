//! What the watchdog must know of the operator that will run a session's joins.

use std::fmt::Debug;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::JoinFilter;

/// An operator that takes the place of DataFusion's joins, and spills.
#[derive(Clone, Copy, Debug)]
pub struct JoinRunner {
    /// Whether it does so under these settings.
    pub is_enabled: fn(&ConfigOptions) -> bool,
    /// Whether it has an index for the filter of a join without equal keys.
    pub has_index: fn(&JoinFilter) -> bool,
}

/// Hears from a running join that compares many pairs of rows, and may stop it.
pub trait JoinGuard: Debug + Send + Sync {
    /// A join calls [`Self::check`] when it passes this many pairs, and again each time they double.
    fn max_pairs(&self) -> u64;

    /// `join` has compared `pairs`, after reading `rows` of its left and its right input.
    fn check(&self, join: &HashJoinExec, pairs: u64, rows: [u64; 2]) -> Result<()>;
}
