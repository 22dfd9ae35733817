//! Wraps the session's query planner, for three things that a physical rule cannot do by itself:
//! see the logical plan, which has the tables' names, add a rejection to `EXPLAIN`'s output, and
//! guard the joins of the finished plan.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::display::{PlanType, StringifiedPlan};
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::explain::ExplainExec;
use datafusion_joins_common::async_methods;
use datafusion_joins_common::planner::Planner;

use crate::finding::Rejection;
use crate::guard::guard_joins;
use crate::scope;

#[derive(Debug)]
pub(crate) struct WatchedPlanner {
    pub inner: Planner,
}

impl QueryPlanner for WatchedPlanner {
    async_methods!(WatchedPlanner: create_physical_plan);
}

impl WatchedPlanner {
    async fn create_physical_plan(
        &self,
        logical: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let work = async {
            let plan = self.inner.create_physical_plan(logical, session).await?;
            if !scope::has_finding() {
                guard_joins(&plan, logical, session.config());
            }
            Result::<_>::Ok(plan)
        };
        let (plan, refused) = scope::planning(logical, work).await;
        let plan = plan?;
        match plan.downcast_ref::<ExplainExec>() {
            Some(explain) if !refused.is_empty() => {
                let mut rows = explain.stringified_plans().to_vec();
                rows.extend(refused.into_iter().map(|finding| {
                    let text = format!("{finding}\n{}", Rejection(finding.clone()));
                    StringifiedPlan::new(PlanType::PhysicalPlanError, text)
                }));
                let explain = ExplainExec::new(plan.schema(), rows, explain.verbose());
                Ok(Arc::new(explain))
            }
            _ => Ok(plan),
        }
    }
}
