//! The sizes of tables: from statistics, batches in memory, the bounds of a series or files' bytes.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use datafusion::datasource::MemTable;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::functions_table::generate_series::{
    GenerateSeriesTable, GenericSeriesState, TimestampValue,
};
use datafusion::physical_plan::memory::LazyBatchGenerator;

use super::Estimate;
use super::column::{Column, VIEW_WIDTH, fixed_width, width_of};
use super::range::{Range, SECONDS_IN_A_DAY, number};
use super::sample::Sample;

/// Integers that lie further apart than this, on average, say nothing of how many there are.
const MAX_KEY_GAP: f64 = 16.0;
/// A text column of single letters is a flag, such as Y or N.
const FLAG_VALUES: f64 = 3.0;
/// Text that Parquet encodes in fewer bytes a row than this is a dictionary's codes.
const MAX_DICTIONARY_CODE: f64 = 3.0;
const SAMPLED_BATCHES: usize = 16;
/// How much larger than its file compressed or columnar data is taken to be.
const COMPRESSION_RATIO: f64 = 3.0;
const DAYS_IN_A_MONTH: f64 = 30.44;
const NANOS_IN_A_DAY: f64 = SECONDS_IN_A_DAY * 1e9;

/// Whether [`Estimate::of_provider`] may have an answer, at less cost than asking it.
pub fn has_known_size(provider: &dyn TableProvider) -> bool {
    provider.is::<MemTable>()
        || provider.is::<GenerateSeriesTable>()
        || provider.statistics().is_some()
}

impl Estimate {
    /// All columns of a table, from what its provider knows without I/O.
    pub fn of_provider(provider: &dyn TableProvider) -> Option<Self> {
        let schema = provider.schema();
        if let Some(table) = provider.downcast_ref::<MemTable>() {
            let partitions = table.batches.iter().map(|it| it.try_read().ok());
            let partitions: Vec<_> = partitions.collect::<Option<_>>()?;
            let batches = partitions.iter().flat_map(|partition| partition.iter());
            Some(Self::of_batches(batches, None, &schema))
        } else if let Some(series) = provider.downcast_ref::<GenerateSeriesTable>() {
            Self::of_series(&*series.as_generator(1).ok()?.read(), &schema)
        } else {
            Self::of_statistics(&provider.statistics()?, &schema)
        }
    }

    pub(super) fn of_statistics(stats: &Statistics, schema: &Schema) -> Option<Self> {
        let bytes = stats.total_byte_size.get_value().map(|&it| it as f64);
        let counted = stats.num_rows.get_value().map(|&rows| rows as f64);
        let by_bytes = || Some((bytes? / Self::of_rows(None, schema).width().max(1.0)).ceil());
        let mut table = Self::of_rows(Some(counted.or_else(by_bytes)?), schema);
        table.has_row_counts = counted.is_some();
        let reports = schema.fields().iter().zip(&stats.column_statistics);
        for (column, (field, stats)) in table.columns.iter_mut().zip(reports) {
            column.measure(field.data_type(), stats);
        }

        // A file scan's inexact total counts the columns that it does not read, too.
        let mut sizes = stats.column_statistics.iter().map(|it| it.byte_size);
        let is_own = stats.total_byte_size.is_exact() == Some(true)
            || sizes.all(|size| size == Precision::Absent);
        if let Some(bytes) = bytes.filter(|_| is_own && table.width() > 0.0) {
            let scale = bytes / table.bytes();
            (table.columns.iter_mut()).for_each(|column| column.width *= scale);
        }
        Some(table)
    }

