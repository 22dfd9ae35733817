//! Copies chosen rows out of many arrays of one type.
//!
//! A [`Gatherer`] takes its arrays apart once, so that each later call costs the same however many
//! there are. Arrow's `interleave` pays for every array on every call.

mod bytes;
mod dictionary;
mod fixed;
mod nested;
mod picks;
mod views;

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, NullArray,
    RecordBatch, RecordBatchOptions, new_null_array,
};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::arrow::error::{ArrowError, Result};

pub use picks::{Addresses, Picks, Span, Spans};

/// Whether gathered arrays may point into the buffers of their sources.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Buffers {
    /// Share string data and dictionaries where that pins little memory.
    MayShare,
    /// Hold nothing but the picked rows.
    Compact,
}

/// One column of every segment, ready to be gathered from.
pub struct Gatherer {
    data_type: DataType,
    /// Absent when no segment has a NULL.
    validity: Option<Vec<Option<NullBuffer>>>,
    kernel: Kernel,
}

enum Kernel {
    /// The `Null` type, or no row to pick.
    AllNull,
    Boolean(Vec<BooleanBuffer>),
    Fixed(fixed::Fixed),
    Bytes(bytes::Bytes<i32>),
    LargeBytes(bytes::Bytes<i64>),
    Views(views::Views),
    List(nested::Lists<i32>),
    LargeList(nested::Lists<i64>),
    FixedSizeList(nested::FixedSizeLists),
    Struct(nested::Structs),
    Dictionary(dictionary::Dictionaries),
    /// Unions, run ends and list views, which are left to Arrow.
    Other(Vec<ArrayRef>),
}

impl Gatherer {
    pub fn new(data_type: &DataType, segments: &[ArrayRef], buffers: Buffers) -> Self {
        use DataType::*;
        let kernel = match data_type {
            _ if segments.iter().all(|segment| segment.is_empty()) => Kernel::AllNull,
            Null => Kernel::AllNull,
            Boolean => Kernel::Boolean(each(segments, |s| s.as_boolean().values().clone())),
            Utf8 | Binary => Kernel::Bytes(bytes::Bytes::new(segments)),
            LargeUtf8 | LargeBinary => Kernel::LargeBytes(bytes::Bytes::new(segments)),
            Utf8View | BinaryView => Kernel::Views(views::Views::new(segments, buffers)),
            List(item) | Map(item, _) => Kernel::List(nested::Lists::new(item, segments, buffers)),
            LargeList(item) => Kernel::LargeList(nested::Lists::new(item, segments, buffers)),
            FixedSizeList(item, size) => {
                Kernel::FixedSizeList(nested::FixedSizeLists::new(item, *size, segments, buffers))
            }
            Struct(fields) => Kernel::Struct(nested::Structs::new(fields, segments, buffers)),
            Dictionary(key, value) => {
                Kernel::Dictionary(dictionary::Dictionaries::new(key, value, segments, buffers))
            }
            _ => match fixed_width(data_type) {
                Some(width) => Kernel::Fixed(fixed::Fixed::new(data_type, width, segments)),
                None => Kernel::Other(segments.to_vec()),
            },
        };
        let has_nulls = segments.iter().any(|segment| segment.null_count() > 0);
        let validity = has_nulls.then(|| each(segments, |s| s.nulls().cloned()));
        Self {
            data_type: data_type.clone(),
            validity,
            kernel,
        }
    }

    /// The picked rows, with NULL wherever `present` has one. Such picks must still name a row, if
    /// there is any. Fails with an error that [`is_overflow`] when fewer rows would succeed.
    pub fn gather(&self, picks: impl Picks, present: Option<&NullBuffer>) -> Result<ArrayRef> {
        let nulls = NullBuffer::union(present, self.gather_validity(picks).as_ref());
        let data_type = &self.data_type;
        match &self.kernel {
            Kernel::AllNull if data_type.is_null() => Ok(Arc::new(NullArray::new(picks.len()))),
            Kernel::AllNull => Ok(new_null_array(data_type, picks.len())),
            Kernel::Boolean(segments) => {
                let values = gather_bits(picks, |segment, row| segments[segment].value(row));
                Ok(Arc::new(BooleanArray::new(values, nulls)))
            }
            Kernel::Fixed(kernel) => kernel.gather(data_type, picks, nulls),
            Kernel::Bytes(kernel) => kernel.gather(data_type, picks, nulls),
            Kernel::LargeBytes(kernel) => kernel.gather(data_type, picks, nulls),
            Kernel::Views(kernel) => kernel.gather(data_type, picks, nulls),
            Kernel::List(kernel) => kernel.gather(data_type, picks, nulls),
            Kernel::LargeList(kernel) => kernel.gather(data_type, picks, nulls),
            Kernel::FixedSizeList(kernel) => kernel.gather(picks, nulls),
            Kernel::Struct(kernel) => kernel.gather(picks, nulls),
            Kernel::Dictionary(kernel) => kernel.gather(data_type, picks, nulls),
            Kernel::Other(segments) => interleave_touched(data_type, segments, picks, present),
        }
    }

    fn gather_validity(&self, picks: impl Picks) -> Option<NullBuffer> {
        let validity = self.validity.as_ref()?;
        let valid = gather_bits(picks, |segment, row| is_valid(&validity[segment], row));
        Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0)
    }
}

