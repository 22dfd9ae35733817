//! The table provider over bucketed Parquet files.

mod builder;
mod calendar;
mod catalog;
mod change;
mod columns;
mod definition;
mod factory;
mod files;
mod footers;
mod insert;
mod maintain;
mod open;
mod partition_filter;
mod partitions;
pub(crate) mod prune;
mod read;
mod statements;
mod summary;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Constraints, Result};
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, SortExpr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_joins_common::async_methods;

use crate::BucketSpec;
use crate::format::{Log, Partitioning};
use crate::scan::Verifier;
pub use builder::BucketedTableBuilder;
pub use catalog::{BucketCatalog, BucketFile};
pub(crate) use factory::install_factory;
pub(crate) use insert::Seen;
pub use partitions::Maintenance;
pub(crate) use statements::BucketedStatements;
pub(crate) use summary::install_function;

/// Parquet files that are bucketed by a key, on any object store.
///
/// Each query lists the partitions that it reads afresh. A change is all or nothing to readers.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion::prelude::SessionContext;
/// use datafusion_bucket_join::{BucketSpec, BucketedTable, hash::Spark};
///
/// # #[tokio::main]
/// # async fn main() -> datafusion::error::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let location = folder.path().to_str().unwrap();
/// let ctx = SessionContext::new();
/// let rows = ctx.sql("SELECT value AS id FROM range(1000)").await?;
/// let table = BucketedTable::builder(location)
///     .with_spec(BucketSpec::try_new(["id"], 8, Arc::new(Spark))?)
///     .with_schema(rows.schema().inner().clone())
///     .open(&ctx.state())
///     .await?;
/// assert_eq!(table.append(rows).await?, 1000);
///
/// // The folder now records its own layout.
/// let table = BucketedTable::builder(location).open(&ctx.state()).await?;
/// assert_eq!(table.spec().count(), 8);
/// ctx.register_table("t", Arc::new(table))?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct BucketedTable {
    location: ListingTableUrl,
    /// `None` if the files are found by listing the location.
    catalog: Option<Arc<dyn BucketCatalog>>,
    columns: TableSchema,
    partitioning: Partitioning,
    format: Arc<ParquetFormat>,
    /// What the user promises of every file.
    sort_order: Vec<Vec<SortExpr>>,
    /// The manifest's order. Writes keep to it, but others' files may not.
    recorded_order: Vec<SortExpr>,
    log: Arc<Log>,
    calendars: Arc<calendar::CalendarChecks>,
    verifier: Arc<Verifier>,
    ddl: Ddl,
}

/// What only `CREATE EXTERNAL TABLE` can say of a table.
#[derive(Clone, Debug, Default)]
struct Ddl {
    definition: Option<String>,
    constraints: Constraints,
    column_defaults: HashMap<String, Expr>,
}

impl BucketedTable {
    /// Starts to describe the table in the folder at `location`, a URL or a local path.
    pub fn builder(location: impl Into<String>) -> BucketedTableBuilder {
        BucketedTableBuilder::new(location.into())
    }

    /// How the table is bucketed.
    pub fn spec(&self) -> &BucketSpec {
        self.verifier.spec()
    }

    fn write_order_exprs(&self) -> &[SortExpr] {
        self.sort_order.first().unwrap_or(&self.recorded_order)
    }
}

impl TableProvider for BucketedTable {
    fn schema(&self) -> SchemaRef {
        self.columns.table_schema().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn constraints(&self) -> Option<&Constraints> {
        Some(&self.ddl.constraints)
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.ddl.definition.as_deref()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.ddl.column_defaults.get(column)
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let columns = self.columns.table_partition_cols();
        let support = |filter: &&Expr| match partition_filter::is_exact(columns, filter) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Inexact,
        };
        Ok(filters.iter().map(support).collect())
    }

    async_methods!(BucketedTable: scan, insert_into);
}

impl BucketedTable {
    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scan = self.plan_scan(state, projection, filters, limit).await?;
        Ok(Arc::new(scan))
    }

    async fn insert_into(
        &self,
        state: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.plan_insert(state, input, operation).await
    }
}
