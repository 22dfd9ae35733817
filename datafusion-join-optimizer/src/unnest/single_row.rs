//! Fails a query whose scalar subquery has two rows.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::compute::max;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::cast::as_int64_array;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, exec_err};
use datafusion::functions_aggregate::expr_fn::{count, first_value};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
    scalar_subquery,
};

use super::build::{self, Names};
use super::simple::{has_at_most_one_row, has_exactly_one_row};

/// `single_row(value, rows)` is `value`, or an error if `rows` is more than one. Workers find it by
/// its name, so it is registered with the rule.
pub(super) fn single_row_function() -> Arc<ScalarUDF> {
    static FUNCTION: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
        let signature = Signature::any(2, Volatility::Immutable);
        Arc::new(ScalarUDF::from(SingleRow { signature }))
    });
    FUNCTION.clone()
}

/// Gives exactly one row to an uncorrelated scalar subquery that DataFusion would mishandle. It takes
/// a column that cannot be NULL for one that has a row, and where it joins, it does not count rows.
pub(super) fn make_single_row(
    expr: Expr,
    options: &ConfigOptions,
    names: &Names,
) -> Result<Transformed<Expr>> {
    let Expr::ScalarSubquery(subquery) = &expr else {
        return Ok(Transformed::no(expr));
    };
    let rows = subquery.subquery.as_ref();
    let [field] = &rows.schema().fields()[..] else {
        return Ok(Transformed::no(expr));
    };
    let is_counted = options
        .optimizer
        .enable_physical_uncorrelated_scalar_subquery;
    let is_safe = has_exactly_one_row(rows)
        || field.is_nullable() && (is_counted || has_at_most_one_row(rows));
    if is_safe || !subquery.outer_ref_columns.is_empty() {
        return Ok(Transformed::no(expr));
    }
    let value = first_value(build::columns_of(rows).remove(0), Vec::new());
    let (calls, results) = names.alias_all([value, count(lit(1_i64))]);
    let row = build::aggregate(rows.clone(), Vec::new(), calls)?;
    let value = single_row_function().call(results).alias(field.name());
    Ok(Transformed::yes(scalar_subquery(Arc::new(build::project(
        row,
        vec![value],
    )?))))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SingleRow {
    signature: Signature,
}

impl ScalarUDFImpl for SingleRow {
    fn name(&self) -> &str {
        "__single_row"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let [value, _] = take_function_args(self.name(), types)?;
        Ok(value.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [value, rows] = take_function_args(self.name(), call.args)?;
        let rows = rows.into_array(call.number_rows)?;
        if max(as_int64_array(&rows)?) > Some(1) {
            return exec_err!("Scalar subquery returned more than one row");
        }
        Ok(value)
    }
}
