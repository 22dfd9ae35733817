//! The build rows, as an index on the join's filter reads them.

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use datafusion::physical_expr::PhysicalExprRef;

use super::{Segment, TableOptions};

pub struct BuildRows<'a> {
    pub segments: &'a [Segment],
    /// Each segment as the filter numbers its columns.
    pub operands: Vec<RecordBatch>,
    pub count: usize,
    pub shift: u32,
    pub options: &'a TableOptions<'a>,
}

impl BuildRows<'_> {
    pub fn address_space(&self) -> usize {
        self.segments.len() << self.shift
    }

    pub fn addresses(&self) -> impl Iterator<Item = u32> {
        (0u32..).zip(self.segments).flat_map(|(number, segment)| {
            let first = number << self.shift;
            first..first + segment.batch.num_rows() as u32
        })
    }
}

pub fn evaluate(expr: &PhysicalExprRef, batch: &RecordBatch) -> Result<ArrayRef> {
    expr.evaluate(batch)?.into_array_of_size(batch.num_rows())
}

/// The rows for which `predicate` is neither false nor NULL.
pub fn is_true(predicate: &PhysicalExprRef, batch: &RecordBatch) -> Result<BooleanBuffer> {
    let verdicts = evaluate(predicate, batch)?;
    let verdicts = as_boolean_array(&verdicts)?;
    Ok(match verdicts.nulls() {
        Some(known) => verdicts.values() & known.inner(),
        None => verdicts.values().clone(),
    })
}
