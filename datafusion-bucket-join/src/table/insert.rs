//! `INSERT INTO` and `INSERT OVERWRITE`.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, SchemaExt, not_impl_err, plan_datafusion_err, plan_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::provider_as_source;
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use datafusion::prelude::DataFrame;
use datafusion_joins_common::Plan;
use datafusion_joins_common::async_methods;
use object_store::path::Path;

use super::BucketedTable;
use super::change::{Change, count};
use super::files::Needs;
use crate::BucketScanExec;
use crate::format::columns::{find, position};
use crate::format::{DataFile, Operation, Origin, Partition, Position, Transaction};

impl BucketedTable {
    /// Adds `rows` to the table, as `INSERT INTO` does, and returns their number.
    ///
    /// `rows` has the table's columns in any order. They are matched by name and cast to the
    /// table's types. Readers see all of the rows or none.
    pub async fn append(&self, rows: DataFrame) -> Result<u64> {
        self.insert(rows, InsertOp::Append).await
    }

    /// [`Self::append`], but as `INSERT OVERWRITE`: `rows` replace the partitions that get any of
    /// them, or the whole of a table that has no partition columns.
    pub async fn overwrite(&self, rows: DataFrame) -> Result<u64> {
        self.insert(rows, InsertOp::Overwrite).await
    }

    async fn insert(&self, rows: DataFrame, operation: InsertOp) -> Result<u64> {
        let (state, rows) = rows.into_parts();
        let rows = self.in_table_order(rows)?;
        let table = provider_as_source(Arc::new(self.clone()));
        let insert = LogicalPlanBuilder::insert_into(rows, "bucketed", table, operation)?;
        count(DataFrame::new(state, insert.build()?)).await
    }

    fn in_table_order(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let (schema, given) = (self.schema(), rows.schema().clone());
        let names = given.fields().iter().map(|field| field.name().as_str());
        if let Some(extra) = names.clone().find(|it| find(schema.fields(), it).is_none()) {
            return plan_err!("the table has no column '{extra}'");
        }
        if given.fields().len() > schema.fields().len() {
            return plan_err!("the rows have a column of the table twice");
        }
        let mut columns = Vec::new();
        for field in schema.fields() {
            let index = position(names.clone(), field.name()).ok_or_else(|| {
                plan_datafusion_err!("the rows have no column '{}'", field.name())
            })?;
            let column = Expr::from(given.qualified_field(index));
            columns.push(
                column
                    .cast_to(field.data_type(), &given)?
                    .alias(field.name()),
            );
        }
        LogicalPlanBuilder::from(rows).project(columns)?.build()
    }

    pub(super) async fn plan_insert(
        &self,
        state: &dyn Session,
        input: Plan,
        operation: InsertOp,
    ) -> Result<Plan> {
        let operation = match operation {
            InsertOp::Append => Operation::Append,
            InsertOp::Overwrite => Operation::Overwrite,
            InsertOp::Replace => {
                return not_impl_err!("REPLACE INTO a bucketed table, which has no key");
            }
        };
        (self.schema()).logically_equivalent_names_and_types(&input.schema())?;
        let mut seen = Vec::new();
        input.apply(|node| {
            let scan = node.downcast_ref::<BucketScanExec>();
            let read = scan.and_then(|scan| scan.seen.clone());
            seen.extend(read.filter(|read| read.is_of(&self.location)));
            Ok(TreeNodeRecursion::Continue)
        })?;
        let change = Change::plan(self, state, operation).await?;
        let order = self.write_order(state)?.map(Into::into);
        Ok(Arc::new(DataSinkExec::new(
            input,
            Arc::new(InsertSink { change, seen }),
            order,
        )))
    }
}

/// The table as a scan found it. What came later is not among the scan's rows.
#[derive(Debug)]
pub(crate) struct Seen {
    location: ListingTableUrl,
    position: Position,
    partitions: HashSet<Partition>,
    unlogged: HashSet<Path>,
}

impl Seen {
    pub(super) fn new(location: ListingTableUrl, position: Position, files: &[DataFile]) -> Self {
        let runs = files.chunk_by(|a, b| a.file.partition_values == b.file.partition_values);
        let unlogged = (files.iter()).filter(|it| !matches!(it.origin, Origin::Logged { .. }));
        Self {
            location,
            position,
            partitions: runs
                .map(|run| run[0].file.partition_values.clone())
                .collect(),
            unlogged: unlogged.map(|it| it.file.path().clone()).collect(),
        }
    }

    fn is_of(&self, location: &ListingTableUrl) -> bool {
        self.location.object_store() == location.object_store()
            && self.location.prefix() == location.prefix()
    }

    /// Whether `file`, which is not in the log, came to a partition after the scan had listed that.
    fn missed(&self, file: &DataFile) -> bool {
        self.partitions.contains(&file.file.partition_values)
            && !self.unlogged.contains(file.file.path())
    }
}

#[derive(Debug)]
struct InsertSink {
    change: Change,
    /// The input's own scans of the table.
    seen: Vec<Arc<Seen>>,
}

impl InsertSink {
    async fn write(
        &self,
        input: SendableRecordBatchStream,
        transaction: &mut Transaction,
        context: &TaskContext,
    ) -> Result<u64> {
        let writer = &self.change.writer;
        if self.change.operation == Operation::Append {
            return writer.write(input, transaction, context).await;
        }
        let start = transaction.now().await?;
        let rows = writer.write(input, transaction, context).await?;
        self.remove_replaced(transaction, start).await?;
        Ok(rows)
    }

    /// Removes what the written partitions held when the statement began at `start`.
    async fn remove_replaced(
        &self,
        transaction: &mut Transaction,
        start: DateTime<Utc>,
    ) -> Result<()> {
        let partitioning = &self.change.table.partitioning;
        let written = transaction.added().iter();
        let mut partitions: HashSet<_> =
            (written.map(|file| partitioning.of_file(&file.path))).collect::<Result<_>>()?;
        partitions.extend(partitioning.columns.is_empty().then(Vec::new));
        for seen in &self.seen {
            transaction.base = transaction.base.clone().earlier(&seen.position);
        }
        let mut files = self
            .change
            .files(transaction, &partitions, Needs::Names)
            .await?;
        // The log says nothing of when another engine's file came. A time in the future says nothing either.
        let now = transaction.now().await?;
        files.retain(|it| {
            let modified = it.file.object_meta.last_modified;
            let is_later = (start < modified && modified <= now)
                || self.seen.iter().any(|seen| seen.missed(it));
            matches!(it.origin, Origin::Logged { .. }) || !is_later
        });
        self.change.remove(transaction, &files, partitions)
    }
}

impl DisplayAs for InsertSink {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.change.fmt_as(format, f)
    }
}

impl DataSink for InsertSink {
    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.change.writer.metrics())
    }

    fn schema(&self) -> &SchemaRef {
        self.change.table.columns.table_schema()
    }

    async_methods!(InsertSink: write_all);
}

impl InsertSink {
    async fn write_all(
        &self,
        input: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let mut transaction = self.change.begin(context).await?;
        let outcome = self.write(input, &mut transaction, context).await;
        transaction.end(outcome).await
    }
}
