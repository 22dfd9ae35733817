//! Gathers fixed-width values. Types of one width share a kernel.

use datafusion::arrow::array::{Array, ArrayRef, make_array};
use datafusion::arrow::buffer::{Buffer, MutableBuffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType, IntervalUnit};
use datafusion::arrow::error::Result;

use super::{Picks, array_data, each};
use crate::hardware::CACHED_BYTES;

pub struct Fixed {
    words: Words,
    cold: bool,
}

enum Words {
    One(Vec<ScalarBuffer<u8>>),
    Two(Vec<ScalarBuffer<u16>>),
    Four(Vec<ScalarBuffer<u32>>),
    Eight(Vec<ScalarBuffer<u64>>),
    Sixteen(Vec<ScalarBuffer<i128>>),
    /// Other widths, and types that are not aligned to their width.
    Bytes(usize, Vec<Buffer>),
}

impl Fixed {
    pub fn new(data_type: &DataType, width: usize, segments: &[ArrayRef]) -> Self {
        fn typed<T: ArrowNativeType>(buffers: Vec<Buffer>) -> Vec<ScalarBuffer<T>> {
            buffers.into_iter().map(ScalarBuffer::from).collect()
        }
        let buffers = each(segments, |segment| {
            let data = segment.to_data();
            data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)
        });
        let cold = buffers.iter().map(Buffer::len).sum::<usize>() > CACHED_BYTES;
        let aligned = !matches!(
            data_type,
            DataType::FixedSizeBinary(_)
                | DataType::Interval(IntervalUnit::DayTime | IntervalUnit::MonthDayNano)
        );
        let words = match width {
            1 if aligned => Words::One(typed(buffers)),
            2 if aligned => Words::Two(typed(buffers)),
            4 if aligned => Words::Four(typed(buffers)),
            8 if aligned => Words::Eight(typed(buffers)),
            16 if aligned => Words::Sixteen(typed(buffers)),
            _ => Words::Bytes(width, buffers),
        };
        Self { words, cold }
    }

    pub fn gather(
        &self,
        data_type: &DataType,
        picks: impl Picks,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        let values = match &self.words {
            Words::One(segments) => Buffer::from_vec(picks.copy(segments, self.cold)),
            Words::Two(segments) => Buffer::from_vec(picks.copy(segments, self.cold)),
            Words::Four(segments) => Buffer::from_vec(picks.copy(segments, self.cold)),
            Words::Eight(segments) => Buffer::from_vec(picks.copy(segments, self.cold)),
            Words::Sixteen(segments) => Buffer::from_vec(picks.copy(segments, self.cold)),
            Words::Bytes(width, segments) => {
                let mut values = MutableBuffer::new(picks.len() * width);
                picks.for_each(|_, segment, row| {
                    values.extend_from_slice(&segments[segment][row * width..][..*width]);
                });
                values.into()
            }
        };
        Ok(make_array(
            array_data(data_type, picks.len(), nulls)
                .add_buffer(values)
                .build()?,
        ))
    }
}
