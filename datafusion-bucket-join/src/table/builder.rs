//! What a user may declare of a table.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::config::TableParquetOptions;
use datafusion::logical_expr::SortExpr;

use super::{BucketCatalog, BucketedTable};
use crate::BucketSpec;

/// Describes a [`BucketedTable`]. All is optional for a table that has a manifest.
#[derive(Clone, Debug)]
pub struct BucketedTableBuilder {
    pub(super) location: String,
    pub(super) spec: Option<BucketSpec>,
    pub(super) schema: Option<SchemaRef>,
    pub(super) partition_columns: Vec<String>,
    pub(super) partition_time_zone: Option<String>,
    pub(super) catalog: Option<Arc<dyn BucketCatalog>>,
    pub(super) parquet: Option<TableParquetOptions>,
    pub(super) sort_order: Vec<Vec<SortExpr>>,
}

impl BucketedTableBuilder {
    pub(super) fn new(location: String) -> Self {
        Self {
            location,
            spec: None,
            schema: None,
            partition_columns: Vec::new(),
            partition_time_zone: None,
            catalog: None,
            parquet: None,
            sort_order: Vec::new(),
        }
    }

    /// Says how the table is bucketed. It must agree with the manifest, if there is one.
    pub fn with_spec(mut self, spec: BucketSpec) -> Self {
        self.spec = Some(spec);
        self
    }

    /// Gives all columns, partition columns included. Otherwise they are read from the files.
    pub fn with_schema(mut self, schema: SchemaRef) -> Self {
        self.schema = Some(schema);
        self
    }

    /// Names the partition columns, outermost folder first. They become the table's last columns.
    pub fn with_partition_columns(
        mut self,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.partition_columns = names.into_iter().map(Into::into).collect();
        self
    }

    /// Names the time zone, such as `Europe/Berlin`, in which partition folders give timestamps.
    /// Spark writes them in its session's zone.
    pub fn with_partition_time_zone(mut self, zone: impl Into<String>) -> Self {
        self.partition_time_zone = Some(zone.into());
        self
    }

    /// Takes the files from `catalog`. The location then only names their object store, and the
    /// table cannot be written to.
    pub fn with_catalog(mut self, catalog: Arc<dyn BucketCatalog>) -> Self {
        self.catalog = Some(catalog);
        self
    }

    /// Sets how Parquet is read and written. The default is the session's.
    pub fn with_parquet_options(mut self, options: TableParquetOptions) -> Self {
        self.parquet = Some(options);
        self
    }

    /// Promises that each file is sorted by `order`, as `WITH ORDER` does. Writes keep to the first
    /// order given.
    pub fn with_sort_order(mut self, order: Vec<SortExpr>) -> Self {
        self.sort_order.push(order);
        self
    }

    /// Reads what the table records of itself. Until it has a commit, also finds its files and
    /// checks them as `bucket_join.verify` asks.
    pub async fn open(self, state: &dyn Session) -> Result<BucketedTable> {
        Ok(self.open_and_tell_if_new(state).await?.0)
    }
}
