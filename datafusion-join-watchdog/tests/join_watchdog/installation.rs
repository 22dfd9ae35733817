//! Installing keeps what the application registered, and is harmless twice.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionContext;
use datafusion_join_watchdog::{Reason, Watchdog, install, install_on};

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
    assert!(
        rules
            .windows(2)
            .any(|it| it == ["join_selection", "join_watchdog"])
    );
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
