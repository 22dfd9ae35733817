//! A subplan as a table.
//!
//! As a table it needs no logical node of ours, which an application's planner would not know, and
//! DataFusion's rules cannot make its copies differ.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::metadata::FieldMetadata;
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{
    Distinct, Expr, LogicalPlan, LogicalPlanBuilder, Projection, TableProviderFilterPushDown,
    TableScan, TableType,
};
use datafusion_joins_common::{Plan, async_methods};
use futures::lock::Mutex;

use super::exec::SharedRun;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Two runs could give different rows.
    Always,
    IfCheaper,
}

#[derive(Debug)]
pub struct SharedTable {
    pub(super) name: String,
    /// It has the table's name and columns.
    pub(super) plan: LogicalPlan,
    pub(super) sharing: Sharing,
    /// A filter on one of this many leading columns spares the plan work.
    pub(super) key_columns: usize,
    /// Higher than that of every table which the plan reads.
    pub(super) number: u64,
    schema: SchemaRef,
    /// Without `bind`, the run of the physical plan that is being made. Those plans own it.
    latest: Mutex<Weak<SharedRun>>,
}

impl SharedTable {
    pub fn new(plan: LogicalPlan, sharing: Sharing) -> Result<Arc<Self>> {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        let number = NEXT_NUMBER.fetch_add(1, Relaxed);
        // DataFusion takes scans of one name for equal, and a plan may be analyzed twice.
        let name = format!("__shared_{number}");
        let key_columns = match &plan {
            LogicalPlan::Aggregate(aggregate) => aggregate.group_expr_len()?,
            LogicalPlan::Distinct(Distinct::All(input)) => input.schema().fields().len(),
            _ => 0,
        };
        let mut names = HashSet::new();
        let columns = plan.schema().columns().into_iter().map(|column| {
            let mut name = column.name.clone();
            while !names.insert(name.clone()) {
                name.push('_');
            }
            Expr::Column(column).alias(name)
        });
        let renamed = Projection::try_new(columns.collect(), Arc::new(plan))?;
        let plan = LogicalPlanBuilder::from(LogicalPlan::Projection(renamed));
        let plan = plan.alias(&name)?.build()?;
        Ok(Arc::new(Self {
            schema: Arc::new(Schema::new(plan.schema().fields().clone())),
            name,
            plan,
            sharing,
            key_columns,
            number,
            latest: Mutex::default(),
        }))
    }

    /// A scan of the table, with the column names in `schema`.
    pub fn read_as(self: Arc<Self>, schema: &DFSchema) -> Result<LogicalPlan> {
        // Other rules look for inputs of a single row.
        let fetch = self.plan.max_rows().filter(|&rows| rows == 1);
        let (name, source) = (self.name.clone(), provider_as_source(self));
        let scan = LogicalPlanBuilder::scan_with_filters_fetch(name, source, None, vec![], fetch)?;
        let scan = scan.build()?;
        let columns = scan.schema().columns().into_iter().zip(schema.iter());
        let columns = columns.map(|(column, (table, field))| {
            let metadata = Some(FieldMetadata::from(field.as_ref())).filter(|it| !it.is_empty());
            Expr::Column(column).alias_qualified_with_metadata(
                table.cloned(),
                field.name(),
                metadata,
            )
        });
        Projection::try_new(columns.collect(), Arc::new(scan)).map(LogicalPlan::Projection)
    }

    pub(super) fn of(scan: &TableScan) -> Option<Arc<Self>> {
        let provider: Arc<dyn TableProvider> = source_as_provider(&scan.source).ok()?;
        (provider as Arc<dyn std::any::Any + Send + Sync>)
            .downcast()
            .ok()
    }

    /// Reached only in a session whose planner does not call `bind`.
    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let mut latest = self.latest.lock().await;
        // A run that has started belongs to an earlier execution of the same logical plan.
        let run = match latest.upgrade().filter(|run| !run.has_started()) {
            Some(run) => run,
            None => {
                let input = session.create_physical_plan(&self.plan).await?;
                SharedRun::new(&self.name, input, self.schema())?
            }
        };
        *latest = Arc::downgrade(&run);
        run.scan(projection.cloned())
    }
}

impl TableProvider for SharedTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    /// Each scan keeps its filters, and shows them to `bind`.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async_methods!(SharedTable: scan);
}
