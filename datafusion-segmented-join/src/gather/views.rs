//! Gathers string and binary views.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BinaryViewArray, ByteView, MAX_INLINE_VIEW_LEN, StringViewArray,
};
use datafusion::arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::{ArrowError, Result};

use super::{Buffers, Picks, Span, Spans, is_valid};
use crate::hardware::CACHED_BYTES;

/// Operators above walk an array's buffers and count them all as its size, so output shares them
/// only while they are few and small.
const MAX_SHARED_BUFFERS: usize = 64;
const MAX_SHARED_BYTES: usize = 4 << 20;

pub struct Views {
    views: Vec<ScalarBuffer<u128>>,
    /// Where each segment's buffers start in `data`.
    first_buffer: Vec<u32>,
    data: Vec<ScalarBuffer<u8>>,
    /// `data` again, when output may point into it.
    shared: Option<Arc<[Buffer]>>,
    cold: bool,
}

impl Views {
    pub fn new(segments: &[ArrayRef], buffers: Buffers) -> Self {
        let (mut views, mut first_buffer) = (Vec::new(), Vec::new());
        let mut data = Vec::<Buffer>::new();
        for segment in segments {
            let parts = segment.to_data();
            views.push(ScalarBuffer::new(
                parts.buffers()[0].clone(),
                parts.offset(),
                parts.len(),
            ));
            // Batches that were decoded from one Parquet dictionary all point into it.
            let (own, last) = (&parts.buffers()[1..], *first_buffer.last().unwrap_or(&0));
            let earlier = &data[last as usize..];
            if own.len() <= earlier.len() && own.iter().zip(earlier).all(|(a, b)| a.ptr_eq(b)) {
                first_buffer.push(last);
            } else {
                first_buffer.push(data.len() as u32);
                data.extend_from_slice(own);
            }
        }
        let share = buffers == Buffers::MayShare
            && data.len() <= MAX_SHARED_BUFFERS
            && data.iter().map(Buffer::capacity).sum::<usize>() <= MAX_SHARED_BYTES;
        Self {
            cold: views.iter().map(|views| views.inner().len()).sum::<usize>() > CACHED_BYTES,
            shared: (share || data.is_empty()).then(|| data.as_slice().into()),
            data: data.into_iter().map(ScalarBuffer::from).collect(),
            views,
            first_buffer,
        }
    }

    pub fn gather(
        &self,
        data_type: &DataType,
        picks: impl Picks,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        let mut views = picks.copy(&self.views, self.cold);
        let buffers = match &self.shared {
            Some(buffers) if self.first_buffer.last().is_none_or(|&last| last == 0) => {
                buffers.clone()
            }
            Some(buffers) => {
                self.repoint(&mut views, picks, &nulls, |view| view);
                buffers.clone()
            }
            None => self.copy_data(&mut views, picks, &nulls)?,
        };
        // SAFETY: each view is empty, inline, or points at the bytes that it pointed at in a valid
        // array of this type, so checking the text again would find nothing.
        Ok(unsafe {
            match data_type {
                DataType::Utf8View => {
                    Arc::new(StringViewArray::new_unchecked(views.into(), buffers, nulls))
                }
                _ => Arc::new(BinaryViewArray::new_unchecked(views.into(), buffers, nulls)),
            }
        })
    }

    /// Passes each view that is not inline through `change`, numbered by its buffer in `self.data`.
    #[inline(always)]
    fn repoint(
        &self,
        views: &mut [u128],
        picks: impl Picks,
        nulls: &Option<NullBuffer>,
        mut change: impl FnMut(ByteView) -> ByteView,
    ) {
        picks.for_each(|position, segment, _| {
            let mut view = ByteView::from(views[position]);
            if !is_valid(nulls, position) {
                views[position] = 0;
            } else if view.length > MAX_INLINE_VIEW_LEN {
                view.buffer_index += self.first_buffer[segment];
                views[position] = change(view).as_u128();
            }
        });
    }

    fn copy_data(
        &self,
        views: &mut [u128],
        picks: impl Picks,
        nulls: &Option<NullBuffer>,
    ) -> Result<Arc<[Buffer]>> {
        let mut spans = Vec::with_capacity(views.len());
        let mut total = 0usize;
        self.repoint(views, picks, nulls, |view| {
            let length = view.length as usize;
            spans.push(Span::new(
                view.buffer_index as usize,
                view.offset as usize,
                length,
            ));
            let offset = total as u32;
            total += length;
            view.with_buffer_index(0).with_offset(offset)
        });
        if total > i32::MAX as usize {
            return Err(ArrowError::OffsetOverflowError(total));
        }
        let data = Buffer::from_vec(Spans::new(&spans).copy(&self.data, true));
        Ok((total > 0).then_some(data).into_iter().collect())
    }
}
