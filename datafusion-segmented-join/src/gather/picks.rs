//! Ways to name the rows to gather.

use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::datatypes::ArrowNativeType;

use crate::hardware::{PREFETCH_DISTANCE, prefetch};

/// A sequence of rows, each in one of several segments.
pub trait Picks: Copy {
    fn len(self) -> usize;

    /// Calls `visit(position, segment, row)` for each pick in order.
    fn for_each(self, visit: impl FnMut(usize, usize, usize));

    /// The picked values. `cold` says that the segments are too large to be in cache.
    fn copy<T: ArrowNativeType>(self, segments: &[ScalarBuffer<T>], cold: bool) -> Vec<T>;

    /// The picks in two parts, unless they are known to fit one array already.
    fn halves(self) -> Option<(Self, Self)>;
}

/// Rows named by `segment << shift | offset`.
#[derive(Clone, Copy)]
pub struct Addresses<'a> {
    addresses: &'a [u32],
    shift: u32,
}

impl<'a> Addresses<'a> {
    pub fn new(addresses: &'a [u32], shift: u32) -> Self {
        Self { addresses, shift }
    }

    /// The segment and offset of `address`.
    #[inline(always)]
    pub fn locate(address: u32, shift: u32) -> (usize, usize) {
        (
            (address >> shift) as usize,
            (address & ((1 << shift) - 1)) as usize,
        )
    }
}

impl Picks for Addresses<'_> {
    fn len(self) -> usize {
        self.addresses.len()
    }

    #[inline(always)]
    fn for_each(self, mut visit: impl FnMut(usize, usize, usize)) {
        for (position, &address) in self.addresses.iter().enumerate() {
            let (segment, row) = Self::locate(address, self.shift);
            visit(position, segment, row);
        }
    }

    fn copy<T: ArrowNativeType>(self, segments: &[ScalarBuffer<T>], cold: bool) -> Vec<T> {
        let Self { addresses, shift } = self;
        if let ([only], false) = (segments, cold) {
            let only = &only[..];
            return addresses.iter().map(|&row| only[row as usize]).collect();
        }
        let read = move |address: u32| {
            let (segment, row) = Self::locate(address, shift);
            segments[segment][row]
        };
        let mut values = Vec::with_capacity(addresses.len());
        if cold && let Some(ahead) = addresses.get(PREFETCH_DISTANCE..) {
            values.extend(addresses.iter().zip(ahead).map(move |(&address, &ahead)| {
                let (segment, row) = Self::locate(ahead, shift);
                prefetch(&segments[segment], row);
                read(address)
            }));
        }
        values.extend(addresses[values.len()..].iter().copied().map(read));
        values
    }

    fn halves(self) -> Option<(Self, Self)> {
        let (front, back) = self.addresses.split_at(self.len() / 2);
        (!front.is_empty()).then(|| (Self::new(front, self.shift), Self::new(back, self.shift)))
    }
}

/// Consecutive rows of one segment.
#[derive(Clone, Copy)]
pub struct Span {
    pub segment: usize,
    pub start: usize,
    pub len: usize,
}

impl Span {
    pub fn new(segment: usize, start: usize, len: usize) -> Self {
        Self {
            segment,
            start,
            len,
        }
    }
}

/// Rows named span by span: the items of lists, or whole batches.
#[derive(Clone, Copy)]
pub struct Spans<'a> {
    spans: &'a [Span],
    len: usize,
}

impl<'a> Spans<'a> {
    pub fn new(spans: &'a [Span]) -> Self {
        Self {
            spans,
            len: spans.iter().map(|span| span.len).sum(),
        }
    }
}

impl Picks for Spans<'_> {
    fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    fn for_each(self, mut visit: impl FnMut(usize, usize, usize)) {
        let mut position = 0;
        for span in self.spans {
            for row in span.start..span.start + span.len {
                visit(position, span.segment, row);
                position += 1;
            }
        }
    }

    fn copy<T: ArrowNativeType>(self, segments: &[ScalarBuffer<T>], _cold: bool) -> Vec<T> {
        let mut values = Vec::with_capacity(self.len);
        for (index, span) in self.spans.iter().enumerate() {
            if let Some(ahead) = self.spans.get(index + PREFETCH_DISTANCE) {
                prefetch(&segments[ahead.segment], ahead.start);
            }
            values.extend_from_slice(&segments[span.segment][span.start..][..span.len]);
        }
        values
    }

    fn halves(self) -> Option<(Self, Self)> {
        let (front, back) = self.spans.split_at(self.spans.len() / 2);
        (!front.is_empty()).then(|| (Self::new(front), Self::new(back)))
    }
}
