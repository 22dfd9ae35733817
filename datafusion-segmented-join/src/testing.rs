//! Ways in for this project's own tests and benchmarks. Not part of the API.

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;

use crate::gather::{Addresses, Buffers, Gatherer};
pub use crate::memory::ProcessLimit;

/// Drives joins down their rare paths. Add it with `SessionConfig::with_extension`.
#[derive(Clone, Copy, Debug, Default)]
pub struct TestMode {
    colliding_hashes: bool,
    forced_allowance: Option<usize>,
}

impl TestMode {
    /// Gives every key the same hash.
    pub fn with_colliding_hashes(self) -> Self {
        Self {
            colliding_hashes: true,
            ..self
        }
    }

    /// Spills from the first row on, and gives each table `allowance` bytes to work in.
    pub fn with_forced_spill(self, allowance: usize) -> Self {
        Self {
            forced_allowance: Some(allowance),
            ..self
        }
    }

    pub(crate) fn hash_mask(self) -> u64 {
        if self.colliding_hashes { 0 } else { u64::MAX }
    }

    pub(crate) fn forced_allowance(self) -> Option<usize> {
        self.forced_allowance
    }
}

/// One column in segments, gathered from as a table's columns are.
pub struct SegmentedColumn {
    gatherer: Gatherer,
    shift: u32,
}

impl SegmentedColumn {
    /// Row `r` of segment `s` has the address `s << shift | r`.
    pub fn new(segments: &[ArrayRef], shift: u32) -> Self {
        Self {
            gatherer: Gatherer::new(segments[0].data_type(), segments, Buffers::MayShare),
            shift,
        }
    }

    /// The rows at `addresses`.
    pub fn gather(&self, addresses: &[u32]) -> Result<ArrayRef> {
        Ok(self
            .gatherer
            .gather(Addresses::new(addresses, self.shift), None)?)
    }
}
