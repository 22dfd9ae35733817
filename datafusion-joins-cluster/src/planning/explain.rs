//! Makes `EXPLAIN` show the stages. DataFusion would show the plan for one machine.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::display::PlanType;
use datafusion::physical_plan::explain::ExplainExec;
use datafusion_distributed::display_plan_ascii;

use super::{Place, Query};
use crate::Plan;

/// `local`, DataFusion's explanation of `query`, with the physical plan that would really run.
pub(super) async fn with_stages(local: Plan, query: Query) -> Result<Plan> {
    let Some(explain) = local.downcast_ref::<ExplainExec>() else {
        return Ok(local);
    };
    let mut rows = explain.stringified_plans().to_vec();
    let mut physical = rows.iter_mut();
    let Some(row) = physical.find(|row| row.plan_type == PlanType::FinalPhysicalPlan) else {
        return Ok(local);
    };
    let attempt = query.plan_again(&[]).await?;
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
        local.schema(),
        rows,
        explain.verbose(),
    )))
}
