//! The columns that a filter reads, one side at a time.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::{JoinSide, Result};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::joins::utils::JoinFilter;

use crate::gather::batch_of;

/// Positions in the pairs that hold something for each side.
pub const BUILD: usize = 0;
pub const PROBE: usize = 1;

#[derive(Clone, Debug)]
pub struct Operands {
    schema: SchemaRef,
    /// For each column of the filter, its side and its position there.
    sources: Vec<(usize, usize)>,
    views: [SchemaRef; 2],
}

impl Operands {
    pub fn new(filter: &JoinFilter) -> Self {
        let sources = filter.column_indices().iter();
        let sources = sources.map(|it| (usize::from(it.side == JoinSide::Right), it.index));
        let sources: Vec<_> = sources.collect();
        let schema = filter.schema().clone();
        Self {
            views: [BUILD, PROBE].map(|side| only(&schema, |column| sources[column].0 == side)),
            schema,
            sources,
        }
    }

    /// The filter's schema, with [`DataType::Null`] for the columns that `expr` does not read.
    pub fn schema_for(&self, expr: &PhysicalExprRef) -> SchemaRef {
        let read = collect_columns(expr);
        only(&self.schema, |column| {
            read.iter().any(|it| it.index() == column)
        })
    }

    /// A batch of `side` as the filter numbers its columns. Those of the other side take no memory.
    pub fn view(&self, side: usize, batch: &RecordBatch) -> Result<RecordBatch> {
        let column = |&(source, position): &(usize, usize)| -> ArrayRef {
            match source == side {
                true => batch.column(position).clone(),
                false => new_null_array(&DataType::Null, batch.num_rows()),
            }
        };
        let columns = self.sources.iter().map(column).collect();
        Ok(batch_of(&self.views[side], columns, batch.num_rows())?)
    }

    /// The side and position of one of the filter's columns.
    pub fn source(&self, column: usize) -> (usize, usize) {
        self.sources[column]
    }

    /// The one side that decides `expr`. A constant counts as the probe side's.
    pub fn side_of(&self, expr: &PhysicalExprRef) -> Option<usize> {
        let columns = collect_columns(expr);
        let mut sides = (columns.iter()).map(|it| Some(self.sources.get(it.index())?.0));
        let side = sides.next().unwrap_or(Some(PROBE))?;
        (sides.all(|it| it == Some(side)) && !is_volatile(expr)).then_some(side)
    }

    /// `pair` with the build side's first, if each reads another side, and whether that swapped them.
    pub fn by_side(&self, pair: [&PhysicalExprRef; 2]) -> Option<([PhysicalExprRef; 2], bool)> {
        if pair.iter().any(|it| collect_columns(it).is_empty()) {
            return None;
        }
        match [self.side_of(pair[0])?, self.side_of(pair[1])?] {
            [BUILD, PROBE] => Some(([pair[0].clone(), pair[1].clone()], false)),
            [PROBE, BUILD] => Some(([pair[1].clone(), pair[0].clone()], true)),
            _ => None,
        }
    }

    pub fn type_of(&self, expr: &PhysicalExprRef) -> Option<DataType> {
        expr.data_type(&self.schema).ok()
    }
}

/// All that an index depends on besides the filter's expression.
impl fmt::Display for Operands {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut columns = self.sources.iter().zip(self.schema.fields());
        columns.try_for_each(|(source, field)| write!(f, "{source:?}:{} ", field.data_type()))
    }
}

fn only(schema: &Schema, is_kept: impl Fn(usize) -> bool) -> SchemaRef {
    let field = |(column, field): (usize, &FieldRef)| match is_kept(column) {
        true => field.as_ref().clone().with_nullable(true),
        false => Field::new(field.name(), DataType::Null, true),
    };
    let fields: Vec<_> = schema.fields().iter().enumerate().map(field).collect();
    Arc::new(Schema::new(fields))
}
