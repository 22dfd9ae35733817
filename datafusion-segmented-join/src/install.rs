//! Puts the settings and the rules into a session.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;
use datafusion::prelude::SessionContext;
use datafusion_join_optimizer::join_order::{JoinOrderOptions, order_joins, stream_as_of_joins};
use datafusion_join_optimizer::reuse::{plan_shared_subplans, share_subplans};
use datafusion_joins_common::Plan;
use datafusion_joins_common::estimate::{FileSamples, sample_tables};
use datafusion_joins_common::node::{JoinRunner, NodeRegistry};
use datafusion_joins_common::planner::Preparation;
use datafusion_joins_common::rules::{Analyzer, Physical, Rule, Step, ensures_requirements};
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::condition::Search;
use crate::config::SegmentedJoinConfig;
use crate::deep_plans::break_long_chains;
use crate::float_bounds::distrust_in_plan;
use crate::planning::{
    add_runtime_filters, register_nodes, use_own_operators, use_segmented_joins,
};

/// Runs the joins of `ctx` on [`SegmentedHashJoinExec`](crate::SegmentedHashJoinExec) from now on.
///
/// All that is registered is kept, except prepared statements. Installing again does nothing.
pub fn install(ctx: &SessionContext) {
    datafusion_joins_common::install(ctx, install_on);
}

/// Adds the rules and their settings to `builder`. Call it after `with_config` and the
/// `with_*_rules` methods, which replace what is there.
pub fn install_on(builder: SessionStateBuilder) -> SessionStateBuilder {
    let mut builder = datafusion_join_optimizer::install_on(builder);
    let options = builder.config().get_or_insert_default().options_mut();
    if options.extensions.get::<SegmentedJoinConfig>().is_none() {
        options.extensions.insert(SegmentedJoinConfig::default());
    }
    if options.extensions.get::<FileSamples>().is_none() {
        options.extensions.insert(FileSamples::default());
    }
    (builder.config().get_or_insert_default()).set_extension(Arc::new(Preparation(prepare)));
    Step::ShareSubplans.install::<Analyzer>(&mut builder, Arc::new(ShareSubplans));
    datafusion_joins_common::install_safeguards(&mut builder);
    register_nodes(&mut builder);
    let runner = JoinRunner {
        is_enabled: |options| SegmentedJoinConfig::of(options).enabled,
        has_index: |filter| matches!(Search::of(filter, false), Ok(Some(_))),
    };
    NodeRegistry::register_runner(&mut builder, runner);
    let rules = Physical::list(&mut builder);
    if ensures_requirements(rules) {
        Step::JoinOrder.insert(rules, Step::JoinOrder.physical_rule(join_order));
    }
    for step in [Step::FloatBounds, Step::FloatFilters] {
        step.insert(rules, step.physical_rule(distrust_in_plan));
    }
    Step::SegmentedJoin.insert(rules, Step::SegmentedJoin.physical_rule(segmented_join));
    builder
}

#[derive(Debug)]
struct ShareSubplans;

impl AnalyzerRule for ShareSubplans {
    fn name(&self) -> &str {
        Step::ShareSubplans.name()
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        let config = SegmentedJoinConfig::of(options);
        match config.enabled && config.share_subplans {
            true => share_subplans(plan),
            false => Ok(plan),
        }
    }
}

fn prepare<'a>(
    plan: &'a LogicalPlan,
    state: &'a SessionState,
) -> BoxFuture<'a, Result<Option<LogicalPlan>>> {
    let prepared = async move {
        let (shared, options) = (
            plan_shared_subplans(plan, state).await?,
            state.config_options(),
        );
        let config = SegmentedJoinConfig::of(options);
        if !config.enabled || !config.sample_tables {
            options
                .extensions
                .get()
                .into_iter()
                .for_each(FileSamples::clear);
            return Ok(shared);
        }
        Ok(sample_tables(shared.as_ref().unwrap_or(plan), state)
            .await?
            .or(shared))
    };
    prepared.boxed()
}

fn join_order(plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    let config = SegmentedJoinConfig::of(options);
    if !config.enabled {
        return stream_as_of_joins(plan, options);
    }
    let rewrites = JoinOrderOptions {
        reorder_joins: config.reorder_joins,
        move_semi_joins: config.move_semi_joins,
        aggregate_early: config.aggregate_early,
        choose_build_side: config.choose_build_side,
        stream_not_in: config.stream_not_in,
    };
    stream_as_of_joins(order_joins(plan, rewrites, options)?, options)
}

fn segmented_join(plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    let plan = add_runtime_filters(use_segmented_joins(plan, options)?, options)?;
    break_long_chains(use_own_operators(plan, options)?)
}
