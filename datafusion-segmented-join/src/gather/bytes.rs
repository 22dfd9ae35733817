//! Gathers strings and binaries that are stored by offsets.

use datafusion::arrow::array::{Array, ArrayRef, OffsetSizeTrait, make_array};
use datafusion::arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::{ArrowError, Result};

use super::{Picks, Span, Spans, array_data, each, is_valid};

/// The offsets of a string or list column, segment by segment.
pub struct Offsets<O: OffsetSizeTrait> {
    starts: Vec<ScalarBuffer<O>>,
    /// `starts` shifted by one row.
    ends: Vec<ScalarBuffer<O>>,
}

impl<O: OffsetSizeTrait> Offsets<O> {
    pub fn new(segments: &[ArrayRef]) -> Self {
        let from = |first: usize| {
            each(segments, |segment| {
                let data = segment.to_data();
                ScalarBuffer::new(data.buffers()[0].clone(), data.offset() + first, data.len())
            })
        };
        Self {
            starts: from(0),
            ends: from(1),
        }
    }

    /// The offsets of the gathered array, and where its items come from. NULL rows get no items.
    pub fn gather(
        &self,
        picks: impl Picks,
        nulls: &Option<NullBuffer>,
    ) -> Result<(Buffer, Vec<Span>)> {
        let starts = picks.copy(&self.starts, true);
        let ends = picks.copy(&self.ends, false);
        let mut offsets = vec![O::zero(); picks.len() + 1];
        let mut spans = vec![Span::new(0, 0, 0); picks.len()];
        let mut total = 0;
        picks.for_each(|position, segment, _| {
            let (start, end) = (starts[position].as_usize(), ends[position].as_usize());
            let len = if is_valid(nulls, position) {
                end - start
            } else {
                0
            };
            total += len;
            offsets[position + 1] = O::usize_as(total);
            spans[position] = Span::new(segment, start, len);
        });
        O::from_usize(total).ok_or(ArrowError::OffsetOverflowError(total))?;
        Ok((Buffer::from_vec(offsets), spans))
    }
}

pub struct Bytes<O: OffsetSizeTrait> {
    offsets: Offsets<O>,
    values: Vec<ScalarBuffer<u8>>,
}

impl<O: OffsetSizeTrait> Bytes<O> {
    pub fn new(segments: &[ArrayRef]) -> Self {
        let values = each(segments, |segment| {
            segment.to_data().buffers()[1].clone().into()
        });
        Self {
            offsets: Offsets::new(segments),
            values,
        }
    }

    pub fn gather(
        &self,
        data_type: &DataType,
        picks: impl Picks,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        let (offsets, spans) = self.offsets.gather(picks, &nulls)?;
        let values = Buffer::from_vec(Spans::new(&spans).copy(&self.values, true));
        let data = array_data(data_type, picks.len(), nulls).buffers(vec![offsets, values]);
        // SAFETY: the offsets are the running sum of the copied lengths, and every value is a whole
        // value of a valid array of this type, so checking the text again would find nothing.
        Ok(make_array(unsafe { data.build_unchecked() }))
    }
}
