//! Values in Parquet's plain encoding, as data pages and dictionaries hold them.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayData, ArrayRef, StringViewArray, make_array};
use datafusion::arrow::buffer::{Buffer, NullBuffer};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::Result;
use datafusion::parquet::basic::Type;
use datafusion::parquet::schema::types::ColumnDescriptor;

use super::hybrid::word_at;
use super::{Rows, damaged};

/// How a column's values are stored, and the type that they become.
#[derive(Clone, Debug)]
pub struct Layout {
    stored: Stored,
    pub data_type: DataType,
}

#[derive(Clone, Copy, Debug)]
enum Stored {
    FourBytes,
    EightBytes,
    BigEndian(usize),
    Text,
}

impl Layout {
    /// Whether a file may store `data_type` in a way that has a layout.
    pub fn exists_for(data_type: &DataType) -> bool {
        use DataType::*;
        data_type.is_signed_integer()
            || matches!(
                data_type,
                UInt32 | UInt64 | Float32 | Float64 | Decimal128(..) | Utf8View
            )
            || matches!(data_type, Date32 | Time32(_) | Time64(_) | Timestamp(..))
    }

    /// `None` for a column that is nested, or of another type. `data_type` is what the file calls it.
    pub fn of(column: &ColumnDescriptor, data_type: &DataType) -> Option<Self> {
        use DataType::*;
        let stored = match (column.physical_type(), data_type) {
            (Type::INT32, Int8 | Int16 | Int32 | UInt32 | Date32 | Time32(_) | Decimal128(..))
            | (Type::FLOAT, Float32) => Stored::FourBytes,
            (Type::INT64, Int64 | UInt64 | Timestamp(..) | Time64(_) | Decimal128(..))
            | (Type::DOUBLE, Float64) => Stored::EightBytes,
            (Type::FIXED_LEN_BYTE_ARRAY, Decimal128(..))
                if (1..=16).contains(&column.type_length()) =>
            {
                Stored::BigEndian(column.type_length() as usize)
            }
            (Type::BYTE_ARRAY, Utf8View) => Stored::Text,
            _ => return None,
        };
        let data_type = data_type.clone();
        let is_flat = column.max_rep_level() == 0 && column.max_def_level() <= 1;
        is_flat.then_some(Self { stored, data_type })
    }
}

pub struct Plain {
    bytes: Bytes,
    /// For text, where each value's length starts, and where the last value ends.
    starts: Vec<u32>,
    is_ascii: bool,
}

impl Plain {
    pub fn new(bytes: Bytes, count: usize, layout: &Layout) -> Result<Self> {
        let width = match layout.stored {
            Stored::FourBytes | Stored::Text => 4,
            Stored::EightBytes => 8,
            Stored::BigEndian(width) => width,
        };
        let (mut starts, mut is_ascii, mut end) = (Vec::new(), false, count * width);
        if matches!(layout.stored, Stored::Text) && end <= bytes.len() {
            end = 0;
            starts.reserve(count + 1);
            starts.extend((0..count).map(|_| {
                let start = end;
                end += 4 + word_at(&bytes, start) as u32 as usize;
                start as u32
            }));
            starts.push(end as u32);
            is_ascii = bytes.is_ascii();
        }
        if end > bytes.len() {
            return Err(damaged("its values end early"));
        }
        Ok(Self {
            bytes,
            starts,
            is_ascii,
        })
    }

    pub fn pick(&self, at: &Rows, nulls: Option<NullBuffer>, layout: &Layout) -> Result<ArrayRef> {
        let width = layout.data_type.primitive_width();
        let values = match (layout.stored, width) {
            (Stored::Text, _) => return self.pick_text(at, nulls),
            (Stored::FourBytes, Some(1)) => self.fixed(at, |it| i32::from_le_bytes(it) as i8),
            (Stored::FourBytes, Some(2)) => self.fixed(at, |it| i32::from_le_bytes(it) as i16),
            (Stored::FourBytes, Some(4)) => self.fixed(at, i32::from_le_bytes),
            (Stored::FourBytes, _) => self.fixed(at, |it| i128::from(i32::from_le_bytes(it))),
            (Stored::EightBytes, Some(8)) => self.fixed(at, i64::from_le_bytes),
            (Stored::EightBytes, _) => self.fixed(at, |it| i128::from(i64::from_le_bytes(it))),
            (Stored::BigEndian(width), _) => Buffer::from_vec(each(at, |position| {
                let rest = &self.bytes[position * width..];
                let whole = rest.first_chunk().copied().unwrap_or_else(|| {
                    std::array::from_fn(|byte| rest.get(byte).copied().unwrap_or(0))
                });
                i128::from_be_bytes(whole) >> (128 - 8 * width)
            })),
        };
        let data = ArrayData::builder(layout.data_type.clone()).len(at.len());
        Ok(make_array(data.add_buffer(values).nulls(nulls).build()?))
    }

    fn fixed<const WIDTH: usize, T: ArrowNativeType>(
        &self,
        at: &Rows,
        convert: impl Fn([u8; WIDTH]) -> T,
    ) -> Buffer {
        let values = self.bytes.as_chunks().0;
        Buffer::from_vec(match at {
            Rows::All(range) => values[range.clone()]
                .iter()
                .map(|&it| convert(it))
                .collect(),
            Rows::Some(_) => each(at, |position| convert(values[position])),
        })
    }

    fn pick_text(&self, at: &Rows, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let (bytes, starts) = (&*self.bytes, &*self.starts);
        let mut longest = 0;
        let views = each(at, |position| {
            let start = starts[position] as usize + 4;
            let length = starts[position + 1] as usize - start;
            longest = longest.max(length);
            let head = u128::from(word_at(bytes, start));
            let rest = match length {
                0..=12 => {
                    (head | u128::from(word_at(bytes, start + 8)) << 64) & ((1 << (8 * length)) - 1)
                }
                // The first four bytes, buffer 0, and the offset in it.
                _ => head & 0xFFFF_FFFF | (start as u128) << 64,
            };
            length as u128 | rest << 32
        });
        let buffers = Vec::from_iter((longest > 12).then(|| Buffer::from(self.bytes.clone())));
        if !self.is_ascii {
            return Ok(Arc::new(StringViewArray::try_new(
                views.into(),
                buffers,
                nulls,
            )?));
        }
        assert!(nulls.as_ref().is_none_or(|it| it.len() == views.len()));
        // SAFETY: `new` has checked that each value lies in the page, and that all of the page is ASCII.
        // The views follow Arrow's layout, as the checked path above confirms for other pages.
        Ok(Arc::new(unsafe {
            StringViewArray::new_unchecked(views.into(), buffers, nulls)
        }))
    }
}

#[inline(always)]
fn each<T>(at: &Rows, mut value: impl FnMut(usize) -> T) -> Vec<T> {
    match at {
        Rows::All(range) => range.clone().map(value).collect(),
        Rows::Some(positions) => positions.iter().map(|&it| value(it as usize)).collect(),
    }
}
