//! The sizes of tables: from statistics, from batches in memory, or from the sizes of files.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::stats::Precision;
use datafusion::common::{DFSchema, Statistics};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::functions_table::generate_series::GenerateSeriesTable;
use datafusion::logical_expr::{TableProviderFilterPushDown, TableScan};

use super::column::{Column, Values, fixed_width};
use super::sample::Sample;
use super::{Estimate, to_physical};

const SAMPLED_BATCHES: usize = 16;
/// How much larger than its file compressed or columnar data is taken to be.
const COMPRESSION_RATIO: f64 = 3.0;

/// Whether [`Estimate::of_provider`] has an answer, at less cost than asking it.
pub(crate) fn has_known_size(provider: &dyn TableProvider) -> bool {
    provider.is::<MemTable>()
        || provider.is::<GenerateSeriesTable>()
        || provider.statistics().is_some()
}

impl Estimate {
    /// What a logical scan puts out, from what its provider knows without I/O.
    pub fn of_scan(scan: &TableScan) -> Option<Self> {
        let provider = source_as_provider(&scan.source).ok()?;
        let mut table = Self::of_provider(provider.as_ref())?;
        let filters: Vec<_> = scan.filters.iter().collect();
        let pushdowns = provider.supports_filters_pushdown(&filters).ok()?;
        let schema =
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &provider.schema());
        let schema = schema.ok()?;
        for (filter, pushdown) in filters.into_iter().zip(pushdowns) {
            // Other filters are applied again above the scan.
            if pushdown == TableProviderFilterPushDown::Exact {
                table = table.filter(to_physical(filter, &schema).as_ref());
            }
        }
        if let Some(indices) = &scan.projection {
            table = table.select(indices);
        }
        Some(table.limit(0, scan.fetch))
    }

    /// All columns of a table, from what its provider knows without I/O.
    pub fn of_provider(provider: &dyn TableProvider) -> Option<Self> {
        let schema = provider.schema();
        if let Some(table) = provider.downcast_ref::<MemTable>() {
            let partitions = table.batches.iter().map(|it| it.try_read().ok());
            let partitions: Vec<_> = partitions.collect::<Option<_>>()?;
            let batches = partitions.iter().flat_map(|partition| partition.iter());
            let all: Vec<_> = (0..schema.fields().len()).collect();
            return Some(Self::of_batches(batches, &all, &schema));
        }
        if let Some(series) = provider.downcast_ref::<GenerateSeriesTable>() {
            return Self::of_series(&*series.as_generator(1).ok()?.read(), &schema);
        }
        Self::of_statistics(&provider.statistics()?, &schema)
    }

    pub fn of_statistics(stats: &Statistics, schema: &Schema) -> Option<Self> {
        let bytes = stats.total_byte_size.get_value().map(|&bytes| bytes as f64);
        let rows = match stats.num_rows.get_value() {
            Some(&rows) => rows as f64,
            None => (bytes? / Self::of_rows(None, schema).row_width().max(1.0)).ceil(),
        };
        let columns = schema.fields().iter().zip(&stats.column_statistics);
        let estimate = Self {
            rows: Some(rows),
            tables: Vec::new(),
            columns: columns
                .map(|(field, stats)| Column::of_statistics(field.data_type(), stats, rows))
                .collect(),
        };
        let mut estimate = estimate.fitted_to(schema);

        // A file scan's inexact total counts the columns that it does not read, too.
        let sizes_columns =
            (stats.column_statistics.iter()).any(|column| column.byte_size != Precision::Absent);
        if let Some(bytes) = bytes
            && let Some(own) = estimate.bytes().filter(|&own| own > 0.0)
            && (stats.total_byte_size.is_exact() == Some(true) || !sizes_columns)
        {
            for column in &mut estimate.columns {
                column.width *= bytes / own;
            }
        }
        Some(estimate)
    }

    /// The columns of `batches` at `indices`, which have the types in `schema`.
    pub fn of_batches<'a>(
        batches: impl Iterator<Item = &'a RecordBatch>,
        indices: &[usize],
        schema: &Schema,
    ) -> Self {
        let batches: Vec<_> = batches.filter(|batch| batch.num_rows() > 0).collect();
        let rows = batches.iter().map(|it| it.num_rows() as f64).sum();
        let mut estimate = Self::of_rows(Some(rows), schema);
        let Some(first) = batches.first() else {
            return estimate;
        };
        let count = batches.len().min(SAMPLED_BATCHES);
        let sampled = (0..count).map(|n| batches[n * (batches.len() - 1) / (count - 1).max(1)]);

        for (column, &index) in estimate.columns.iter_mut().zip(indices) {
            // DataFusion's own figure counts a buffer again for each batch that is a slice of it.
            let array = first.column(index);
            if fixed_width(array.data_type()).is_none()
                && let Ok(bytes) = array.to_data().get_slice_memory_size()
            {
                column.width = bytes as f64 / array.len() as f64;
            }
            let arrays = sampled.clone().map(|batch| Arc::clone(batch.column(index)));
            let sample = Sample::new(arrays.collect(), rows);
            column.is_constant = sample.is_one_value();
            column.values = Values::InMemory(Arc::new(sample));
        }
        estimate
    }

    /// A scan of files without statistics. Their bytes are shared out among the file's columns by
    /// type, so a scan of all columns is as large as the uncompressed files.
    pub fn of_files(scan: &FileScanConfig, schema: &Schema) -> Self {
        let format = scan.file_source.file_type();
        let files = scan.file_groups.iter().flat_map(|group| group.iter());
        let mut bytes: f64 = files.map(|file| file.effective_size() as f64).sum();
        if scan.file_compression_type.is_compressed() || format == "parquet" {
            bytes *= COMPRESSION_RATIO;
        }

        let width = |field: &Field| match format {
            "csv" => text_width(field.data_type()),
            // Each value comes with its quoted name and a colon.
            "json" => text_width(field.data_type()) + field.name().len() as f64 + 3.0,
            _ => Column::of_type(field.data_type(), None).width,
        };
        let row_width: f64 = scan.file_schema().fields().iter().map(|it| width(it)).sum();
        let mut estimate = Self::of_rows(Some(bytes / row_width.max(1.0)), schema);
        for (column, field) in estimate.columns.iter_mut().zip(schema.fields()) {
            column.width = width(field);
        }
        estimate
    }
}

/// The usual length of a value written as text, with its separator.
fn text_width(data_type: &DataType) -> f64 {
    match data_type {
        DataType::Null => 1.0,
        DataType::Boolean => 5.0,
        DataType::Date32 | DataType::Date64 => 11.0,
        _ if data_type.is_integer() => 6.0,
        _ if data_type.is_numeric() => 8.0,
        _ => 20.0,
    }
}
