//! The form in which values are compared, whatever their encoding.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, LargeBinaryArray, UInt64Array, downcast_run_array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::utils::normalize_float_zero;
use datafusion::common::{Result, exec_err};

/// The type in which a pair of keys is compared: their values' type, with strings as views.
pub fn key_type(left: &DataType, right: &DataType) -> Result<DataType> {
    match (value_type(left), value_type(right)) {
        (DataType::Null, other) | (other, DataType::Null) => Ok(other),
        (left, right) if left.equals_datatype(&right) => Ok(left),
        _ => exec_err!("cannot join a key of type {left} with a key of type {right}"),
    }
}

fn value_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Dictionary(_, values) => value_type(values),
        DataType::RunEndEncoded(_, values) => value_type(values.data_type()),
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
        other => other.clone(),
    }
}

pub fn is_string(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(
        data_type,
        Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView
    )
}

pub fn canonical_type(key_type: &DataType) -> DataType {
    match key_type {
        DataType::Null | DataType::Boolean => DataType::UInt8,
        nested if nested.is_nested() => DataType::LargeBinary,
        other => other.clone(),
    }
}

/// `values` in a form in which equal values, and only those, have equal bytes.
pub fn canonical(values: ArrayRef, key_type: &DataType) -> Result<ArrayRef> {
    let array = values.as_ref();
    Ok(match array.data_type() {
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            take(
                &canonical(dictionary.values().clone(), key_type)?,
                dictionary.keys(),
                None,
            )?
        }
        DataType::RunEndEncoded(..) => downcast_run_array!(
            array => {
                let runs = (0..array.len()).map(|row| array.get_physical_index(row) as u64);
                let values = canonical(array.values().clone(), key_type)?;
                take(&values, &UInt64Array::from_iter_values(runs), None)?
            },
            other => return exec_err!("cannot join on a key of type {other}")
        ),
        nested if nested.is_nested() => encode_rows(values)?,
        _ => normalize_float_zero(&cast(array, &canonical_type(key_type))?),
    })
}

/// `values` in Arrow's row format, whose bytes sort as the values do.
pub fn encode_rows(values: ArrayRef) -> Result<ArrayRef> {
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    let nulls = values.logical_nulls();
    let rows = converter.convert_columns(&[values])?;
    let offsets = OffsetBuffer::from_lengths(rows.iter().map(|row| row.data().len()));
    let mut bytes = Vec::with_capacity(offsets[offsets.len() - 1] as usize);
    rows.iter()
        .for_each(|row| bytes.extend_from_slice(row.data()));
    Ok(Arc::new(LargeBinaryArray::try_new(
        offsets,
        bytes.into(),
        nulls,
    )?))
}
