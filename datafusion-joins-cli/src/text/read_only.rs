//! A table over a view of files, or over files that can only be read whole.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::Partitioning;
use datafusion_joins_common::{Plan, async_methods};

#[derive(Debug)]
pub(super) struct ReadOnly(pub Arc<dyn TableProvider>);

impl TableProvider for ReadOnly {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    /// Or else `DROP TABLE` would not find it.
    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.0.get_table_definition()
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        self.0.get_logical_plan()
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.0.supports_filters_pushdown(filters)
    }

    async_methods!(ReadOnly: scan);
}

impl ReadOnly {
    /// DataFusion would split a large JSON array among partitions, and then refuse to read the parts.
    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let plan = self.0.scan(state, projection, filters, limit).await?;
        let source = plan.downcast_ref().map(DataSourceExec::data_source);
        let Some(mut files) = source
            .and_then(|it| it.downcast_ref::<FileScanConfig>())
            .cloned()
        else {
            return Ok(plan);
        };
        let partitions = Partitioning::UnknownPartitioning(files.file_groups.len());
        files.output_partitioning.get_or_insert(partitions);
        Ok(DataSourceExec::from_data_source(files))
    }
}
