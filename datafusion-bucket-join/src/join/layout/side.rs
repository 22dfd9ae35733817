//! The two inputs of a join, and what each join type does with them.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;

/// One input of a hash join.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The left input.
    Build = 0,
    /// The right input.
    Probe = 1,
}

impl Side {
    pub(crate) const BOTH: [Self; 2] = [Self::Build, Self::Probe];

    pub(crate) fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }

    pub(crate) fn input(self, join: &HashJoinExec) -> &Arc<dyn ExecutionPlan> {
        [join.left(), join.right()][self as usize]
    }

    pub(crate) fn keys(self, join: &HashJoinExec) -> Vec<PhysicalExprRef> {
        let of_side = |(build, probe): &(_, _)| Arc::clone([build, probe][self as usize]);
        join.on().iter().map(of_side).collect()
    }

    /// Whether `join` emits rows of this side that match nothing.
    pub(crate) fn is_preserved(self, join: &HashJoinExec) -> bool {
        use JoinType::*;
        match self {
            Self::Build => matches!(join.join_type, Left | Full | LeftAnti | LeftMark),
            Self::Probe => matches!(join.join_type, Right | Full | RightAnti | RightMark),
        }
    }
}
