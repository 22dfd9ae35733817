//! Key columns as plain bytes, and their hashes.

use std::hash::BuildHasher;
use std::ops::Range;

use datafusion::arrow::array::{
    Array, ArrayRef, ByteView, MAX_INLINE_VIEW_LEN, OffsetSizeTrait, RecordBatch,
};
use datafusion::arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::DataType;
use foldhash::fast::FixedState;

use super::block::{BLOCK, blocks};
use crate::gather::{fixed_width, is_valid};
use crate::hardware::{prefetch, with_newer_instructions};

/// Mixes `word` into `state` with one wide multiplication.
#[inline(always)]
pub fn mix(state: u64, word: u64) -> u64 {
    let product = u128::from(state ^ word) * 0x9E37_79B9_7F4A_7C15;
    (product >> 64) as u64 ^ product as u64
}

/// The key columns of one batch. Each is fixed-width, a string or a binary, and two values are equal
/// exactly when their bytes are.
pub struct Keys {
    pub columns: Vec<KeyColumn>,
    pub rows: usize,
}

impl Keys {
    pub fn new(batch: &RecordBatch, columns: &[usize]) -> Self {
        let columns = columns
            .iter()
            .map(|&index| KeyColumn::new(batch.column(index)));
        Self {
            columns: columns.collect(),
            rows: batch.num_rows(),
        }
    }

    /// Which rows have no NULL in any column for which `counts` is true.
    pub fn without_nulls(&self, counts: impl Fn(usize) -> bool) -> Option<NullBuffer> {
        let columns = self
            .columns
            .iter()
            .enumerate()
            .filter(|(index, _)| counts(*index));
        columns.fold(None, |all, (_, column)| {
            NullBuffer::union(all.as_ref(), column.nulls.as_ref())
        })
    }

