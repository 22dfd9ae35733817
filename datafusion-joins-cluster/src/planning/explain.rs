//! Makes `EXPLAIN` show the stages, which DataFusion's planner never sees.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::display::PlanType;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::explain::ExplainExec;
use datafusion_distributed::display_plan_ascii;

use super::{Place, Query, Watchdog};
use crate::Plan;

/// Plans `explain`, the `EXPLAIN` of `query`, with the physical plan that would really run.
pub(super) async fn with_stages(explain: &LogicalPlan, query: Query) -> Result<Plan> {
    // DataFusion shows an error in planning as a row, in place of the physical plan.
    let attempt = query.plan_again(&[]).await;
    let is_distributed = attempt
        .as_ref()
        .is_ok_and(|it| matches!(it.place, Place::Workers(_)));
    let joins = is_distributed.then(|| query.cluster_joins());
    let plan = query
        .plan_with(explain, Watchdog::Enabled, joins.as_ref())
        .await?;

    let Some(explain) = plan.downcast_ref::<ExplainExec>() else {
        return Ok(plan);
    };
    let mut rows = explain.stringified_plans().to_vec();
    let Some(row) = rows
        .iter_mut()
        .find(|row| row.plan_type == PlanType::FinalPhysicalPlan)
    else {
        return Ok(plan);
    };
    let attempt = attempt?;
    row.plan = Arc::new(match attempt.place {
        Place::Workers(_) => display_plan_ascii(attempt.plan.as_ref(), false),
        Place::Coordinator(reason) => {
            format!(
                "{}\nRuns on the coordinator: {reason}\n",
                row.plan.trim_end()
            )
        }
    });
    Ok(Arc::new(ExplainExec::new(
        plan.schema(),
        rows,
        explain.verbose(),
    )))
}
