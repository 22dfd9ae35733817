//! Keeps a scan's pruning hints from becoming row filters.
//!
//! A Parquet scan has one predicate for both jobs. As a row filter, each hint would have its columns
//! decoded in full, to reject rows that an operator above rejects anyway.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion::functions::core::input_file_name;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef, ScalarFunctionExpr};

/// Means the same as its hint. Pruning sees the hint alone, by way of `snapshot`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PruningOnly {
    /// The hint, and a call that is never evaluated: the scan makes no row filter of what holds it.
    children: [PhysicalExprRef; 2],
}

impl PruningOnly {
    /// A call that DataFusion 55 does not evaluate in a row filter.
    pub fn marker() -> PhysicalExprRef {
        let function = input_file_name();
        let name = function.name().to_owned();
        let result = Arc::new(Field::new(&name, DataType::Utf8, true));
        Arc::new(ScalarFunctionExpr::new(
            &name,
            function,
            Vec::new(),
            result,
            Arc::default(),
        ))
    }

    pub fn of(hint: &PhysicalExprRef, marker: &PhysicalExprRef) -> PhysicalExprRef {
        let children = [hint.clone(), marker.clone()];
        Arc::new(Self { children })
    }

    fn hint(&self) -> &PhysicalExprRef {
        &self.children[0]
    }
}

impl PhysicalExpr for PruningOnly {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.hint().nullable(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.hint().evaluate(batch)
    }

    fn snapshot(&self) -> Result<Option<PhysicalExprRef>> {
        Ok(Some(self.hint().clone()))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        self.children.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        let children = take_function_args("PruningOnly", children)?;
        Ok(Arc::new(Self { children }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.hint().fmt_sql(f)
    }
}

impl fmt::Display for PruningOnly {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.hint())
    }
}
