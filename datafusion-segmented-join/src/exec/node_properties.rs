//! What the join does to partitioning, order and filters.

use std::sync::Arc;

use datafusion::common::{JoinSide, JoinType};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion_joins_common::node::{
    FilterPath, JoinGuard, NodeProperties, Reliance, Saving, follows_probe,
    hash_join_order_reliance, input_column,
};

use super::{JoinMode, SegmentedHashJoinExec};
use crate::runtime_filter::filtered_column;

impl NodeProperties for SegmentedHashJoinExec {
    fn partitioning_reliance(&self, input: usize) -> Reliance {
        match self.mode() {
            JoinMode::Shared if input == 1 && self.keeps_rows_in_place() => Reliance::PassedOn,
            JoinMode::Shared => Reliance::Never,
            _ => Reliance::Always,
        }
    }

    fn order_reliance(&self, input: usize) -> Reliance {
        hash_join_order_reliance(self, input)
    }

    fn filter_path(&self, column: usize) -> Option<FilterPath> {
        use JoinType::{Inner, LeftSemi, RightSemi};
        let columns = filterable_columns(&self.join, column)?;
        let target = |&(input, column): &(usize, usize)| (input, input_column(self, input, column));
        Some(FilterPath {
            targets: columns.iter().map(target).collect(),
            saving: Saving::Operator,
            // A row whose partner was dropped would come out as unmatched.
            must_recheck: columns.len() > 1
                && !matches!(self.join.join_type, Inner | LeftSemi | RightSemi),
        })
    }

    fn set_guard(&self, guard: &Arc<dyn JoinGuard>) {
        self.guard.get_or_init(|| guard.clone());
    }

    fn as_hash_join(&self) -> Option<&HashJoinExec> {
        Some(&self.join)
    }
}

/// The column's own side, unless the join pads it with NULLs; and, if it is a key, its partner, whose
/// rows could only match rows that are dropped.
fn filterable_columns(join: &HashJoinExec, column: usize) -> Option<Vec<(usize, usize)>> {
    let schemas = [join.left().schema(), join.right().schema()];
    let (_, columns) = build_join_schema(&schemas[0], &schemas[1], &join.join_type);
    let origin = &columns[join.projection.as_ref().map_or(column, |kept| kept[column])];
    let follows_build = !matches!(join.join_type, JoinType::Right | JoinType::Full);
    let (own, other) = match origin.side {
        JoinSide::Left if follows_build => (0, 1),
        JoinSide::Right if follows_probe(join.join_type) => (1, 0),
        _ => return None,
    };
    let partners = join.on().iter().filter_map(|(left, right)| {
        let key = |side: usize| filtered_column([left, right][side], &schemas[side]);
        Some((other, key(other)?)).filter(|_| key(own) == Some(origin.index) && !join.null_aware)
    });
    Some(partners.chain([(own, origin.index)]).collect())
}
