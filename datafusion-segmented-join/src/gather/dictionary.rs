//! Gathers dictionary arrays whose segments may each have a dictionary of their own.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt64Array, make_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, UInt64Type};
use datafusion::arrow::error::{ArrowError, Result};
use datafusion::arrow::row::{RowConverter, SortField};
use foldhash::HashMap;

use super::{Buffers, Gatherer, Picks, Span, Spans, array_data, each, is_valid};

pub struct Dictionaries {
    keys: Box<Gatherer>,
    values: Values,
}

enum Values {
    /// Every segment has this dictionary, so keys carry over as they are.
    Common(ArrayRef),
    PerSegment(Box<Gatherer>),
}

impl Dictionaries {
    pub fn new(key: &DataType, value: &DataType, segments: &[ArrayRef], buffers: Buffers) -> Self {
        let keys = each(segments, |s| {
            make_array(s.as_any_dictionary().keys().to_data())
        });
        let values = each(segments, |s| s.as_any_dictionary().values().clone());
        let first = values[0].to_data();
        let common = buffers == Buffers::MayShare
            && values.iter().all(|values| values.to_data().ptr_eq(&first));
        let values = match common {
            true => Values::Common(values[0].clone()),
            false => Values::PerSegment(Box::new(Gatherer::new(value, &values, buffers))),
        };
        Self {
            keys: Box::new(Gatherer::new(key, &keys, buffers)),
            values,
        }
    }

    pub fn gather(
        &self,
        data_type: &DataType,
        picks: impl Picks,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        let keys = self.keys.gather(picks, nulls.as_ref())?;
        let (keys, values) = match &self.values {
            Values::Common(values) => (keys, values.clone()),
            Values::PerSegment(values) => encode_again(&keys, values, picks, &nulls)?,
        };
        let data = array_data(data_type, picks.len(), nulls)
            .add_buffer(keys.to_data().buffers()[0].clone())
            .add_child_data(values.to_data());
        Ok(make_array(data.build()?))
    }
}

/// Keys into a new dictionary that holds only the picked values.
fn encode_again(
    keys: &ArrayRef,
    values: &Gatherer,
    picks: impl Picks,
    nulls: &Option<NullBuffer>,
) -> Result<(ArrayRef, ArrayRef)> {
    let old_keys = cast(keys, &DataType::UInt64)?;
    let old_keys = old_keys.as_primitive::<UInt64Type>().values();
    let mut numbers = HashMap::default();
    let mut used = Vec::new();
    let mut new_keys = vec![0; picks.len()];
    picks.for_each(|position, segment, _| {
        if is_valid(nulls, position) {
            let key = old_keys[position] as usize;
            new_keys[position] = *numbers.entry((segment, key)).or_insert_with(|| {
                used.push(Span::new(segment, key, 1));
                used.len() as u64 - 1
            });
        }
    });
    let mut values = values.gather(Spans::new(&used), None)?;
    let capacity = key_capacity(keys.data_type());
    if values.len() > capacity {
        values = merge_equal_values(&values, &mut new_keys)?;
    }
    if values.len() > capacity {
        return Err(ArrowError::DictionaryKeyOverflowError);
    }
    Ok((
        cast(&UInt64Array::from(new_keys), keys.data_type())?,
        values,
    ))
}

fn key_capacity(key: &DataType) -> usize {
    let bits = 8 * key.primitive_width().unwrap_or(8) as u32 - u32::from(key.is_signed_integer());
    1usize.checked_shl(bits).unwrap_or(usize::MAX)
}

fn merge_equal_values(values: &ArrayRef, keys: &mut [u64]) -> Result<ArrayRef> {
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    let rows = converter.convert_columns(std::slice::from_ref(values))?;
    let mut numbers = HashMap::default();
    let mut distinct = Vec::new();
    for key in keys {
        *key = *numbers.entry(rows.row(*key as usize)).or_insert_with(|| {
            distinct.push(*key);
            distinct.len() as u64 - 1
        });
    }
    take(values, &UInt64Array::from(distinct), None)
}
