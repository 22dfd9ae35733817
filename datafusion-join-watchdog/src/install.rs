//! Puts the settings, the two checks and the planner wrapper into a session.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::prelude::SessionContext;

use crate::analyzer::ShapeCheck;
use crate::config::JoinWatchdogConfig;
use crate::physical::SizeCheck;
use crate::planner::WatchedPlanner;
use crate::watchdog::Watchdog;

/// The name of both checks, each in its own list of rules.
pub(crate) const RULE_NAME: &str = "join_watchdog";

/// Installs a default [`Watchdog`] in `ctx`, unless it has one.
///
/// All that is registered is kept, except prepared statements.
pub fn install(ctx: &SessionContext) {
    rebuild(ctx, install_on);
}

/// Adds a default [`Watchdog`] to `builder`, unless it has one.
///
/// Call it after `with_config`, `with_query_planner` and the `with_*_rules` methods, which replace
/// what the builder holds.
pub fn install_on(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let physical = builder.physical_optimizers().get_or_insert_default();
    if physical.rules.iter().any(|rule| rule.name() == RULE_NAME) {
        return builder;
    }
    Watchdog::new().install_on(builder)
}

impl Watchdog {
    /// Installs this watchdog in `ctx`, in place of any other.
    pub fn install(&self, ctx: &SessionContext) {
        rebuild(ctx, |builder| self.install_on(builder));
    }

    /// Adds this watchdog to `builder`, in place of any other. See [`install_on`] for when.
    pub fn install_on(&self, mut builder: SessionStateBuilder) -> SessionStateBuilder {
        let options = builder.config().get_or_insert_default().options_mut();
        let registered = options.extensions.get::<JoinWatchdogConfig>();
        let config = self.config.as_ref().or(registered).cloned();
        options.extensions.insert(config.unwrap_or_default());

        let mut optimizer = builder.optimizer().clone().unwrap_or_default();
        let appended = builder.optimizer_rules().iter().flatten().cloned();
        optimizer.rules.extend(appended);
        if let Some(analyzer) = builder.analyzer() {
            analyzer.rules.retain(|rule| rule.name() != RULE_NAME);
        }
        let appended = builder.analyzer_rules().get_or_insert_default();
        appended.retain(|rule| rule.name() != RULE_NAME);
        let shape_check = ShapeCheck::before_size_check(self.clone(), optimizer);
        appended.push(Arc::new(shape_check));

        let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
        rules.retain(|rule| rule.name() != RULE_NAME);
        // Rules that rewrite joins go just before or after `join_selection`, and so follow this
        // one in any order of installation. A join that statistics answer for never runs.
        let shortcut = AggregateStatistics::new();
        let shortcut = rules.iter().position(|it| it.name() == shortcut.name());
        let size_check = Arc::new(SizeCheck(self.clone()));
        rules.insert(shortcut.map_or(0, |index| index + 1), size_check);

        let planner = builder.query_planner();
        let is_watched = planner
            .as_deref()
            .is_some_and(|planner| (planner as &dyn Any).is::<WatchedPlanner>());
        if !is_watched {
            let inner = planner.take();
            *planner = Some(Arc::new(WatchedPlanner { inner }));
        }
        builder
    }
}

fn rebuild(ctx: &SessionContext, change: impl FnOnce(SessionStateBuilder) -> SessionStateBuilder) {
    let state = ctx.state_ref();
    let mut state = state.write();
    let builder = SessionStateBuilder::new_from_existing(state.clone())
        .with_session_id(state.session_id().to_owned())
        .with_scalar_functions(winners_last(state.scalar_functions(), |it| {
            (it.name(), it.aliases())
        }))
        .with_aggregate_functions(winners_last(state.aggregate_functions(), |it| {
            (it.name(), it.aliases())
        }))
        .with_window_functions(winners_last(state.window_functions(), |it| {
            (it.name(), it.aliases())
        }));
    *state = change(builder).build();
}

/// Building registers each function again, with its aliases. In no fixed order, a built-in could
/// take back a name that the application had given to a function of its own.
fn winners_last<F>(
    registered: &HashMap<String, Arc<F>>,
    names: fn(&F) -> (&str, &[String]),
) -> Vec<Arc<F>> {
    let holds_all_its_names = |function: &Arc<F>| {
        let (own, aliases) = names(function);
        let mut all = aliases.iter().map(String::as_str).chain([own]);
        all.all(|name| (registered.get(name)).is_some_and(|it| Arc::ptr_eq(it, function)))
    };
    let mut functions: Vec<_> = registered.values().cloned().collect();
    functions.sort_by_cached_key(holds_all_its_names);
    functions
}
