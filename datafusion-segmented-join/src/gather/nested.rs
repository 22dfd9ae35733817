//! Gathers lists, maps and structs, by gathering their children.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeListArray, OffsetSizeTrait, StructArray, make_array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::arrow::error::Result;

use super::bytes::Offsets;
use super::{Buffers, Gatherer, Picks, Span, Spans, array_data, each};

pub struct Lists<O: OffsetSizeTrait> {
    offsets: Offsets<O>,
    items: Box<Gatherer>,
}

impl<O: OffsetSizeTrait> Lists<O> {
    pub fn new(item: &FieldRef, segments: &[ArrayRef], buffers: Buffers) -> Self {
        let items = each(segments, |segment| {
            make_array(segment.to_data().child_data()[0].clone())
        });
        let items = Box::new(Gatherer::new(item.data_type(), &items, buffers));
        Self {
            offsets: Offsets::new(segments),
            items,
        }
    }

    pub fn gather(
        &self,
        data_type: &DataType,
        picks: impl Picks,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        let (offsets, spans) = self.offsets.gather(picks, &nulls)?;
        let items = self.items.gather(Spans::new(&spans), None)?;
        let data = array_data(data_type, picks.len(), nulls).add_buffer(offsets);
        Ok(make_array(data.add_child_data(items.to_data()).build()?))
    }
}

pub struct FixedSizeLists {
    item: FieldRef,
    size: i32,
    items: Box<Gatherer>,
}

impl FixedSizeLists {
    pub fn new(item: &FieldRef, size: i32, segments: &[ArrayRef], buffers: Buffers) -> Self {
        let items = each(segments, |segment| {
            segment.as_fixed_size_list().values().clone()
        });
        let items = Box::new(Gatherer::new(item.data_type(), &items, buffers));
        Self {
            item: item.clone(),
            size,
            items,
        }
    }

    pub fn gather(&self, picks: impl Picks, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let size = self.size as usize;
        let mut spans = Vec::with_capacity(picks.len());
        picks.for_each(|_, segment, row| spans.push(Span::new(segment, row * size, size)));
        let present = nulls.as_ref().map(|nulls| nulls.expand(size));
        let items = self.items.gather(Spans::new(&spans), present.as_ref())?;
        let item = self.item.clone();
        Ok(Arc::new(FixedSizeListArray::try_new_with_length(
            item,
            self.size,
            items,
            nulls,
            picks.len(),
        )?))
    }
}

pub struct Structs {
    fields: Fields,
    children: Vec<Gatherer>,
}

impl Structs {
    pub fn new(fields: &Fields, segments: &[ArrayRef], buffers: Buffers) -> Self {
        let children = fields.iter().enumerate().map(|(index, field)| {
            let child = each(segments, |segment| {
                segment.as_struct().column(index).clone()
            });
            Gatherer::new(field.data_type(), &child, buffers)
        });
        Self {
            fields: fields.clone(),
            children: children.collect(),
        }
    }

    pub fn gather(&self, picks: impl Picks, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let children = self
            .children
            .iter()
            .map(|child| child.gather(picks, nulls.as_ref()));
        let children = children.collect::<Result<_>>()?;
        let fields = self.fields.clone();
        Ok(Arc::new(StructArray::try_new_with_length(
            fields,
            children,
            nulls,
            picks.len(),
        )?))
    }
}
