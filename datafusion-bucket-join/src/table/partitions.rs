//! Plans `DELETE`, `OPTIMIZE` and `VACUUM`.
//!
//! DataFusion hands a table only those filters of a `DELETE` that it understands, and none for a
//! `WHERE` that is never true. So the statement's own query runs instead, over one row for each
//! partition, and its result names the partitions to change:
//!
//! ```text
//! Delete t                      Insert into Partitions(t)
//!   Filter: day < 5       =>      Projection: day
//!     TableScan: t                  Filter: day < 5
//!                                     TableScan: Partitions(t)
//! ```

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions, new_empty_array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue, not_impl_err, plan_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{
    DmlStatement, Expr, JoinType, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown,
    TableSource, TableType, WriteOp, lit,
};
use datafusion::prelude::DataFrame;
use datafusion_joins_common::Plan;
use datafusion_joins_common::async_methods;
use parking_lot::Mutex;

use super::BucketedTable;
use super::change::{Change, count};
use super::files::Needs;
use super::maintain::MaintenanceSink;
use crate::format::{Operation, Position};

/// A statement that works on whole partitions of a bucketed table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Maintenance {
    /// `DELETE`.
    Delete,
    /// `OPTIMIZE`.
    Optimize,
    /// `VACUUM`, which takes no filter.
    Vacuum,
}

impl Maintenance {
    /// The plan of this statement, for the table and the `WHERE` of the unoptimized `delete`.
    pub fn plan(self, delete: DmlStatement) -> Result<LogicalPlan> {
        let operation = match self {
            Self::Delete => Operation::Delete,
            Self::Optimize => Operation::Optimize,
            Self::Vacuum => Operation::Vacuum,
        };
        let (name, statement) = (delete.table_name, operation.statement());
        let Some(table) = bucketed(&delete.target) else {
            return plan_err!("{statement} is for bucketed tables, and {name} is none");
        };
        let in_files = table.columns.file_schema().fields().len();
        let partition_columns = table.partitioning.columns.len();
        let partitions = provider_as_source(Arc::new(Partitions {
            table,
            operation,
            base: Mutex::default(),
        }));
        let (rows, columns) = match self {
            Self::Vacuum => (LogicalPlanBuilder::empty(false).build()?, Vec::new()),
            _ => {
                let columns = delete.input.schema().columns().into_iter();
                let rows = Arc::unwrap_or_clone(delete.input);
                let rows = with_source(rows, &partitions, statement)?;
                (
                    rows,
                    columns.skip(in_files).take(partition_columns).collect(),
                )
            }
        };
        // A table without partition columns has one partition, and a plan needs a column for it.
        let columns = std::iter::once(lit(true)).chain(columns.into_iter().map(Expr::Column));
        let chosen = LogicalPlanBuilder::from(rows).project(columns.collect::<Vec<_>>())?;
        let insert = WriteOp::Insert(InsertOp::Append);
        let chosen = Arc::new(chosen.build()?);
        Ok(LogicalPlan::Dml(DmlStatement::new(
            name, partitions, insert, chosen,
        )))
    }
}

pub(super) fn bucketed(source: &Arc<dyn TableSource>) -> Option<BucketedTable> {
    source_as_provider(source).ok()?.downcast_ref().cloned()
}

/// `rows`, with `source` in place of its first table.
#[recursive::recursive]
fn with_source(
    rows: LogicalPlan,
    source: &Arc<dyn TableSource>,
    statement: &str,
) -> Result<LogicalPlan> {
    use JoinType::{Inner, Left, LeftAnti, LeftMark, LeftSemi};
    let takes_whole_partitions = match &rows {
        LogicalPlan::TableScan(scan) => scan.fetch.is_none(),
        LogicalPlan::Join(join) => {
            [Inner, Left, LeftSemi, LeftAnti, LeftMark].contains(&join.join_type)
        }
        LogicalPlan::Filter(_) | LogicalPlan::Projection(_) => true,
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::EmptyRelation(_) => true,
        _ => false,
    };
    if !takes_whole_partitions || rows.expressions().iter().any(Expr::is_volatile) {
        return not_impl_err!(
            "{statement} takes whole partitions of a bucketed table, so it cannot have a LIMIT or \
             a volatile function"
        );
    }
    if let LogicalPlan::TableScan(mut scan) = rows {
        scan.source = source.clone();
        return Ok(LogicalPlan::TableScan(scan));
    }
    let mut is_first = true;
    let replaced = rows.map_children(|input| match std::mem::take(&mut is_first) {
        true => with_source(input, source, statement).map(Transformed::yes),
        false => Ok(Transformed::no(input)),
    });
    Ok(replaced?.data)
}

