//! Tables of an application's own, in any format, that declare their buckets.

mod exec;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Constraints, Result, SchemaExt, project_schema};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_joins_common::Plan;
use datafusion_joins_common::async_methods;
use futures::{StreamExt, TryStreamExt, stream};

use crate::BucketSpec;
use crate::table::prune::selected_buckets;
pub(crate) use exec::ProviderScanExec;

/// A table that can read each of its buckets alone. Register it through [`with_buckets`], and
/// filters on its key skip buckets, and joins on its key need no exchange.
///
/// The provider vouches for the buckets that a query skips. A join checks each row that it reads.
#[async_trait]
pub trait BucketedProvider: TableProvider {
    /// How the rows are bucketed.
    fn bucket_spec(&self) -> BucketSpec;

    /// [`TableProvider::scan`] of one `bucket`, a number below [`BucketSpec::total_buckets`].
    ///
    /// Rows that fail `filters` may be left out. The plan runs as it is, without being optimized.
    /// Its statistics tell the planner how large the bucket is.
    async fn scan_bucket(
        &self,
        state: &dyn Session,
        bucket: u32,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
    ) -> Result<Arc<dyn ExecutionPlan>>;
}

/// `provider`, read bucket by bucket. Refuses a key that its columns cannot be.
pub fn with_buckets(provider: Arc<dyn BucketedProvider>) -> Result<Arc<dyn TableProvider>> {
    provider.bucket_spec().key_indices(&provider.schema())?;
    Ok(Arc::new(WithBuckets(provider)))
}

#[derive(Debug)]
struct WithBuckets(Arc<dyn BucketedProvider>);

impl TableProvider for WithBuckets {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        self.0.table_type()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.0.constraints()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.0.get_column_default(column)
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async_methods!(WithBuckets: scan, insert_into, delete_from, update);
}

impl WithBuckets {
    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let (spec, table) = (self.0.bucket_spec(), self.schema());
        let schema = project_schema(&table, projection)?;
        let selected = selected_buckets(&spec, &table, filters)?;
        let scan = |bucket: u32| {
            let schema = &schema;
            async move {
                let plan = self
                    .0
                    .scan_bucket(state, bucket, projection, filters)
                    .await?;
                let fits = schema.logically_equivalent_names_and_types(&plan.schema());
                fits.map_err(|error| error.context(format!("the scan of bucket {bucket}")))?;
                Result::<_>::Ok((bucket, plan))
            }
        };
        let scans: Vec<_> = (0..spec.total_buckets() as u32)
            .filter(|&bucket| selected.as_ref().is_none_or(|it| it[bucket as usize]))
            .map(scan)
            .collect();
        let at_once = state
            .config_options()
            .execution
            .meta_fetch_concurrency
            .get();
        let buckets = stream::iter(scans).buffered(at_once).try_collect().await?;
        let partitions = state.config().target_partitions();
        Ok(Arc::new(ProviderScanExec::try_new(
            spec, schema, buckets, partitions,
        )?))
    }

    async fn insert_into(
        &self,
        state: &dyn Session,
        input: Plan,
        operation: InsertOp,
    ) -> Result<Plan> {
        self.0.insert_into(state, input, operation).await
    }

    async fn delete_from(&self, state: &dyn Session, filters: Vec<Expr>) -> Result<Plan> {
        self.0.delete_from(state, filters).await
    }

    async fn update(
        &self,
        state: &dyn Session,
        assignments: Vec<(String, Expr)>,
        filters: Vec<Expr>,
    ) -> Result<Plan> {
        self.0.update(state, assignments, filters).await
    }
}
