//! Cuts an input down to the columns that the join needs, and gives its keys a canonical form.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;

use crate::condition::{canonical, canonical_type, is_string};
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
    /// `payload` names the input columns to keep; `keys` pairs each key with its [`key_type`](crate::condition::key_type).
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
