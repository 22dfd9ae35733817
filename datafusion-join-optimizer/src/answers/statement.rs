//! The rules that restore what a statement meant, where DataFusion's SQL planner lost some of it.
//!
//! They recognise the shapes that the planner builds, so they run before every other rule.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Result, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{AnalyzerRule, OptimizerConfig, OptimizerRule};
use datafusion_joins_common::rules::{Analyzer, Logical, Step};

use super::{modify, set_operations, using};

pub fn install_on(builder: &mut SessionStateBuilder) {
    using::install_on(builder);
    Step::RestoreMeaning.install::<Analyzer>(builder, Arc::new(RestoreMeaning));
    Step::RestorePreparedMeaning.install::<Logical>(builder, Arc::new(RestoreMeaning));
    Step::KeepMeaning.install::<Logical>(builder, Arc::new(KeepMeaning));
}

fn restore_meaning(plan: LogicalPlan, options: &ConfigOptions) -> Result<Transformed<LogicalPlan>> {
    using::repair(plan, options)?.transform_data(|plan| {
        plan.transform_up_with_subqueries(|node| match node {
            LogicalPlan::Join(join) => set_operations::count_copies(join),
            LogicalPlan::Dml(statement) => modify::find_rows_first(statement),
            other => Ok(Transformed::no(other)),
        })
    })
}

#[derive(Debug)]
struct RestoreMeaning;

impl AnalyzerRule for RestoreMeaning {
    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        restore_meaning(plan, options).data()
    }

    fn name(&self) -> &str {
        Step::RestoreMeaning.name()
    }
}

/// `PREPARE` optimizes a plan that it has not analyzed.
impl OptimizerRule for RestoreMeaning {
    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        // A session has functions, and has run its analyzer. `PREPARE` passes bare settings.
        if config.function_registry().is_some() {
            return Ok(Transformed::no(plan));
        }
        let schema = Arc::clone(plan.schema());
        let restored = restore_meaning(plan, &config.options())?;
        // An optimizer rule must keep the schema.
        if !schema.logically_equivalent_names_and_types(restored.data.schema()) {
            return plan_err!(
                "PREPARE cannot reorder or widen the columns of a USING or NATURAL join. {}",
                using::REMEDY
            );
        }
        Ok(restored)
    }

    fn name(&self) -> &str {
        Step::RestorePreparedMeaning.name()
    }
}

/// Keeps an optimized plan from being misread, by the physical planner or by a second analysis:
/// `CREATE TABLE AS` and `EXECUTE` analyze plans that are optimized already.
#[derive(Debug)]
struct KeepMeaning;

impl OptimizerRule for KeepMeaning {
    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        plan.transform_up_with_subqueries(|node| match node {
            LogicalPlan::Join(join) => Ok(set_operations::mark_as_plain_join(join)),
            LogicalPlan::Dml(statement) => modify::skip_if_no_row_matches(statement),
            other => Ok(Transformed::no(other)),
        })
    }

    fn name(&self) -> &str {
        Step::KeepMeaning.name()
    }
}
