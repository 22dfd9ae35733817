//! What a bucket join tells the join operator.

use std::fmt;

use datafusion::common::Result;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion_joins_common::node::NodeRegistry;
use datafusion_segmented_join::{BucketPairing, JoinMode};

use super::check;
use crate::BucketSpec;
use crate::join::layout::Side;

/// The [`BucketPairing`] of a colocated or bucket shuffle join.
#[derive(Clone, Debug)]
pub struct Pairing {
    /// The layout that the sides share: of two counts, the smaller.
    pub spec: BucketSpec,
    /// The side that comes through a [`BucketExchangeExec`](super::BucketExchangeExec), if any.
    pub routed: Option<Side>,
    /// For each output partition, the input partitions that it joins.
    pub schedule: Vec<Vec<usize>>,
    /// The nodes through which the layout is followed when the plan is checked.
    pub nodes: NodeRegistry,
}

impl BucketPairing for Pairing {
    fn mode(&self) -> JoinMode {
        self.routed
            .map_or(JoinMode::Colocated, |_| JoinMode::BucketShuffle)
    }

    fn schedule(&self) -> &[Vec<usize>] {
        &self.schedule
    }

    fn check(&self, join: &HashJoinExec) -> Result<()> {
        check::paired(join, self.routed, &self.nodes).map(drop)
    }
}

impl fmt::Display for Pairing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "hash={}, buckets={}",
            self.spec.hash().name(),
            self.spec.count()
        )?;
        match self.routed {
            Some(Side::Build) => f.write_str(", routed=left"),
            Some(Side::Probe) => f.write_str(", routed=right"),
            None => Ok(()),
        }
    }
}
