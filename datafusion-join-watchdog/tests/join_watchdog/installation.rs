//! Installing keeps what the application registered, and is harmless twice.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{
    ColumnarValue, LogicalPlan, LogicalPlanBuilder, Volatility, create_udf,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_join_watchdog::{Finding, Reason, Watchdog, install, install_on, review};

use crate::session::{Checks, Watched};
use crate::tables::Phantom;

#[derive(Debug, Default)]
struct CountingPlanner(AtomicUsize);

#[async_trait]
impl QueryPlanner for CountingPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.fetch_add(1, Ordering::Relaxed);
        let planner = DefaultPhysicalPlanner::default();
        planner.create_physical_plan(plan, session).await
    }
}

#[tokio::test]
async fn installing_again_keeps_tables_settings_and_listeners() {
    let session = Watched::with_rows(Checks::Both, 100, 100);
    let id = session.ctx.session_id();
    session.set("broadcast_threshold", 100).await;
    install(&session.ctx);
    session.watchdog.install(&session.ctx);
    install(&session.ctx);
    assert_eq!(
        session.reasons("SELECT * FROM a, b").await,
        [Reason::Cartesian]
    );

    let state = session.ctx.state();
    assert_eq!(state.session_id(), id);
    let rules: Vec<_> = state
        .physical_optimizers()
        .iter()
        .map(|it| it.name())
        .collect();
    let analyzer = state.analyzer().rules.iter().map(|it| it.name());
    assert_eq!(
        analyzer
            .chain(rules)
            .filter(|it| *it == "join_watchdog")
            .count(),
        2
    );
}

#[tokio::test]
async fn the_applications_planner_plans_whenever_it_was_set() {
    for planner_first in [true, false] {
        let (watchdog, planner) = (Watchdog::new(), Arc::new(CountingPlanner::default()));
        let builder = SessionStateBuilder::new().with_default_features();
        let builder = if planner_first {
            install_on(watchdog.install_on(builder.with_query_planner(planner.clone())))
        } else {
            watchdog
                .install_on(install_on(builder))
                .with_query_planner(planner.clone())
        };
        let ctx = SessionContext::from(builder.build());
        Phantom::of_rows(1 << 30).register(&ctx, "t");
        let query = ctx.sql("SELECT * FROM t a, t b").await.unwrap();
        query.create_physical_plan().await.unwrap();
        assert_eq!(planner.0.load(Ordering::Relaxed), 1);
        assert_eq!(watchdog.counters().cartesian, 1);
    }
}

/// Stands for a rule that reorders joins or swaps their sides: no join is left after it.
#[derive(Debug)]
struct Rewrite;

impl PhysicalOptimizerRule for Rewrite {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(EmptyExec::new(plan.schema())))
    }

    fn name(&self) -> &str {
        "rewrite"
    }

    fn schema_check(&self) -> bool {
        false
    }
}

#[tokio::test]
async fn datafusions_own_choice_is_judged_whichever_rule_is_installed_first() {
    for (watchdog_first, offset) in [(true, 0), (true, 1), (false, 0), (false, 1)] {
        let add_rewrite = |mut builder: SessionStateBuilder| {
            let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
            let selection = rules.iter().position(|it| it.name() == "join_selection");
            rules.insert(selection.unwrap() + offset, Arc::new(Rewrite));
            builder
        };
        let config = SessionConfig::new().with_target_partitions(4);
        let builder = SessionStateBuilder::new().with_config(config);
        let builder = match watchdog_first {
            true => add_rewrite(install_on(builder)),
            false => install_on(add_rewrite(builder)),
        };
        let ctx = SessionContext::from(builder.with_default_features().build());
        Phantom::of_rows(1 << 30).register(&ctx, "fact");
        Phantom::of_text(100_000, 1000).register(&ctx, "wide");
        // DataFusion swaps the inputs, and collects `wide` for its few rows.
        let sql = "SELECT * FROM fact JOIN wide ON CAST(k AS VARCHAR) = text";
        let query = ctx.sql(sql).await.unwrap();
        let findings = review(&query).await.unwrap();
        let reasons: Vec<_> = findings.iter().map(|it| it.reason).collect();
        assert_eq!(reasons, [Reason::OversizedBroadcastFallback]);
        assert!(findings[0].hint.starts_with("all of wide is collected"));
        assert!(
            query
                .create_physical_plan()
                .await
                .unwrap()
                .is::<EmptyExec>()
        );
    }
}

