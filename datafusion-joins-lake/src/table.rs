//! The table provider.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::datasource::file_format::parquet::transform_schema_to_view;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion_joins_common::{Plan, async_methods};

use crate::snapshot::{Column, Snapshot, Source};
use crate::{TableFormat, planner, scan};

/// Which snapshot of a table is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AsOf {
    /// The one that is current when each query is planned.
    #[default]
    Latest,
    /// An Iceberg snapshot id, or a Delta version.
    Version(i64),
    /// The one that was current at this time, in milliseconds since 1970 in UTC.
    Time(i64),
}

/// An Iceberg or Delta table, which can only be read.
///
/// Its columns are those that it had when it was opened. A query fails if one that it reads has since
/// been dropped or has changed its type.
///
/// ```no_run
/// # use std::sync::Arc;
/// use datafusion_joins_lake::{AsOf, LakeTable, TableFormat};
///
/// # async fn open(ctx: datafusion::prelude::SessionContext) -> datafusion::error::Result<()> {
/// let table = LakeTable::open(&ctx.state(), TableFormat::Delta, "lake/orders", AsOf::Latest).await?;
/// ctx.register_table("orders", Arc::new(table))?;
/// # Ok(())
/// # }
/// ```
pub struct LakeTable {
    source: Arc<dyn Source>,
    /// The same for all providers of one table, which a query reads in one snapshot.
    identity: String,
    location: String,
    columns: Vec<Column>,
    schema: SchemaRef,
    pub(crate) definition: Option<String>,
}

impl LakeTable {
    /// Opens the table whose root, or Iceberg `.metadata.json` file, is at the path or URL `location`.
    pub async fn open(
        state: &dyn Session,
        format: TableFormat,
        location: &str,
        as_of: AsOf,
    ) -> Result<Self> {
        let url = ListingTableUrl::parse(location)?;
        if url.get_glob().is_some() {
            return plan_err!("the location of a lake table is no pattern: {location}");
        }
        let source = source(format, &url, as_of)?;
        let snapshot = source.snapshot(state.runtime_env()).await?;
        let identity = format!("{format} {} {} {as_of:?}", url.object_store(), url.prefix());
        let options = &state.config_options().execution.parquet;
        let has_views = options.schema_force_view_types;
        Ok(Self::new(source, identity, snapshot.as_ref(), has_views))
    }

    pub(crate) fn new(
        source: Arc<dyn Source>,
        identity: String,
        snapshot: &dyn Snapshot,
        has_views: bool,
    ) -> Self {
        let columns = snapshot.columns().to_vec();
        let schema = Schema::new(columns.iter().map(Column::field).collect::<Vec<_>>());
        Self {
            schema: Arc::new(match has_views {
                true => transform_schema_to_view(&schema),
                false => schema,
            }),
            location: snapshot.root().to_string(),
            definition: None,
            source,
            identity,
            columns,
        }
    }

    /// The table's root. A query needs an object store for it.
    pub fn location(&self) -> &str {
        &self.location
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let (source, runtime) = (self.source.as_ref(), state.runtime_env());
        let snapshot = planner::snapshot_of_query(&self.identity, source, runtime).await?;
        let current = |index: usize| self.column_in(snapshot.as_ref(), index);
        let all: Vec<_> = (0..self.columns.len()).collect();
        let output = projection.unwrap_or(&all).iter();
        let output = output.map(|&index| current(index));
        let request = scan::Request {
            output: output.collect::<Result<_>>()?,
            columns: all.iter().filter_map(|&it| current(it).ok()).collect(),
            filters,
        };
        scan::plan(state, snapshot.as_ref(), request).await
    }

    /// The column at `index` as `snapshot` stores it, with the name and type that queries know.
    fn column_in(&self, snapshot: &dyn Snapshot, index: usize) -> Result<Column> {
        let (known, field) = (&self.columns[index], self.schema.field(index));
        let is_same = |it: &&Column| it.key == known.key && it.data_type == known.data_type;
        let in_place = snapshot.columns().get(index).filter(is_same);
        let Some(column) = in_place.or_else(|| snapshot.columns().iter().find(is_same)) else {
            return plan_err!(
                "column '{}' of {} has been dropped or has changed its type. Open the table again, \
                 as with CREATE OR REPLACE EXTERNAL TABLE",
                field.name(),
                self.location
            );
        };
        let mut column = column.clone();
        column.mapping.name.clone_from(field.name());
        column.data_type = field.data_type().clone();
        Ok(column)
    }

    async fn insert_into(&self, _: &dyn Session, _: Plan, _: InsertOp) -> Result<Plan> {
        not_impl_err!("{} is a lake table, which can only be read", self.location)
    }
}

fn source(format: TableFormat, url: &ListingTableUrl, as_of: AsOf) -> Result<Arc<dyn Source>> {
    match format {
        #[cfg(feature = "iceberg")]
        TableFormat::Iceberg => Ok(Arc::new(crate::iceberg::Folder::new(url, as_of))),
        #[cfg(feature = "delta")]
        TableFormat::Delta => Ok(Arc::new(crate::delta::Log::new(url, as_of))),
        TableFormat::Hudi => not_impl_err!("Hudi tables cannot be read"),
        _ => not_impl_err!(
            "{format} tables need the cargo feature \"{}\" of datafusion-joins",
            format.to_string().to_lowercase()
        ),
    }
}

impl fmt::Debug for LakeTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("LakeTable").field(&self.location).finish()
    }
}

impl TableProvider for LakeTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.definition.as_deref()
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async_methods!(LakeTable: scan, insert_into);
}
