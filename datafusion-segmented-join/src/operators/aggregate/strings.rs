//! Stores each long string once, so that equal strings have equal views.

use std::hash::BuildHasher;

use datafusion::arrow::array::{Array, ByteView, MAX_INLINE_VIEW_LEN, StringViewArray};
use datafusion::arrow::buffer::Buffer;
use foldhash::fast::FixedState;

use super::slots::Slots;
use super::{FAR_AHEAD, NEAR_AHEAD};
use crate::hardware::prefetch;

const BLOCK_BYTES: std::ops::Range<usize> = 16 << 10..1 << 20;

#[derive(Default)]
pub struct Strings {
    slots: Slots,
    views: Vec<u128>,
    blocks: Vec<Vec<u8>>,
    block_bytes: usize,
}

impl Strings {
    /// A view for each row of `array`. Short strings are their own views, and that of a NULL is anything.
    pub fn intern(&mut self, array: &StringViewArray) -> Vec<u128> {
        let mut views = array.views().to_vec();
        if array.data_buffers().is_empty() {
            return views;
        }
        let is_long = |&row: &usize| views[row] as u32 > MAX_INLINE_VIEW_LEN && array.is_valid(row);
        let rows: Vec<usize> = (0..views.len()).filter(is_long).collect();
        let hash = |&row: &usize| (FixedState::default().hash_one(array.value(row)) >> 32) as u32;
        let hashes: Vec<u32> = rows.iter().map(hash).collect();
        self.slots.reserve(rows.len());
        let is_cached = self.slots.is_cached();
        for (position, (&row, &hash)) in rows.iter().zip(&hashes).enumerate() {
            if !is_cached && let Some(ahead) = hashes.get(position..=position + FAR_AHEAD) {
                self.prefetch(ahead);
            }
            let (text, stored, blocks) = (array.value(row).as_bytes(), &self.views, &self.blocks);
            let number = (self.slots).find_or_add(hash, |it| text_of(stored[it], blocks) == text);
            if number == self.views.len() {
                self.store(text, views[row]);
            }
            views[row] = self.views[number];
        }
        views
    }

    /// A search follows a slot to a view, and that to the text.
    #[inline(always)]
    fn prefetch(&self, hashes: &[u32]) {
        self.slots.prefetch(hashes[FAR_AHEAD]);
        prefetch(&self.views, self.slots.peek(hashes[NEAR_AHEAD]));
        if let Some(&view) = self.views.get(self.slots.peek(hashes[NEAR_AHEAD / 2])) {
            prefetch(text_of(view, &self.blocks), 0);
        }
    }

    fn store(&mut self, text: &[u8], view: u128) {
        if (self.blocks.last()).is_none_or(|it| it.capacity() - it.len() < text.len()) {
            let bytes = self
                .block_bytes
                .clamp(BLOCK_BYTES.start, BLOCK_BYTES.end)
                .max(text.len());
            self.blocks.push(Vec::with_capacity(bytes));
            self.block_bytes += bytes;
        }
        let last = self.blocks.len() - 1;
        let block = &mut self.blocks[last];
        let view = ByteView::from(view).with_buffer_index(last as u32);
        self.views
            .push(view.with_offset(block.len() as u32).as_u128());
        block.extend_from_slice(text);
    }

    pub fn bytes(&self) -> usize {
        self.slots.bytes() + 16 * self.views.capacity() + self.block_bytes
    }

    /// What the views point into.
    pub fn into_buffers(self) -> Vec<Buffer> {
        self.blocks.into_iter().map(Buffer::from_vec).collect()
    }
}

#[inline(always)]
fn text_of(view: u128, blocks: &[Vec<u8>]) -> &[u8] {
    let view = ByteView::from(view);
    &blocks[view.buffer_index as usize][view.offset as usize..][..view.length as usize]
}
