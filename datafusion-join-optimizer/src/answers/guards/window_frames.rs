//! Keeps rows that tie in a window's `ORDER BY` in one frame, where the column is falsely taken for a key.
//!
//! DataFusion's SQL planner gives such a window the frame `ROWS` in place of `RANGE`, and no rule can
//! tell that from a frame that was written. So the claims that `functional_dependencies` withdraws are
//! also withdrawn from each item of a `FROM`, as it is planned.

use std::cell::Cell;
use std::sync::{Arc, LazyLock};

use datafusion::common::{Dependency, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::sqlparser::ast::TableFactor;

use super::functional_dependencies::correct_with;

static PLANNER: LazyLock<Arc<dyn RelationPlanner>> = LazyLock::new(|| Arc::new(TrueKeys));

thread_local! {
    /// Asked to plan a relation, DataFusion first offers it to us again.
    static IS_OFFERED_AGAIN: Cell<bool> = const { Cell::new(false) };
}

pub fn install_on(builder: &mut SessionStateBuilder) {
    let planners = builder.relation_planners().get_or_insert_default();
    if !planners.iter().any(|it| Arc::ptr_eq(it, &PLANNER)) {
        planners.push(PLANNER.clone());
    }
}

#[derive(Debug)]
struct TrueKeys;

impl RelationPlanner for TrueKeys {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if IS_OFFERED_AGAIN.take() {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        IS_OFFERED_AGAIN.set(true);
        let plan = context.plan(relation);
        IS_OFFERED_AGAIN.set(false);
        // A query that groups by a `UNIQUE` column may still select the others, as in DataFusion.
        let plan = correct_with(plan?, |it| Some(it.clone().with_mode(Dependency::Multi)))?;
        let planned = PlannedRelation::new(plan.data, None);
        Ok(RelationPlanning::Planned(Box::new(planned)))
    }
}
