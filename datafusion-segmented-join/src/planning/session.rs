//! Adds rules to sessions without disturbing what they have.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;
use datafusion::prelude::SessionContext;

/// Adds `rule`, unless one of its name is there: before the first rule that `before` names, or else
/// before `SanityCheckPlan`.
pub fn insert_rule(
    mut builder: SessionStateBuilder,
    rule: Arc<dyn PhysicalOptimizerRule + Send + Sync>,
    before: &[&str],
) -> SessionStateBuilder {
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    if rules.iter().all(|present| present.name() != rule.name()) {
        let check = SanityCheckPlan::new();
        let follows = |name: &str| name == check.name() || before.contains(&name);
        let position = rules.iter().position(|present| follows(present.name()));
        rules.insert(position.unwrap_or(rules.len()), rule);
    }
    builder
}

/// Passes the state of `ctx`, and of all its clones, through `change`.
///
/// Tables, functions, settings and the session's id are kept. DataFusion offers no way to carry
/// prepared statements over, so they must be prepared again.
pub fn rebuild_context(
    ctx: &SessionContext,
    change: impl FnOnce(SessionStateBuilder) -> SessionStateBuilder,
) {
    let state = ctx.state_ref();
    let mut state = state.write();
    let builder = SessionStateBuilder::new_from_existing(state.clone());
    let mut rebuilt = change(builder.with_session_id(state.session_id().to_owned())).build();
    // Building registers functions again in no fixed order, which lets a built-in take back an alias
    // that the application had given to a function of its own.
    restore(
        state.scalar_functions(),
        &mut rebuilt,
        |s| s.scalar_functions(),
        |f| f.name(),
        |s, f| s.register_udf(f),
    );
    restore(
        state.aggregate_functions(),
        &mut rebuilt,
        |s| s.aggregate_functions(),
        |f| f.name(),
        |s, f| s.register_udaf(f),
    );
    *state = rebuilt;
}

/// Registers again each function that lost a name to another.
fn restore<F>(
    before: &HashMap<String, Arc<F>>,
    state: &mut SessionState,
    functions: fn(&SessionState) -> &HashMap<String, Arc<F>>,
    name_of: fn(&F) -> &str,
    register: impl Fn(&mut SessionState, Arc<F>) -> Result<Option<Arc<F>>>,
) where
    F: PartialEq,
{
    let lost = before
        .iter()
        .filter(|(name, function)| functions(state).get(*name) != Some(function));
    let mut lost: Vec<_> = lost.collect();
    // A function that holds a name as its own was registered after any that has it as an alias.
    lost.sort_by_key(|(name, function)| *name == name_of(function));
    for (_, function) in lost {
        // Registering with a `SessionState` cannot fail.
        let _ = register(state, function.clone());
    }
}