/// Every column of some batches, ready to be gathered from.
pub struct BatchGatherer {
    schema: SchemaRef,
    columns: Vec<Gatherer>,
}

impl BatchGatherer {
    pub fn new<'a>(
        schema: &SchemaRef,
        batches: impl IntoIterator<Item = &'a RecordBatch> + Clone,
        buffers: Buffers,
    ) -> Self {
        let columns = schema.fields().iter().enumerate().map(|(index, field)| {
            let batches = batches.clone().into_iter();
            let segments: Vec<_> = batches.map(|batch| batch.column(index).clone()).collect();
            Gatherer::new(field.data_type(), &segments, buffers)
        });
        Self {
            schema: schema.clone(),
            columns: columns.collect(),
        }
    }

    pub fn column(&self, index: usize) -> &Gatherer {
        &self.columns[index]
    }

    /// The picked rows in order: in one batch, unless its offsets or dictionary keys would overflow.
    pub fn gather(&self, picks: impl Picks) -> Result<Vec<RecordBatch>> {
        let columns = self.columns.iter().map(|column| column.gather(picks, None));
        match (columns.collect::<Result<Vec<_>>>(), picks.halves()) {
            (Err(error), Some((front, back))) if is_overflow(&error) => {
                let mut batches = self.gather(front)?;
                batches.extend(self.gather(back)?);
                Ok(batches)
            }
            (columns, _) => Ok(vec![batch_of(&self.schema, columns?, picks.len())?]),
        }
    }
}

/// The rows of `batches` in order, in as few batches as their types allow.
pub fn merge_batches(batches: &[RecordBatch], buffers: Buffers) -> Result<Vec<RecordBatch>> {
    let Some(first) = batches.first() else {
        return Ok(Vec::new());
    };
    let whole = |(segment, batch): (usize, &RecordBatch)| Span::new(segment, 0, batch.num_rows());
    let spans: Vec<_> = batches.iter().enumerate().map(whole).collect();
    BatchGatherer::new(first.schema_ref(), batches, buffers).gather(Spans::new(&spans))
}

/// A copy of `batch` that holds nothing but its rows.
pub fn compact(batch: &RecordBatch) -> Result<RecordBatch> {
    // One span is never halved.
    Ok(merge_batches(std::slice::from_ref(batch), Buffers::Compact)?.remove(0))
}

/// A batch that keeps its row count even without columns.
pub fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new()
        .with_row_count(Some(rows))
        .with_match_field_names(false);
    RecordBatch::try_new_with_options(schema.clone(), columns, &options)
}

/// Whether the rows were too many for one array of their type.
pub fn is_overflow(error: &ArrowError) -> bool {
    matches!(
        error,
        ArrowError::OffsetOverflowError(_)
            | ArrowError::DictionaryKeyOverflowError
            | ArrowError::RunEndIndexOverflowError
    )
}

/// The bytes of one value, for types that keep their values side by side in one buffer.
pub fn fixed_width(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::FixedSizeBinary(width) => Some(*width as usize),
        other => other.primitive_width(),
    }
}

#[inline(always)]
pub fn is_valid(nulls: &Option<NullBuffer>, row: usize) -> bool {
    nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
}

fn each<T>(segments: &[ArrayRef], part: impl Fn(&ArrayRef) -> T) -> Vec<T> {
    segments.iter().map(part).collect()
}

fn array_data(
    data_type: &DataType,
    rows: usize,
    nulls: Option<NullBuffer>,
) -> datafusion::arrow::array::ArrayDataBuilder {
    ArrayData::builder(data_type.clone()).len(rows).nulls(nulls)
}

fn gather_bits(picks: impl Picks, bit: impl Fn(usize, usize) -> bool) -> BooleanBuffer {
    let mut words = vec![0u64; picks.len().div_ceil(64)];
    // Bits enter a register at its top, so that no row waits for the last one's store.
    let mut recent = 0u64;
    picks.for_each(|position, segment, row| {
        recent = recent >> 1 | u64::from(bit(segment, row)) << 63;
        words[position / 64] = recent;
    });
    if let Some(last) = words.last_mut() {
        *last >>= (64 - picks.len() % 64) % 64;
    }
    words.iter_mut().for_each(|word| *word = word.to_le());
    BooleanBufferBuilder::new_from_buffer(words.into(), picks.len()).finish()
}

fn interleave_touched(
    data_type: &DataType,
    segments: &[ArrayRef],
    picks: impl Picks,
    present: Option<&NullBuffer>,
) -> Result<ArrayRef> {
    let null = new_null_array(data_type, 1);
    let mut touched: Vec<&dyn Array> = vec![null.as_ref()];
    let mut numbers = foldhash::HashMap::default();
    let mut indices = Vec::with_capacity(picks.len());
    picks.for_each(|position, segment, row| {
        if present.is_some_and(|present| present.is_null(position)) {
            return indices.push((0, 0));
        }
        let number = *numbers.entry(segment).or_insert_with(|| {
            touched.push(segments[segment].as_ref());
            touched.len() - 1
        });
        indices.push((number, row));
    });
    interleave(&touched, &indices)
}
