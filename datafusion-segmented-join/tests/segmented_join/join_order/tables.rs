//! Small Parquet tables that claim to be large, so that rewrites pay without much data.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, ScalarValue, Statistics};
use datafusion::datasource::TableType;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::{Expr, SessionContext};

use crate::session::{Plan, try_run};

#[derive(Clone, Debug)]
pub struct ClaimedTable {
    file: PartitionedFile,
    schema: SchemaRef,
    statistics: Statistics,
}

impl ClaimedTable {
    /// Row groups are tiny, so that a misplaced dynamic filter loses rows.
    pub fn write(path: &Path, batch: &RecordBatch) -> Self {
        let properties = WriterProperties::builder().set_max_row_group_row_count(Some(4));
        let file = File::create(path).unwrap();
        let mut writer =
            ArrowWriter::try_new(file, batch.schema(), Some(properties.build())).unwrap();
        writer.write(batch).unwrap();
        writer.close().unwrap();
        let size = path.metadata().unwrap().len();
        Self {
            file: PartitionedFile::new(path.to_str().unwrap(), size),
            schema: batch.schema(),
            statistics: Statistics::new_unknown(&batch.schema()),
        }
    }

    pub async fn of_query(path: &Path, sql: &str) -> Self {
        let batches = try_run(&SessionContext::new(), sql).await.unwrap().batches;
        Self::write(
            path,
            &concat_batches(&batches[0].schema(), &batches).unwrap(),
        )
    }

    /// Claims `rows` rows, and values from 0 to `maxima` in the leading columns.
    pub fn claiming(&self, rows: usize, maxima: &[i64]) -> Arc<Self> {
        let mut table = self.clone();
        table.statistics.num_rows = Precision::Inexact(rows);
        let columns = table.statistics.column_statistics.iter_mut();
        for ((column, field), &max) in columns.zip(self.schema.fields()).zip(maxima) {
            let value = |it: i64| ScalarValue::from(it).cast_to(field.data_type()).unwrap();
            column.min_value = Precision::Inexact(value(0));
            column.max_value = Precision::Inexact(value(max));
        }
        Arc::new(table)
    }
}

#[async_trait]
impl TableProvider for ClaimedTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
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
    ) -> Result<Plan> {
        let source = Arc::new(ParquetSource::new(self.schema()));
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), source)
            .with_file(self.file.clone())
            .with_statistics(self.statistics.clone())
            .with_projection_indices(projection.cloned())?;
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}
