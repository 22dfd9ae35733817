//! Takes the rows that a `DELETE` or `UPDATE` matched, and has the table change them.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::cast::as_uint64_array;
use datafusion::common::{DFSchema, Result, internal_err, not_impl_err};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, collect};
use datafusion_joins_common::Plan;
use datafusion_joins_common::async_methods;
use futures::TryStreamExt;

use super::matches::Matches;

/// What the query's rows are inserted into: an `INSERT` needs no planner of ours to reach a sink.
#[derive(Clone, Debug)]
pub struct Target {
    pub table: Arc<dyn TableProvider>,
    pub change: Change,
    /// Of equal rows, change only as many as the query gave.
    pub counts_copies: bool,
    /// The table's columns, then those of [`NewValue::Selected`].
    pub query_schema: SchemaRef,
}

#[derive(Clone, Debug)]
pub enum Change {
    Delete,
    Update(Vec<(String, NewValue)>),
}

#[derive(Clone, Debug)]
pub enum NewValue {
    /// By the query, as its column of this index.
    Selected(usize),
    /// By the table, from the row.
    Computed(Expr),
}

impl TableProvider for Target {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.query_schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async_methods!(Target: scan, insert_into);
}

impl Target {
    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        internal_err!("The rows that a statement changes cannot be scanned")
    }

    async fn insert_into(&self, session: &dyn Session, query: Plan, _: InsertOp) -> Result<Plan> {
        let Some(state) = session.as_any().downcast_ref::<SessionState>() else {
            return not_impl_err!("DELETE and UPDATE with a subquery need a SessionState");
        };
        let target = Target {
            query_schema: query.schema(),
            ..self.clone()
        };
        let state = state.clone();
        let sink = Arc::new(ModifySink { target, state });
        Ok(Arc::new(DataSinkExec::new(query, sink, None)))
    }
}

#[derive(Debug)]
struct ModifySink {
    target: Target,
    state: SessionState,
}

impl ModifySink {
    /// `value` as a table expects it: coerced, and without functions that exist only to be simplified.
    fn executable(&self, value: Expr) -> Result<Expr> {
        let schema = Arc::new(DFSchema::try_from(self.target.table.schema())?);
        let started = self.state.execution_props().query_execution_start_time;
        let context = SimplifyContext::builder()
            .with_schema(Arc::clone(&schema))
            .with_config_options(Arc::clone(self.state.config_options()))
            .with_query_execution_start_time(started);
        let simplifier = ExprSimplifier::new(context.build());
        simplifier.simplify(simplifier.coerce(value, &schema)?)
    }
}

impl DataSink for ModifySink {
    fn schema(&self) -> &SchemaRef {
        &self.target.query_schema
    }

    async_methods!(ModifySink: write_all);
}

impl ModifySink {
    async fn write_all(
        &self,
        mut rows: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let table = &self.target.table;
        let memory = MemoryConsumer::new("ModifySink").register(context.memory_pool());
        let mut matches = Matches::new(table.schema(), memory)?;
        // The query ends before any row changes: it may fail, and it may read this table.
        while let Some(batch) = rows.try_next().await? {
            matches.insert(&batch)?;
        }
        let matches = Arc::new(matches);
        let filters = vec![matches.filter(self.target.counts_copies)];
        let plan = match &self.target.change {
            Change::Delete => table.delete_from(&self.state, filters).await?,
            Change::Update(assignments) => {
                let mut values = Vec::new();
                for (column, value) in assignments {
                    let value = match value {
                        NewValue::Computed(value) => self.executable(value.clone())?,
                        NewValue::Selected(index) => {
                            matches.lookup(*index, table.schema().field_with_name(column)?)?
                        }
                    };
                    values.push((column.clone(), value));
                }
                table.update(&self.state, values, filters).await?
            }
        };
        let mut changed = 0;
        for batch in collect(plan, Arc::clone(context)).await? {
            if let Some(counts) = batch.columns().first() {
                changed += as_uint64_array(counts)?.iter().flatten().sum::<u64>();
            }
        }
        Ok(changed)
    }
}

impl DisplayAs for ModifySink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.target.change {
            Change::Delete => "DeleteMatchedRows",
            Change::Update(_) => "UpdateMatchedRows",
        })
    }
}
