//! Puts the settings, the two checks and the planner wrapper into a session.

use std::any::Any;
use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;

use crate::analyzer::ShapeCheck;
use crate::config::JoinWatchdogConfig;
use crate::physical::SizeCheck;
use crate::planner::WatchedPlanner;
use crate::watchdog::Watchdog;

/// The name of both checks, each in its own list of rules.
pub(crate) const RULE_NAME: &str = "join_watchdog";

/// Installs a default [`Watchdog`] in `ctx`, unless it has one.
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
        let selection = rules.iter().position(|it| it.name() == "join_selection");
        let size_check = Arc::new(SizeCheck(self.clone()));
        rules.insert(selection.map_or(0, |index| index + 1), size_check);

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
        .with_session_id(state.session_id().to_owned());
    *state = change(builder).build();
}
