//! The filter of a range join: `t >= lo` holds only where `t` reaches the least `lo`.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{Accumulator, Operator};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, lit};

use crate::condition::{BUILD, Comparison, PROBE, Search, canonical};
use crate::table::{evaluate, is_true};

/// A value that a probe operand must reach, or not pass.
#[derive(Clone)]
pub struct Threshold {
    op: Operator,
    value: ScalarValue,
}

/// The bound at `position`, if every probe row must meet it to match.
pub fn comparison_of(search: &Search, position: usize) -> Option<&Comparison> {
    let bound = search.as_range()?.iter().nth(position)?;
    bound
        .as_comparison()
        .filter(|it| it.unless[PROBE].is_none())
}

impl Threshold {
    /// `None` if a build row has an open end, or none has a value.
    pub fn new<'a>(
        search: &Search,
        bound: &Comparison,
        segments: impl Iterator<Item = &'a RecordBatch>,
    ) -> Result<Option<Self>> {
        let (op, mut extreme): (_, Box<dyn Accumulator>) = match bound.is_build_greater {
            true => (
                Operator::LtEq,
                Box::new(MaxAccumulator::try_new(&bound.key_type)?),
            ),
            false => (
                Operator::GtEq,
                Box::new(MinAccumulator::try_new(&bound.key_type)?),
            ),
        };
        for segment in segments {
            let operands = search.operands.view(BUILD, segment)?;
            if let Some(unless) = &bound.unless[BUILD]
                && is_true(unless, &operands)?.count_set_bits() > 0
            {
                return Ok(None);
            }
            let values = evaluate(&bound.operands[BUILD], &operands)?;
            extreme.update_batch(&[canonical(values, &bound.key_type)?])?;
        }
        let value = extreme.evaluate()?;
        Ok((!value.is_null()).then_some(Self { op, value }))
    }

    /// The test of `column`, unless its type is too narrow for the value.
    pub fn test(&self, column: usize, schema: &Schema) -> Option<PhysicalExprRef> {
        let field = schema.field(column);
        let value = self.value.cast_to(field.data_type()).ok()?;
        let column = Arc::new(Column::new(field.name(), column));
        Some(Arc::new(BinaryExpr::new(column, self.op, lit(value))))
    }
}
