//! Puts the settings, the two checks and the planner wrapper into a session.

use std::any::Any;
use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::optimizer::{AnalyzerRule, Optimizer};
use datafusion::prelude::SessionContext;
use datafusion_joins_common::planner::take_planner;
use datafusion_joins_common::rules::{Analyzer, Physical, Rule, Step};

use crate::analyzer::ShapeCheck;
use crate::config::JoinWatchdogConfig;
use crate::physical::SizeCheck;
use crate::planner::WatchedPlanner;
use crate::watchdog::Watchdog;

const SIZE_STEPS: [Step; 2] = [Step::WatchdogSizes, Step::WatchdogOrdered];

/// Installs a default [`Watchdog`] in `ctx`, unless it has one. From then on, the watchdog follows
/// the optimizer rules that `ctx` gains and loses.
///
/// All that is registered is kept. So are prepared statements, if `ctx` had a watchdog.
pub fn install(ctx: &SessionContext) {
    install_following(ctx, install_on);
}

/// Adds a default [`Watchdog`] to `builder`, unless it has one.
///
/// Call it after `with_config`, `with_query_planner` and the `with_*_rules` methods, which replace
/// what the builder holds. If the context's optimizer rules change later, call [`install`] on it.
pub fn install_on(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let rules = Physical::list(&mut builder);
    if !rules.iter().any(|rule| Step::WatchdogSizes.is(rule)) {
        return Watchdog::new().install_on(builder);
    }
    if let Some(check) = installed_check(&mut builder) {
        check.rules.record(optimizer_of(&mut builder));
    }
    builder
}

impl Watchdog {
    /// Installs this watchdog in `ctx`, in place of any other.
    pub fn install(&self, ctx: &SessionContext) {
        install_following(ctx, |builder| self.install_on(builder));
    }

    /// Adds this watchdog to `builder`, in place of any other. See [`install_on`] for when.
    pub fn install_on(&self, mut builder: SessionStateBuilder) -> SessionStateBuilder {
        let options = builder.config().get_or_insert_default().options_mut();
        let registered = options.extensions.get::<JoinWatchdogConfig>();
        let config = self.config.as_ref().or(registered).cloned();
        options.extensions.insert(config.unwrap_or_default());

        match installed_check(&mut builder).filter(|check| check.watchdog.is_clone_of(self)) {
            Some(check) => check.rules.record(optimizer_of(&mut builder)),
            None => {
                replace_shape_check(&mut builder, self);
                Physical::list(&mut builder)
                    .retain(|rule| !SIZE_STEPS.iter().any(|it| it.is(rule)));
            }
        }
        for step in SIZE_STEPS {
            let watchdog = self.clone();
            step.install::<Physical>(&mut builder, Arc::new(SizeCheck { watchdog, step }));
        }

        let is_watched = builder
            .query_planner()
            .as_deref()
            .is_some_and(|planner| (planner as &dyn Any).is::<WatchedPlanner>());
        if !is_watched {
            let inner = take_planner(&mut builder);
            *builder.query_planner() = Some(Arc::new(WatchedPlanner { inner }));
        }
        builder
    }

    /// The analyzer rule alone, for an application that plans or runs queries elsewhere.
    ///
    /// It knows the sizes of in-memory tables and of providers that report statistics, but not of
    /// files, and assumes DataFusion's default optimizer rules. It follows the session's
    /// [`JoinWatchdogConfig`] if one is registered, and otherwise this watchdog's. If only this
    /// watchdog's is locked, it follows that.
    pub fn analyzer_rule(&self) -> Arc<dyn AnalyzerRule + Send + Sync> {
        Arc::new(ShapeCheck::alone(self.clone()))
    }
}

fn install_following(
    ctx: &SessionContext,
    install_on: impl FnOnce(SessionStateBuilder) -> SessionStateBuilder,
) {
    let session = ctx.state_weak_ref();
    datafusion_joins_common::install(ctx, |builder| {
        let mut builder = install_on(builder);
        // A state that was copied from another context shares that context's check.
        if let Some(check) = installed_check(&mut builder)
            && !check.rules.follow(&session)
        {
            let own = replace_shape_check(&mut builder, &check.watchdog);
            own.rules.follow(&session);
        }
        builder
    });
}

/// An analyzer rule cannot be downcast, so the check is also kept in the session's configuration.
fn installed_check(builder: &mut SessionStateBuilder) -> Option<Arc<ShapeCheck>> {
    let check = builder.config().as_ref()?.get_extension::<ShapeCheck>()?;
    let mut addresses = Analyzer::list(builder).iter().map(Rule::address);
    (addresses.any(|it| it == Arc::as_ptr(&check).addr())).then_some(check)
}

fn replace_shape_check(builder: &mut SessionStateBuilder, watchdog: &Watchdog) -> Arc<ShapeCheck> {
    let check = Arc::new(ShapeCheck::before_size_check(watchdog.clone()));
    check.rules.record(optimizer_of(builder));
    (builder.config().get_or_insert_default()).set_extension(check.clone());
    Analyzer::list(builder).retain(|rule| !Step::WatchdogShapes.is(rule));
    Step::WatchdogShapes.install(builder, check.clone() as Analyzer);
    check
}

fn optimizer_of(builder: &mut SessionStateBuilder) -> Optimizer {
    let mut optimizer = builder.optimizer().clone().unwrap_or_default();
    let appended = builder.optimizer_rules().iter().flatten().cloned();
    optimizer.rules.extend(appended);
    optimizer
}
