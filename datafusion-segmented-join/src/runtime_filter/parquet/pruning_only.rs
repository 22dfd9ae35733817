//! Keeps a scan's pruning predicates from becoming row filters.
//!
//! A Parquet scan has one predicate for both jobs. As a row filter, each predicate would have its columns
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

/// Means the same as its predicate. Pruning sees the predicate alone, by way of `snapshot`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PruningOnly {
    /// The predicate, and a call that is never evaluated: the scan makes no row filter of what holds it.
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

    pub fn of(predicate: &PhysicalExprRef, marker: &PhysicalExprRef) -> PhysicalExprRef {
        let children = [predicate.clone(), marker.clone()];
        Arc::new(Self { children })
    }

    fn predicate(&self) -> &PhysicalExprRef {
        &self.children[0]
    }
}

impl PhysicalExpr for PruningOnly {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.predicate().nullable(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.predicate().evaluate(batch)
    }

    fn snapshot(&self) -> Result<Option<PhysicalExprRef>> {
        Ok(Some(self.predicate().clone()))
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
        self.predicate().fmt_sql(f)
    }
}

impl fmt::Display for PruningOnly {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.predicate())
    }
}
