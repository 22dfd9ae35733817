//! One join in the report.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_joins_common::estimate::{Estimator, JoinShape};
use datafusion_segmented_join::{JoinIndex, JoinMode, SegmentedHashJoinExec};

use super::names::TableNames;
use super::{Input, Measured, Note, Plan, input};

/// One join of a plan.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JoinRow {
    /// The join's operator.
    pub node: Arc<dyn ExecutionPlan>,
    /// The type, with the build side as the left. A cross join is `Inner`, and an operator that
    /// the report does not know has none.
    pub join_type: Option<JoinType>,
    /// The equal keys as SQL, each pair with the build side's first.
    pub keys: Vec<(String, String)>,
    /// Whether it is an inner join with no condition at all.
    pub is_cross: bool,
    /// How the join runs.
    pub strategy: Strategy,
    /// How a probe row finds its build rows, on our operator.
    pub index: Option<JoinIndex>,
    /// The side that is collected.
    pub build: Input,
    /// The side that is streamed.
    pub probe: Input,
    /// The planner's estimate of the rows that it emits.
    pub estimated_rows: Option<usize>,
    /// What happened, if the plan has run.
    pub measured: Measured,
    /// Any watchdog finding, then what would make the join cheaper, the largest cost first.
    pub notes: Vec<Note>,
}

/// How a join runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// On the segmented hash join, in this mode.
    Segmented(JoinMode),
    /// On the segmented hash join, whose shared build side is a replicated read.
    ReplicatedRead,
    /// On another operator, which [`JoinRow::node`] names.
    Other,
}

impl JoinRow {
    pub(super) fn of(
        node: &Plan,
        notes: Vec<Note>,
        names: &TableNames,
        estimator: &mut Estimator,
    ) -> Self {
        let ours = node.downcast_ref().map(SegmentedHashJoinExec::definition);
        let shape = ours
            .map(JoinShape::from)
            .or_else(|| JoinShape::of(node.as_ref()));
        let sql = |key: &PhysicalExprRef| fmt_sql(key.as_ref()).to_string();
        let keys = shape.iter().flat_map(|join| join.keys);
        let [build, probe] = [0, 1].map(|side| node.children()[side]);
        let strategy = match node.downcast_ref().map(SegmentedHashJoinExec::mode) {
            Some(JoinMode::Shared) if input::replica(build).is_some() => Strategy::ReplicatedRead,
            Some(mode) => Strategy::Segmented(mode),
            None => Strategy::Other,
        };
        Self {
            node: node.clone(),
            join_type: shape.as_ref().map(|join| join.join_type),
            is_cross: shape.as_ref().is_some_and(|join| {
                join.join_type == JoinType::Inner && join.keys.is_empty() && join.filter.is_none()
            }),
            keys: keys
                .map(|(build, probe)| (sql(build), sql(probe)))
                .collect(),
            strategy,
            index: node.downcast_ref().map(SegmentedHashJoinExec::index),
            build: Input::of(build, names, estimator),
            probe: Input::of(probe, names, estimator),
            estimated_rows: estimator.of(node).map(|it| it.rows as usize),
            measured: Measured::of(node),
            notes,
        }
    }
}
