//! The innermost query planner, which each crate's own planner wraps.
//!
//! Rules are synchronous, so what needs I/O before physical planning happens here, in a
//! [`Preparation`]. Being innermost, it reads through the stores that the other planners have set up.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::provider_as_source;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, TableType};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::future::BoxFuture;

use crate::Plan;
use crate::async_methods;

/// A session's query planner.
pub type Planner = Arc<dyn QueryPlanner + Send + Sync>;

/// Gives the plan to use in place of an optimized one, if any. It is an extension of the session's
/// configuration.
pub struct Preparation(
    pub for<'a> fn(&'a LogicalPlan, &'a SessionState) -> BoxFuture<'a, Result<Option<LogicalPlan>>>,
);

/// Says that a session's planner has a [`PreparingPlanner`] in it.
struct IsPrepared;

/// Takes the query planner out of `builder`, for the caller to put back inside its own.
pub fn take_planner(builder: &mut SessionStateBuilder) -> Planner {
    let planner = builder.query_planner().take();
    let config = builder.config().get_or_insert_default();
    match planner {
        Some(planner) if config.get_extension::<IsPrepared>().is_some() => planner,
        inner => {
            config.set_extension(Arc::new(IsPrepared));
            Arc::new(PreparingPlanner { inner })
        }
    }
}

#[derive(Debug)]
struct PreparingPlanner {
    /// `None` stands for DataFusion's default planner.
    inner: Option<Planner>,
}

impl QueryPlanner for PreparingPlanner {
    async_methods!(PreparingPlanner: create_physical_plan);
}

impl PreparingPlanner {
    async fn create_physical_plan(
        &self,
        logical: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        let preparation = session.config().get_extension::<Preparation>();
        let prepared = match preparation.zip(session.as_any().downcast_ref()) {
            Some((preparation, state)) => preparation.0(logical, state).await?,
            None => None,
        };
        let logical = prepared.as_ref().unwrap_or(logical);
        let default = DefaultPhysicalPlanner::default();
        match &self.inner {
            Some(inner) => inner.create_physical_plan(logical, session).await,
            None => default.create_physical_plan(logical, session).await,
        }
    }
}

/// `scan`, for which the physical planner will take `plan`.
pub fn with_planned_scan(scan: TableScan, plan: Plan) -> LogicalPlan {
    let schema = scan.source.schema();
    let source = provider_as_source(Arc::new(PlannedScan { schema, plan }));
    LogicalPlan::TableScan(TableScan { source, ..scan })
}

#[derive(Debug)]
struct PlannedScan {
    schema: SchemaRef,
    plan: Plan,
}

impl TableProvider for PlannedScan {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async_methods!(PlannedScan: scan);
}

impl PlannedScan {
    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        Ok(self.plan.clone())
    }
}
