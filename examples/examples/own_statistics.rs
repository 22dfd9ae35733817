//! The statistics that a table provider should give, so that its joins are ordered and judged.
//!
//! | Statistic | Decides |
//! |---|---|
//! | Rows | The build side, and whether a product is dangerous. Without them nothing is reordered |
//! | A key's distinct values, or an integer's least and greatest | The order of joins, and whether a key explodes |
//! | A column's least and greatest, and its NULLs | What a filter keeps |
//!
//! They belong on the plan that `scan` returns, for the columns of its projection.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision::{Exact, Inexact};
use datafusion::common::{ColumnStatistics, Result, Statistics};
use datafusion::datasource::TableType;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{CsvSource, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{Expr, SessionContext};
use datafusion_joins::join_watchdog::{Reason, review};

/// A table whose catalog knows its size. This program plans queries, and opens no file.
#[derive(Debug)]
struct Visits {
    rows: usize,
}

impl Visits {
    fn column_statistics(&self) -> [ColumnStatistics; 2] {
        let id = ColumnStatistics::new_unknown()
            .with_min_value(Inexact(1_i64.into()))
            .with_max_value(Inexact((self.rows as i64).into()))
            .with_null_count(Exact(0));
        let site = ColumnStatistics::new_unknown().with_distinct_count(Exact(12));
        [id, site]
    }
}

#[async_trait]
impl TableProvider for Visits {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![
            Field::new("id", DataType::Int64, false),
            Field::new("site", DataType::Utf8, true),
        ]))
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        // DataFusion answers `count(*)`, `min` and `max` from exact figures, so mark a guess inexact.
        let mut statistics =
            Statistics::new_unknown(&self.schema()).with_num_rows(Inexact(self.rows));
        statistics.column_statistics = self.column_statistics().into();
        let source = Arc::new(CsvSource::new(self.schema()));
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), source)
            .with_file(PartitionedFile::new("visits.csv", 1))
            .with_statistics(statistics)
            .with_projection_indices(projection.cloned())?;
        Ok(DataSourceExec::from_data_source(scan.build()))
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new();
    datafusion_joins::install(&ctx);
    ctx.register_table("visits", Arc::new(Visits { rows: 5_000_000 }))?;

    let by_id = ctx.sql("SELECT * FROM visits a JOIN visits b USING (id)");
    assert!(review(&by_id.await?).await?.is_empty());
    let by_site = ctx.sql("SELECT * FROM visits a JOIN visits b USING (site)");
    let findings = review(&by_site.await?).await?;
    assert_eq!(findings[0].reason, Reason::ExplodingJoin);
    println!("{}", findings[0]);
    Ok(())
}