    /// Hashes `rows` into `hashes`. Equal keys hash equally in every string encoding.
    pub fn hash(&self, rows: Range<usize>, seed: u64, hashes: &mut [u64]) {
        hashes.fill(seed);
        let strings = FixedState::with_seed(seed);
        for column in &self.columns {
            let first = rows.start;
            column.for_each(rows.clone(), |position, tail, len| {
                let word = match tail[..len] {
                    _ if !is_valid(&column.nulls, first + position) => 0,
                    [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
                    [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
                    ref other => strings.hash_one(other),
                };
                hashes[position] = mix(mix(hashes[position], word), seed);
            });
        }
    }

    /// The smallest and largest value of a single integer key, unless all are NULL.
    pub fn integer_range(&self) -> Option<(i64, i64)> {
        let column = &self.columns[0];
        let mut scratch = [0; BLOCK];
        let widen = |(min, max): (i64, i64), key: &i64| (min.min(*key), max.max(*key));
        let (min, max) = blocks(self.rows).fold((i64::MAX, i64::MIN), |range, rows| {
            let values = column.integers(rows.clone(), &mut scratch).iter();
            match &column.nulls {
                None => with_newer_instructions(|| values.fold(range, widen)),
                Some(nulls) => {
                    let valid = values.zip(rows).filter(|(_, row)| nulls.is_valid(*row));
                    valid.map(|(key, _)| key).fold(range, widen)
                }
            }
        });
        (min <= max).then_some((min, max))
    }

    /// Whether two rows have the same key, NULL being the same as NULL.
    #[inline]
    pub fn same(&self, row: usize, other: &Self, other_row: usize) -> bool {
        let mut pairs = self.columns.iter().zip(&other.columns);
        pairs.all(|(ours, theirs)| ours.value(row) == theirs.value(other_row))
    }
}

pub struct KeyColumn {
    /// Absent when there is no NULL.
    pub nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Fixed { width: usize, bytes: Buffer },
    Offsets(ScalarBuffer<i32>, Buffer),
    LargeOffsets(ScalarBuffer<i64>, Buffer),
    Views(ScalarBuffer<u128>, Vec<Buffer>),
}

impl KeyColumn {
    fn new(array: &ArrayRef) -> Self {
        let data = array.to_data();
        let (first, offset, rows) = (data.buffers()[0].clone(), data.offset(), data.len());
        let values = match (fixed_width(array.data_type()), array.data_type()) {
            (Some(width), _) => Values::Fixed {
                width,
                bytes: first.slice_with_length(offset * width, rows * width),
            },
            (_, DataType::Utf8View | DataType::BinaryView) => Values::Views(
                ScalarBuffer::new(first, offset, rows),
                data.buffers()[1..].to_vec(),
            ),
            (_, DataType::LargeUtf8 | DataType::LargeBinary) => Values::LargeOffsets(
                ScalarBuffer::new(first, offset, rows + 1),
                data.buffers()[1].clone(),
            ),
            _ => Values::Offsets(
                ScalarBuffer::new(first, offset, rows + 1),
                data.buffers()[1].clone(),
            ),
        };
        Self {
            nulls: array
                .nulls()
                .filter(|nulls| nulls.null_count() > 0)
                .cloned(),
            values,
        }
    }

    /// The width and the bytes of `rows`, if the column is fixed-width.
    #[inline]
    pub fn fixed(&self, rows: Range<usize>) -> Option<(usize, &[u8])> {
        match &self.values {
            Values::Fixed { width, bytes } => {
                Some((*width, &bytes[rows.start * width..rows.end * width]))
            }
            _ => None,
        }
    }

    /// The values of `rows` as integers, in `scratch` unless they are stored that way. Sign extension
    /// keeps small negative numbers next to zero; for other types any one-to-one mapping will do.
    pub fn integers<'a>(&'a self, rows: Range<usize>, scratch: &'a mut [i64]) -> &'a [i64] {
        fn widen<const WIDTH: usize>(
            bytes: &[u8],
            out: &mut [i64],
            read: impl Fn([u8; WIDTH]) -> i64,
        ) {
            let values = bytes.as_chunks::<WIDTH>().0;
            out.iter_mut()
                .zip(values)
                .for_each(|(out, value)| *out = read(*value));
        }
        let scratch = &mut scratch[..rows.len()];
        match self.fixed(rows) {
            Some((1, bytes)) => widen(bytes, scratch, |value| i8::from_ne_bytes(value).into()),
            Some((2, bytes)) => widen(bytes, scratch, |value| i16::from_ne_bytes(value).into()),
            Some((4, bytes)) => widen(bytes, scratch, |value| i32::from_ne_bytes(value).into()),
            Some((8, bytes)) => match bytemuck::try_cast_slice(bytes) {
                Ok(values) => return values,
                Err(_) => widen(bytes, scratch, i64::from_ne_bytes),
            },
            _ => unreachable!("only columns that pass is_integer are read as integers"),
        }
        scratch
    }

    pub fn is_integer(&self) -> bool {
        matches!(
            self.values,
            Values::Fixed {
                width: 1 | 2 | 4 | 8,
                ..
            }
        )
    }

    /// Calls `visit(position, tail, len)` for each of `rows`, NULLs included. The value is
    /// `tail[..len]`; the rest of `tail` lets callers load whole words.
    #[inline(always)]
    pub fn for_each(&self, rows: Range<usize>, mut visit: impl FnMut(usize, &[u8], usize)) {
        let rows = rows.enumerate();
        macro_rules! each_row {
            ($row:ident => $tail:expr) => {
                for (position, $row) in rows {
                    let (tail, len) = $tail;
                    visit(position, tail, len);
                }
            };
        }
        match &self.values {
            Values::Fixed { width: 8, bytes } => each_row!(row => (&bytes[row * 8..], 8)),
            Values::Fixed { width, bytes } => each_row!(row => (&bytes[row * width..], *width)),
            Values::Offsets(offsets, bytes) => each_row!(row => by_offsets(offsets, bytes, row)),
            Values::LargeOffsets(offsets, bytes) => {
                each_row!(row => by_offsets(offsets, bytes, row))
            }
            Values::Views(views, buffers) => each_row!(row => by_view(views, buffers, row)),
        }
    }

    #[inline(always)]
    pub fn value(&self, row: usize) -> Option<&[u8]> {
        let (tail, len) = match &self.values {
            _ if !is_valid(&self.nulls, row) => return None,
            Values::Fixed { width, bytes } => (&bytes[row * width..], *width),
            Values::Offsets(offsets, bytes) => by_offsets(offsets, bytes, row),
            Values::LargeOffsets(offsets, bytes) => by_offsets(offsets, bytes, row),
            Values::Views(views, buffers) => by_view(views, buffers, row),
        };
        Some(&tail[..len])
    }

    /// Starts the first load that [`Self::value`] would make.
    #[inline(always)]
    pub fn prefetch(&self, row: usize) {
        match &self.values {
            Values::Fixed { width, bytes } => prefetch(bytes, row * width),
            Values::Offsets(offsets, _) => prefetch(offsets, row),
            Values::LargeOffsets(offsets, _) => prefetch(offsets, row),
            Values::Views(views, _) => prefetch(views, row),
        }
    }
}

#[inline(always)]
fn by_offsets<'a, O: OffsetSizeTrait>(
    offsets: &[O],
    bytes: &'a [u8],
    row: usize,
) -> (&'a [u8], usize) {
    let (start, end) = (offsets[row].as_usize(), offsets[row + 1].as_usize());
    (&bytes[start..], end - start)
}

#[inline(always)]
fn by_view<'a>(
    views: &'a ScalarBuffer<u128>,
    buffers: &'a [Buffer],
    row: usize,
) -> (&'a [u8], usize) {
    let view = ByteView::from(views[row]);
    let tail = match view.length <= MAX_INLINE_VIEW_LEN {
        true => &views.inner()[row * 16 + 4..],
        false => &buffers[view.buffer_index as usize][view.offset as usize..],
    };
    (tail, view.length as usize)
}
