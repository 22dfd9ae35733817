//! Tables that report statistics but have no rows to read.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision::{Absent, Exact, Inexact};
use datafusion::common::{ColumnStatistics, Result, ScalarValue, Statistics};
use datafusion::datasource::TableType;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;

#[derive(Debug)]
pub struct Phantom {
    schema: SchemaRef,
    /// What the provider reports, which is all that an analyzer can see.
    pub reported: Option<Statistics>,
    /// What its scan reports.
    pub scanned: Statistics,
    pub scans: AtomicUsize,
}

impl Phantom {
    fn new(schema: Schema, statistics: Statistics) -> Self {
        Self {
            schema: Arc::new(schema),
            reported: Some(statistics.clone()),
            scanned: statistics,
            scans: AtomicUsize::new(0),
        }
    }

    /// One nullable BIGINT column `k`, so 8 bytes a row.
    pub fn of_rows(rows: usize) -> Self {
        let schema = Schema::new(vec![Field::new("k", DataType::Int64, true)]);
        let statistics = Statistics::new_unknown(&schema)
            .with_num_rows(Exact(rows))
            .with_total_byte_size(Exact(8 * rows));
        Self::new(schema, statistics)
    }

    /// One column `text`, and no total size, as in a Parquet file.
    pub fn of_text(rows: usize, width: usize) -> Self {
        let schema = Schema::new(vec![Field::new("text", DataType::Utf8View, true)]);
        let mut statistics = Statistics::new_unknown(&schema).with_num_rows(Exact(rows));
        statistics.column_statistics[0].byte_size = Inexact(rows * width);
        Self::new(schema, statistics)
    }

    pub fn register(self, ctx: &SessionContext, name: &str) -> Arc<Self> {
        let table = Arc::new(self);
        ctx.register_table(name, table.clone()).unwrap();
        table
    }
}

#[async_trait]
impl TableProvider for Phantom {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        self.reported.clone()
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.scans.fetch_add(1, Ordering::Relaxed);
        let source = Arc::new(ParquetSource::new(self.schema()));
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), source)
            .with_file(PartitionedFile::new("no/such/file.parquet", 0))
            .with_statistics(self.scanned.clone())
            .with_projection_indices(projection.cloned())?
            .with_limit(limit)
            .build();
        Ok(DataSourceExec::from_data_source(scan))
    }
}

/// The TPC-H tables, with the statistics that their Parquet files have at scale 1.
pub fn tpch() -> Vec<(&'static str, Phantom)> {
    let lines: Vec<Vec<_>> = (include_str!("data/tpch_statistics.tsv").lines().skip(1))
        .map(|line| line.split('\t').collect())
        .collect();
    let table = |lines: &[Vec<&'static str>]| {
        let (fields, columns): (Vec<_>, Vec<_>) = lines.iter().map(|line| column(line)).unzip();
        let statistics = Statistics {
            num_rows: Exact(lines[0][1].parse().unwrap()),
            total_byte_size: Absent,
            column_statistics: columns,
        };
        (lines[0][0], Phantom::new(Schema::new(fields), statistics))
    };
    lines.chunk_by(|a, b| a[0] == b[0]).map(table).collect()
}

fn column(line: &[&str]) -> (Field, ColumnStatistics) {
    let &[_, rows, name, data_type, min, max, encoded_bytes] = line else {
        panic!("bad line {line:?}");
    };
    let data_type: DataType = data_type.parse().unwrap();
    let value = |text: &str| Exact(ScalarValue::try_from_string(text.into(), &data_type).unwrap());
    let statistics = ColumnStatistics::new_unknown()
        .with_null_count(Exact(0))
        .with_min_value(value(min))
        .with_max_value(value(max))
        .with_byte_size(match data_type.primitive_width() {
            Some(width) => Exact(width * rows.parse::<usize>().unwrap()),
            None => Inexact(encoded_bytes.parse().unwrap()),
        });
    (Field::new(name, data_type, false), statistics)
}
