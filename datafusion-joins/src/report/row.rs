//! One join in the report.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion_joins_common::estimate::Estimator;
use datafusion_segmented_join::{JoinMode, SegmentedHashJoinExec};

use super::{Input, Measured, Note, Plan, hash_join, input};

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
    /// How the join runs.
    pub strategy: Strategy,
    /// The side that is collected.
    pub build: Input,
    /// The side that is streamed.
    pub probe: Input,
    /// What happened, if the plan has run.
    pub measured: Measured,
    /// Any watchdog finding, then the features that were not used.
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
    pub(super) fn of(node: &Plan, notes: Vec<Note>, estimator: &mut Estimator) -> Self {
        let (join_type, keys) = type_and_keys(node).unzip();
        let sql = |key: &PhysicalExprRef| fmt_sql(key.as_ref()).to_string();
        let keys = keys.unwrap_or_default().iter();
        let [build, probe] = [0, 1].map(|side| node.children()[side]);
        let strategy = match node.downcast_ref().map(SegmentedHashJoinExec::mode) {
            Some(JoinMode::Shared) if input::replica(build).is_some() => Strategy::ReplicatedRead,
            Some(mode) => Strategy::Segmented(mode),
            None => Strategy::Other,
        };
        Self {
            node: node.clone(),
            join_type,
            keys: keys
                .map(|(build, probe)| (sql(build), sql(probe)))
                .collect(),
            strategy,
            build: Input::of(build, estimator),
            probe: Input::of(probe, estimator),
            measured: Measured::of(node),
            notes,
        }
    }
}

fn type_and_keys(node: &Plan) -> Option<(JoinType, &[(PhysicalExprRef, PhysicalExprRef)])> {
    if let Some(join) = hash_join(node) {
        Some((join.join_type, join.on()))
    } else if let Some(join) = node.downcast_ref::<SortMergeJoinExec>() {
        Some((join.join_type(), join.on()))
    } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        Some((*join.join_type(), &[]))
    } else if node.is::<CrossJoinExec>() {
        Some((JoinType::Inner, &[]))
    } else {
        None
    }
}
