//! Cuts an input down to the columns that the join needs, and gives its keys a canonical form.

use std::sync::Arc;

use datafusion::arrow::array::UInt64Array;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, LargeBinaryArray, RecordBatch, downcast_run_array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::utils::normalize_float_zero;
use datafusion::common::{Result, exec_err};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;

use crate::gather::{batch_of, fixed_width};
use crate::table::Keys;

/// The layout of one input inside the join: some input columns, then keys that had to be computed.
/// Keys are evaluated once and travel with their rows, to disk and back.
#[derive(Clone)]
pub struct Side {
    pub schema: SchemaRef,
    pub key_columns: Vec<usize>,
    input_columns: Vec<usize>,
    computed_keys: Vec<(PhysicalExprRef, DataType)>,
}

impl Side {
    /// `payload` names the input columns to keep; `keys` pairs each key with its [`key_type`].
    pub fn new(
        input: &Schema,
        mut payload: Vec<usize>,
        keys: Vec<(PhysicalExprRef, DataType)>,
    ) -> Self {
        let stored_as_is = |(key, data_type): &(PhysicalExprRef, DataType)| {
            let index = key.downcast_ref::<Column>()?.index();
            let stored = input.field(index).data_type();
            let canonical = is_string(stored)
                || stored == data_type && fixed_width(stored).is_some() && !stored.is_floating();
            canonical.then_some(index)
        };
        payload.extend(keys.iter().filter_map(stored_as_is));
        payload.sort_unstable();
        payload.dedup();
        let mut types: Vec<_> = payload
            .iter()
            .map(|&index| input.field(index).data_type().clone())
            .collect();
        let (mut key_columns, mut computed_keys) = (Vec::new(), Vec::new());
        for key in keys {
            match stored_as_is(&key) {
                Some(index) => key_columns.push(payload.partition_point(|&kept| kept < index)),
                None => {
                    key_columns.push(types.len());
                    types.push(canonical_type(&key.1));
                    computed_keys.push(key);
                }
            }
        }
        let fields = types
            .into_iter()
            .enumerate()
            .map(|(i, t)| Field::new(format!("c{i}"), t, true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Self {
            schema,
            key_columns,
            input_columns: payload,
            computed_keys,
        }
    }

    /// Where a payload column of the input lies in prepared batches.
    pub fn position_of(&self, input_column: usize) -> usize {
        self.input_columns
            .partition_point(|&kept| kept < input_column)
    }

    pub fn prepare(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut columns: Vec<_> = self
            .input_columns
            .iter()
            .map(|&i| batch.column(i).clone())
            .collect();
        for (key, data_type) in &self.computed_keys {
            let values = key.evaluate(batch)?.into_array_of_size(batch.num_rows())?;
            columns.push(canonical(values, data_type)?);
        }
        Ok(batch_of(&self.schema, columns, batch.num_rows())?)
    }

    /// How prepared batches are made from the input's: the computed keys, and the rest as text.
    pub fn recipe(&self) -> (Vec<PhysicalExprRef>, String) {
        let (keys, types): (_, Vec<_>) = self.computed_keys.iter().cloned().unzip();
        let rest = (&self.input_columns, &self.key_columns, types);
        (keys, format!("{rest:?}"))
    }

    pub fn keys(&self, prepared: &RecordBatch) -> Keys {
        Keys::new(prepared, &self.key_columns)
    }
}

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

fn is_string(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(
        data_type,
        Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView
    )
}

fn canonical_type(key_type: &DataType) -> DataType {
    match key_type {
        DataType::Null | DataType::Boolean => DataType::UInt8,
        nested if nested.is_nested() => DataType::LargeBinary,
        other => other.clone(),
    }
}

/// `values` in a form in which equal values, and only those, have equal bytes.
fn canonical(values: ArrayRef, key_type: &DataType) -> Result<ArrayRef> {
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
        nested if nested.is_nested() => encode_nested(values)?,
        _ => normalize_float_zero(&cast(array, &canonical_type(key_type))?),
    })
}

fn encode_nested(values: ArrayRef) -> Result<ArrayRef> {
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
