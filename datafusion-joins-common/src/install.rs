//! Changes a session that exists, without disturbing what it has.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;

/// Passes the state of `ctx`, and of all its clones, through `install_on`.
///
/// Tables, functions, settings and the session's id are kept. DataFusion drops prepared statements
/// when it builds a state, so the new state is used only if `install_on` added or replaced a rule,
/// an expression or query planner, a table factory or the runtime, or added a function. Otherwise only
/// its configuration is taken: anything else, such as a relation planner, must come with one of those.
pub fn install(
    ctx: &SessionContext,
    install_on: impl FnOnce(SessionStateBuilder) -> SessionStateBuilder,
) {
    let state = ctx.state_ref();
    let mut state = state.write();
    let rebuilt = install_on(builder_from(&state)).build();
    if components(&rebuilt) == components(&state) {
        *state.config_mut() = rebuilt.config().clone();
    } else {
        *state = rebuilt;
    }
}

/// A builder that gives `state` again, less its prepared statements.
///
/// DataFusion's own `new_from_existing` changes the session's id, and registers functions in no fixed
/// order, which lets a built-in take back a name that the application gave to a function of its own.
pub fn builder_from(state: &SessionState) -> SessionStateBuilder {
    macro_rules! in_order {
        ($functions:expr) => {
            in_registration_order($functions, |it| (it.name(), it.aliases()))
        };
    }
    SessionStateBuilder::new_from_existing(state.clone())
        .with_session_id(state.session_id().to_owned())
        .with_scalar_functions(in_order!(state.scalar_functions()))
        .with_higher_order_functions(in_order!(state.higher_order_functions()))
        .with_aggregate_functions(in_order!(state.aggregate_functions()))
        .with_window_functions(in_order!(state.window_functions()))
}

/// Each function once, before every function that holds one of its names.
fn in_registration_order<F>(
    registered: &HashMap<String, Arc<F>>,
    names: fn(&F) -> (&str, &[String]),
) -> Vec<Arc<F>> {
    let (mut winners_first, mut seen) = (Vec::new(), HashSet::new());
    let mut pending: Vec<_> = registered.values().map(|it| (it, false)).collect();
    while let Some((function, has_winners_listed)) = pending.pop() {
        if has_winners_listed {
            winners_first.push(function.clone());
        } else if seen.insert(Arc::as_ptr(function)) {
            let (name, aliases) = names(function);
            let names = aliases.iter().map(String::as_str).chain([name]);
            pending.push((function, true));
            pending.extend(names.filter_map(|name| Some((registered.get(name)?, false))));
        }
    }
    winners_first.reverse();
    winners_first
}

/// The addresses of the parts of `state` that only building can change.
fn components(state: &SessionState) -> Vec<usize> {
    fn addresses<'a, T: ?Sized + 'a>(parts: impl IntoIterator<Item = &'a Arc<T>>) -> Vec<usize> {
        let parts = parts.into_iter();
        parts.map(|part| Arc::as_ptr(part).addr()).collect()
    }
    let mut by_name = addresses(state.table_factories().values());
    by_name.extend(addresses(state.table_functions().values()));
    by_name.sort_unstable();
    [
        addresses(state.expr_planners()),
        addresses(&state.analyzer().rules),
        addresses(state.optimizers()),
        addresses(state.physical_optimizers()),
        addresses([state.query_planner()]),
        addresses([state.runtime_env()]),
        by_name,
        // Building copies the functions that depend on settings, so these are only counted.
        vec![
            state.scalar_functions().len(),
            state.higher_order_functions().len(),
            state.aggregate_functions().len(),
            state.window_functions().len(),
        ],
    ]
    .concat()
}