#[tokio::test]
async fn installing_again_keeps_prepared_statements() {
    let session = Watched::new(Checks::Both);
    let built = SessionContext::from(
        install_on(SessionStateBuilder::new().with_default_features()).build(),
    );
    for ctx in [&session.ctx, &built] {
        ctx.sql("PREPARE one AS SELECT 1").await.unwrap();
        install(ctx);
        session.watchdog.install(&session.ctx);
        let rows = ctx.sql("EXECUTE one").await.unwrap().count().await;
        assert_eq!(rows.unwrap(), 1);
    }
}

/// An application's rule that reads ten rows of each table, which makes any product small.
#[derive(Debug)]
struct Preview;

impl OptimizerRule for Preview {
    fn name(&self) -> &str {
        "preview"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if !matches!(&plan, LogicalPlan::TableScan(scan) if scan.fetch.is_none()) {
            return Ok(Transformed::no(plan));
        }
        let limited = LogicalPlanBuilder::from(plan).limit(0, Some(10))?;
        limited.build().map(Transformed::yes)
    }
}

/// `None` if the product of two large tables is let through. Else whether they had been scanned.
async fn rejection(ctx: &SessionContext) -> Option<bool> {
    ctx.sql("SET join_watchdog.action = 'reject'")
        .await
        .unwrap();
    ctx.deregister_table("t").unwrap();
    let table = Phantom::of_rows(1 << 30).register(ctx, "t");
    let query = ctx.sql("SELECT * FROM t a, t b").await.unwrap();
    let error = query.create_physical_plan().await.err()?;
    assert!(Finding::from_error(&error).is_some(), "{error}");
    Some(table.scans.load(Ordering::Relaxed) > 0)
}

#[tokio::test]
async fn optimizer_rules_count_from_when_they_are_added_until_they_are_removed() {
    let plain = SessionContext::new();
    let built = SessionContext::from(
        install_on(SessionStateBuilder::new().with_default_features()).build(),
    );
    install(&plain);
    let copied = SessionContext::from(plain.state());
    for ctx in [&plain, &built, &copied] {
        install(ctx);
        assert_eq!(rejection(ctx).await, Some(false));
        ctx.add_optimizer_rule(Arc::new(Preview));
        assert_eq!(rejection(ctx).await, None);
        assert!(ctx.remove_optimizer_rule("preview"));
        assert_eq!(rejection(ctx).await, Some(false));
    }
}

#[tokio::test]
async fn a_rule_from_before_installing_can_be_removed() {
    let ctx = SessionContext::new();
    ctx.add_optimizer_rule(Arc::new(Preview));
    install(&ctx);
    assert_eq!(rejection(&ctx).await, None);
    assert!(ctx.remove_optimizer_rule("preview"));
    assert_eq!(rejection(&ctx).await, Some(false));
}

#[tokio::test]
async fn installing_again_on_a_builder_takes_in_its_new_rules() {
    let builder = install_on(SessionStateBuilder::new().with_default_features());
    let builder = install_on(builder.with_optimizer_rule(Arc::new(Preview)));
    assert_eq!(rejection(&builder.build().into()).await, None);
}

#[test]
fn a_function_keeps_the_name_that_it_took_from_a_built_in() {
    // The order in which functions are registered again differs from one run to the next.
    for _ in 0..20 {
        let ctx = SessionContext::new();
        let echo = Arc::new(|args: &[ColumnarValue]| Ok(args[0].clone()));
        let (text, volatility) = (DataType::Utf8, Volatility::Immutable);
        let own = create_udf("length", vec![text.clone()], text, volatility, echo);
        ctx.register_udf(own);
        install(&ctx);
        assert_eq!(ctx.state().scalar_functions()["length"].name(), "length");
    }
}