impl BucketedTable {
    /// Drops the partitions that pass `filter`, as `DELETE` does, and returns the number of their rows.
    ///
    /// `filter` may use only partition columns. `lit(true)` empties the table.
    pub async fn delete(&self, state: &SessionState, filter: Expr) -> Result<u64> {
        self.maintain(state, Maintenance::Delete, filter).await
    }

    /// Merges each bucket's small files in the partitions that pass `filter`, as `OPTIMIZE` does, and
    /// returns the number of files that were merged.
    pub async fn optimize(&self, state: &SessionState, filter: Expr) -> Result<u64> {
        self.maintain(state, Maintenance::Optimize, filter).await
    }

    /// Deletes the data files that dead writers left, as `VACUUM` does, and returns their number.
    pub async fn vacuum(&self, state: &SessionState) -> Result<u64> {
        self.maintain(state, Maintenance::Vacuum, lit(true)).await
    }

    async fn maintain(&self, state: &SessionState, what: Maintenance, filter: Expr) -> Result<u64> {
        let table = provider_as_source(Arc::new(self.clone()));
        let rows = LogicalPlanBuilder::scan("bucketed", table.clone(), None)?.filter(filter)?;
        let delete = DmlStatement::new(
            "bucketed".into(),
            table,
            WriteOp::Delete,
            rows.build()?.into(),
        );
        count(DataFrame::new(state.clone(), what.plan(delete)?)).await
    }
}

/// Has the table's columns and a row for each partition. Those that are inserted get `operation`.
#[derive(Debug)]
struct Partitions {
    table: BucketedTable,
    operation: Operation,
    /// Set by the scan, which is planned before the insert.
    base: Mutex<Option<Position>>,
}

impl TableProvider for Partitions {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.table.supports_filters_pushdown(filters)
    }

    async_methods!(Partitions: scan, insert_into);
}

impl Partitions {
    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let schema = self.schema();
        let all = (0..schema.fields().len()).collect();
        let projection = projection.unwrap_or(&all);
        let in_files = self.table.columns.file_schema().fields().len();
        if let Some(&column) = projection.iter().find(|&&column| column < in_files) {
            return plan_err!(
                "{} takes whole partitions of a bucketed table, and '{}' is no partition column. \
                 To remove some rows, INSERT OVERWRITE their partitions with the others",
                self.operation.statement(),
                schema.field(column).name()
            );
        }
        let (files, position) = self.table.files(state, filters, Needs::Names).await?;
        *self.base.lock() = Some(position);
        let partitions: HashSet<_> = files.iter().map(|it| &it.file.partition_values).collect();
        let column = |&column: &usize| match partitions.is_empty() {
            true => Ok(new_empty_array(schema.field(column).data_type())),
            false => ScalarValue::iter_to_array(
                partitions.iter().map(|it| it[column - in_files].clone()),
            ),
        };
        let columns = projection.iter().map(column).collect::<Result<_>>()?;
        let schema = Arc::new(schema.project(projection)?);
        let rows = RecordBatchOptions::new().with_row_count(Some(partitions.len()));
        let batch = RecordBatch::try_new_with_options(schema.clone(), columns, &rows)?;
        Ok(MemorySourceConfig::try_new_exec(
            &[vec![batch]],
            schema,
            None,
        )?)
    }

    async fn insert_into(&self, state: &dyn Session, chosen: Plan, _: InsertOp) -> Result<Plan> {
        let Some(state) = state.as_any().downcast_ref::<SessionState>() else {
            return not_impl_err!("{} needs a SessionState", self.operation.statement());
        };
        let base = self.base.lock().clone();
        let sink = MaintenanceSink {
            change: Change::plan(&self.table, state, self.operation).await?,
            state: state.clone(),
            schema: chosen.schema(),
            base,
        };
        Ok(Arc::new(DataSinkExec::new(chosen, Arc::new(sink), None)))
    }
}
