//! The rows that a statement matched, as expressions that a table can evaluate.
//!
//! Tables have no row ids, so a row is known by all its values.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, new_null_array};
use datafusion::arrow::compute::{cast, interleave};
use datafusion::arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, not_impl_err};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{ColumnarValue, Expr, Volatility, create_udf, ident};

pub struct Matches {
    table_schema: SchemaRef,
    converter: RowConverter,
    rows: HashMap<Box<[u8]>, Match>,
    /// The columns of each batch that follow the table's.
    new_values: Vec<Vec<ArrayRef>>,
    memory: MemoryReservation,
}

struct Match {
    /// The batch and row of the first copy, in `new_values`.
    position: (usize, usize),
    copies: AtomicUsize,
}

impl Matches {
    pub fn new(table_schema: SchemaRef, memory: MemoryReservation) -> Result<Self> {
        let mut fields = Vec::new();
        for field in table_schema.fields() {
            let sort_field = SortField::new(field.data_type().clone());
            if !RowConverter::supports_fields(std::slice::from_ref(&sort_field)) {
                let (name, data_type) = (field.name(), field.data_type());
                return not_impl_err!(
                    "DELETE and UPDATE with a subquery, join or LIMIT cannot compare column \
                     {name}, of type {data_type}"
                );
            }
            fields.push(sort_field);
        }
        Ok(Self {
            table_schema,
            converter: RowConverter::new(fields)?,
            rows: HashMap::new(),
            new_values: Vec::new(),
            memory,
        })
    }

    pub fn insert(&mut self, batch: &RecordBatch) -> Result<()> {
        let (old, new) = batch.columns().split_at(self.table_schema.fields().len());
        let mut bytes: usize = new.iter().map(|it| it.get_array_memory_size()).sum();
        for (index, row) in self.converter.convert_columns(old)?.iter().enumerate() {
            let found = self.rows.entry(row.data().into()).or_insert_with(|| {
                bytes += row.data().len() + size_of::<(Box<[u8]>, Match)>();
                Match {
                    position: (self.new_values.len(), index),
                    copies: AtomicUsize::new(0),
                }
            });
            *found.copies.get_mut() += 1;
        }
        self.new_values.push(new.to_vec());
        self.memory.try_grow(bytes)
    }

    /// True for the matched rows. With `counts_copies`, once for each time that a row was matched.
    pub fn filter(self: &Arc<Self>, counts_copies: bool) -> Expr {
        let is_due = move |found: &Match| {
            let take_one = |left: usize| left.checked_sub(1);
            !counts_copies
                || found
                    .copies
                    .fetch_update(Relaxed, Relaxed, take_one)
                    .is_ok()
        };
        let name = "is_matched_row".to_owned();
        self.function(name, DataType::Boolean, move |found| {
            let mask: Vec<bool> = found.iter().map(|it| it.is_some_and(is_due)).collect();
            Ok(Arc::new(BooleanArray::from(mask)))
        })
    }

    /// The value for `field` that the query gave in its column `index`, or NULL if it gave no such row.
    pub fn lookup(self: &Arc<Self>, index: usize, field: &Field) -> Result<Expr> {
        let (index, data_type) = (index - self.table_schema.fields().len(), field.data_type());
        let values = self.new_values.iter().map(|it| cast(&it[index], data_type));
        let mut values = values.collect::<Result<Vec<_>, _>>()?;
        let missing = (values.len(), 0);
        values.push(new_null_array(data_type, 1));
        let name = format!("new_{}", field.name());
        Ok(self.function(name, data_type.clone(), move |found| {
            let positions = found.iter().map(|it| it.map_or(missing, |it| it.position));
            let values: Vec<&dyn Array> = values.iter().map(AsRef::as_ref).collect();
            Ok(interleave(&values, &positions.collect::<Vec<_>>())?)
        }))
    }

    /// A call on all the table's columns, which passes the match of each row to `evaluate`.
    fn function(
        self: &Arc<Self>,
        name: String,
        return_type: DataType,
        evaluate: impl Fn(&[Option<&Match>]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Expr {
        let this = Arc::clone(self);
        let body = move |arguments: &[ColumnarValue]| -> Result<ColumnarValue> {
            let columns = ColumnarValue::values_to_arrays(arguments)?;
            let rows = this.converter.convert_columns(&columns)?;
            let found: Vec<_> = rows.iter().map(|row| this.rows.get(row.data())).collect();
            evaluate(&found).map(ColumnarValue::Array)
        };
        let fields = self.table_schema.fields();
        let types = fields.iter().map(|it| it.data_type().clone()).collect();
        create_udf(
            &name,
            types,
            return_type,
            Volatility::Stable,
            Arc::new(body),
        )
        .call(fields.iter().map(|it| ident(it.name())).collect())
    }
}
