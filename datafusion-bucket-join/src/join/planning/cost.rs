//! Says when the plain join is faster.

use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};

use super::Settings;
use super::schedule::spread;
use super::survey::Layout;
use crate::join::UnusedLayout;
use crate::join::layout::Side;

/// One table of fewer rows stays in cache as it is, and its keys can prune the probe side.
const MIN_BUILD_ROWS: usize = 128 << 10;
/// The most by which the busiest partition may exceed an even share.
const MAX_IMBALANCE: f64 = 1.2;

pub struct Sizes {
    rows: [Option<usize>; 2],
    bytes: [Option<usize>; 2],
    /// How many copies of the build side a plain join sends, if the probe side then stays.
    copies_sent: Option<usize>,
    /// Whether DataFusion found the build side small, which it may know by bytes alone.
    is_collected: bool,
    partitions: usize,
}

impl Sizes {
    pub fn of(join: &HashJoinExec, settings: &Settings) -> Result<Self> {
        let is_broadcast =
            join.mode == PartitionMode::CollectLeft && join.maintains_input_order()[1];
        let inputs = [join.left(), join.right()].map(|input| settings.estimate(input));
        let inputs = inputs.each_ref().map(Option::as_deref);
        Ok(Self {
            bytes: inputs.map(|input| Some(input?.bytes() as usize)),
            copies_sent: match (settings.replica)(join)? {
                Some(_) => Some(0),
                None => is_broadcast.then_some(settings.workers),
            },
            rows: inputs.map(|input| Some(input?.rows as usize)),
            is_collected: join.mode == PartitionMode::CollectLeft,
            partitions: join.properties().partitioning.partition_count(),
        })
    }

    pub fn rows(&self, side: Side) -> Option<usize> {
        self.rows[side as usize]
    }

    pub fn table_rows(&self) -> usize {
        self.rows(Side::Build).unwrap_or(usize::MAX)
    }

    /// Why the plain join would beat one that routes `routed` and has `layout`.
    pub fn objection(
        &self,
        routed: Option<Side>,
        layout: &Layout,
        settings: &Settings,
    ) -> Option<UnusedLayout> {
        let is_small = self.rows(Side::Build).map_or(
            self.is_collected && settings.target_partitions > 1,
            |rows| rows < MIN_BUILD_ROWS,
        );
        if settings.config.force {
            None
        } else if settings.workers > 1 && routed.is_some_and(|routed| self.moves_more(routed)) {
            Some(UnusedLayout::SmallBuildSide)
        } else if settings.workers > 1 {
            // Across machines the bytes that stay count for more than idle cores.
            is_uneven(layout, settings.workers, settings.workers, 2.0)
                .then_some(UnusedLayout::FewOrSkewedBuckets)
        } else if is_small {
            Some(UnusedLayout::SmallBuildSide)
        } else if layout.spec.count() == 1
            || is_uneven(
                layout,
                self.partitions,
                settings.target_partitions,
                MAX_IMBALANCE,
            )
        {
            Some(UnusedLayout::FewOrSkewedBuckets)
        } else {
            routed
                .filter(|&routed| self.is_larger(routed))
                .map(|_| UnusedLayout::LargeRoutedSide)
        }
    }

    /// Whether routing a side moves more bytes between machines than the plain join. It never moves
    /// more than a shuffle of both sides.
    fn moves_more(&self, routed: Side) -> bool {
        let bytes = |side: Side| self.bytes[side as usize];
        self.copies_sent.is_some_and(|copies| match routed {
            Side::Build => copies == 0,
            Side::Probe => {
                let both = bytes(Side::Build).zip(bytes(Side::Probe));
                both.is_none_or(|(build, probe)| probe > build.saturating_mul(copies))
            }
        })
    }

    fn is_larger(&self, side: Side) -> bool {
        match self.rows(side).zip(self.rows(side.other())) {
            Some((own, other)) => own > other,
            None => side == Side::Probe,
        }
    }
}

/// Whether the busiest of `bins` gets over `tolerance` times what each of `cores` would in a plain join.
fn is_uneven(layout: &Layout, bins: usize, cores: usize, tolerance: f64) -> bool {
    let load = |bin: Vec<u32>| {
        bin.iter()
            .map(|&bucket| layout.bytes[bucket as usize] as f64)
            .sum()
    };
    let loads: Vec<f64> = spread(layout, bins).into_iter().map(load).collect();
    let even = loads.iter().sum::<f64>() / cores as f64;
    loads.iter().any(|&load| load > tolerance * even)
}
