//! Puts a function around one of DataFusion's rules, and registers the functions that guards call.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{LogicalPlan, ScalarUDF};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion_joins_common::Plan;
use datafusion_joins_common::rules::{Logical, Physical, wrap_rule};

pub type Rewritten = Result<Transformed<LogicalPlan>>;

/// Has `guard` called in place of the session's `stock` rule, with that rule and its arguments. It
/// sees single nodes or whole plans, as the rule does.
pub fn guard_logical(
    builder: &mut SessionStateBuilder,
    stock: impl OptimizerRule + Send + Sync + 'static,
    guard: impl Fn(&Logical, LogicalPlan, &dyn OptimizerConfig) -> Rewritten
    + Copy
    + Send
    + Sync
    + 'static,
) {
    wrap_rule::<Logical, _>(builder, Arc::new(stock), move |rule| {
        Arc::new(Guarded { rule, guard })
    });
}

/// [`guard_logical`] for a physical rule.
pub fn guard_physical(
    builder: &mut SessionStateBuilder,
    stock: impl PhysicalOptimizerRule + Send + Sync + 'static,
    guard: impl Fn(&Physical, Plan, &ConfigOptions) -> Result<Plan> + Copy + Send + Sync + 'static,
) {
    wrap_rule::<Physical, _>(builder, Arc::new(stock), move |rule| {
        Arc::new(Guarded { rule, guard })
    });
}

/// Registers `function`, by whose name a worker decodes the plans that call it.
pub fn register(builder: &mut SessionStateBuilder, function: Arc<ScalarUDF>) {
    let functions = builder.scalar_functions().get_or_insert_default();
    if !functions.contains(&function) {
        functions.push(function);
    }
}

struct Guarded<R, G> {
    rule: R,
    guard: G,
}

impl<R: fmt::Debug, G> fmt::Debug for Guarded<R, G> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Guarded").field(&self.rule).finish()
    }
}

impl<G> OptimizerRule for Guarded<Logical, G>
where
    G: Fn(&Logical, LogicalPlan, &dyn OptimizerConfig) -> Rewritten,
{
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.rule.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
        (self.guard)(&self.rule, plan, config)
    }
}

impl<G> PhysicalOptimizerRule for Guarded<Physical, G>
where
    G: Fn(&Physical, Plan, &ConfigOptions) -> Result<Plan> + 'static,
{
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        (self.guard)(&self.rule, plan, options)
    }

    fn name(&self) -> &str {
        self.rule.name()
    }

    fn schema_check(&self) -> bool {
        self.rule.schema_check()
    }
}
