//! Counts the hash joins in the plans that a session makes.

use std::sync::{Arc, Mutex};

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::prelude::SessionContext;
use datafusion_joins::segmented_join::SegmentedHashJoinExec;

#[derive(Clone, Copy, Debug, Default)]
pub struct Joins {
    pub swapped: usize,
    pub stock: usize,
}

/// The last physical rule. It changes nothing.
#[derive(Debug, Default)]
pub struct Census(Mutex<Joins>);

impl Census {
    pub fn install(ctx: &SessionContext) -> Arc<Self> {
        let census = Arc::new(Self::default());
        datafusion_joins_common::install(ctx, |builder| {
            builder.with_physical_optimizer_rule(census.clone())
        });
        census
    }

    pub fn joins(&self) -> Joins {
        *self.0.lock().expect("counting does not panic")
    }
}

impl PhysicalOptimizerRule for Census {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut joins = self.0.lock().expect("counting does not panic");
        plan.apply(|node| {
            joins.swapped += usize::from(node.is::<SegmentedHashJoinExec>());
            joins.stock += usize::from(node.is::<HashJoinExec>());
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(plan)
    }

    fn name(&self) -> &str {
        "join_census"
    }

    fn schema_check(&self) -> bool {
        false
    }
}