    /// The columns of `batches` that `projection` picks, which have the types in `schema`.
    pub(super) fn of_batches<'a>(
        batches: impl Iterator<Item = &'a RecordBatch>,
        projection: Option<&[usize]>,
        schema: &Schema,
    ) -> Self {
        let batches: Vec<_> = batches.filter(|batch| batch.num_rows() > 0).collect();
        let rows = batches.iter().map(|it| it.num_rows() as f64).sum();
        let mut table = Self::of_rows(Some(rows), schema);
        table.has_row_counts = true;
        let count = batches.len().min(SAMPLED_BATCHES);
        let sampled = (0..count).map(|n| batches[n * (batches.len() - 1) / (count - 1).max(1)]);
        for (position, column) in table.columns.iter_mut().enumerate() {
            let index = projection.map_or(position, |indices| indices[position]);
            let arrays: Vec<_> = sampled.clone().map(|it| it.column(index).clone()).collect();
            let Some(first) = arrays.first() else { break };
            // DataFusion's own figure counts a buffer again for each batch that is a slice of it.
            if fixed_width(first.data_type()).is_none()
                && let Ok(bytes) = first.to_data().get_slice_memory_size()
            {
                column.width = bytes as f64 / first.len() as f64;
            }
            let null_share = |it: &ArrayRef| it.null_count() as f64 / it.len() as f64;
            column.null_share = arrays.iter().map(null_share).sum::<f64>() / count as f64;
            let sample = Sample::of_arrays(arrays, rows);
            column.is_constant = sample.is_one_value();
            column.sample = Some(Arc::new(sample));
        }
        table
    }

    /// `generate_series` or `range`, which report no statistics.
    pub(super) fn of_series(generator: &dyn LazyBatchGenerator, schema: &Schema) -> Option<Self> {
        let generator = generator.as_any();
        let (start, end, step, includes_end, unit) = if let Some(it) =
            generator.downcast_ref::<GenericSeriesState<i64>>()
        {
            (
                *it.start(),
                *it.end(),
                *it.step() as f64,
                it.include_end(),
                1.0,
            )
        } else {
            let it = generator.downcast_ref::<GenericSeriesState<TimestampValue>>()?;
            let days = f64::from(it.step().months) * DAYS_IN_A_MONTH + f64::from(it.step().days);
            let step = days * NANOS_IN_A_DAY + it.step().nanoseconds as f64;
            let (start, end) = (it.start().value(), it.end().value());
            (start, end, step, it.include_end(), NANOS_IN_A_DAY)
        };
        let steps = (i128::from(end) - i128::from(start)) as f64 / step;
        let rows = if includes_end {
            steps.floor() + 1.0
        } else {
            steps.ceil()
        };
        let mut table = Self::of_rows(Some(rows.is_finite().then_some(rows.max(0.0))?), schema);
        let (min, max) = (start.min(end) as f64 / unit, start.max(end) as f64 / unit);
        for (column, field) in table.columns.iter_mut().zip(schema.fields()) {
            column.range = Some(Range::new(min, max, field.data_type()));
            column.inferred_distinct = Some(column.distinct);
        }
        Some(table)
    }

    /// A scan of files without statistics. Their bytes are shared out among the file's columns by
    /// type, so a scan of all columns is as large as the uncompressed files.
    pub(super) fn of_files(scan: &FileScanConfig, schema: &Schema) -> Self {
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
            _ => width_of(field.data_type()),
        };
        let row_width: f64 = scan.file_schema().fields().iter().map(|it| width(it)).sum();
        let mut table = Self::of_rows(Some(bytes / row_width.max(1.0)), schema);
        for (column, field) in table.columns.iter_mut().zip(schema.fields()) {
            column.width = width(field);
        }
        table
    }
}

impl Column {
    fn measure(&mut self, data_type: &DataType, stats: &ColumnStatistics) {
        let rows = self.source.rows;
        let per_row = |total: Precision<usize>| Some(*total.get_value()? as f64 / rows);
        if let (None, Some(width)) = (fixed_width(data_type), per_row(stats.byte_size)) {
            self.width = width.max(VIEW_WIDTH);
        }
        if let Some(share) = per_row(stats.null_count) {
            (self.null_share, self.knows_nulls) = (share.min(1.0), true);
        }

        let (mut counted, mut inferred) = (None, None);
        if let (Some(min), Some(max)) = (stats.min_value.get_value(), stats.max_value.get_value()) {
            let bounds = number(min).zip(number(max)).filter(|(min, max)| min <= max);
            self.range = bounds.map(|(min, max)| Range::new(min, max, data_type));
            let letters = letter(min).zip(letter(max));
            let is_one_value = min == max && !min.is_null();
            counted = match self.range {
                _ if is_one_value => Some(1.0),
                _ if letters.is_some() => Some(FLAG_VALUES),
                Some(it) if it.is_whole && it.length() <= MAX_KEY_GAP * rows => Some(it.length()),
                _ => None,
            };
            inferred = match (self.range, letters, stats.byte_size) {
                (Some(range), ..) => values_in(range, data_type),
                (_, Some((min, max)), _) => Some(f64::from(max.abs_diff(min)) + 1.0),
                // Parquet has no distinct counts, but a dictionary's codes take a few bits a row.
                (.., Precision::Inexact(bytes)) if min.try_as_str().flatten().is_some() => {
                    let width = bytes as f64 / rows;
                    let codes = (8.0 * width).exp2().max(2.0);
                    Some(if width < MAX_DICTIONARY_CODE {
                        codes
                    } else {
                        rows
                    })
                }
                _ => None,
            };
            // The bounds of long strings may have been cut short, and are then inexact.
            self.is_constant = is_one_value
                && (bounds.is_some() || stats.max_value.is_exact() == Some(true))
                && per_row(stats.null_count) == Some(0.0);
        }
        let reported = stats.distinct_count.get_value().map(|&count| count as f64);
        // An inexact count is that of one row group, so the table may have far more values.
        if stats.distinct_count.is_exact() == Some(true) {
            counted = reported;
        }
        self.is_counted = counted.is_some();
        self.is_primary_key = counted == Some(rows);
        self.domain = counted.unwrap_or(rows).clamp(1.0, rows);
        self.distinct = self.domain;
        self.inferred_distinct = reported.or(inferred).or(self.inferred_distinct);
        self.cap_inferred(rows);
        if self.is_constant {
            self.pin();
        }
    }
}

fn letter(value: &ScalarValue) -> Option<u8> {
    let text = value.try_as_str()??.as_bytes();
    (text.len() == 1).then(|| text[0])
}

fn values_in(range: Range, data_type: &DataType) -> Option<f64> {
    let step = match data_type {
        _ if range.is_whole => 1.0,
        // Whole bounds suggest whole values, such as quantities.
        DataType::Decimal128(..) if range.min.fract() == 0.0 && range.max.fract() == 0.0 => 1.0,
        DataType::Decimal128(_, scale) => 10f64.powi(-i32::from(*scale)),
        _ => return None,
    };
    Some(((range.max - range.min) / step).round() + 1.0)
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
