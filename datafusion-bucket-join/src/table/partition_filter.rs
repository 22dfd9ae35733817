//! Filters on partition columns, which keep or drop whole files.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Fields, Schema};
use datafusion::catalog::Session;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::listing::helpers::expr_applicable_for_cols;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;

/// Fewer than the keys of the `UInt16` dictionary in which inferred partitions are read.
const FILES_PER_BATCH: usize = 8192;

/// Whether the partition `columns` alone decide `filter`.
pub(super) fn is_exact(columns: &Fields, filter: &Expr) -> bool {
    let names: Vec<_> = columns
        .iter()
        .map(|column| column.name().as_str())
        .collect();
    !names.is_empty() && expr_applicable_for_cols(&names, filter)
}

/// Keeps the files whose partition passes `filter`.
pub(super) fn prune(
    state: &dyn Session,
    columns: &Fields,
    filter: Expr,
    files: &mut Vec<(PartitionedFile, u32)>,
) -> Result<()> {
    let schema = Arc::new(Schema::new(columns.clone()));
    let names = DFSchema::try_from(schema.clone())?;
    let filter = state.create_physical_expr(unnormalize_col(filter), &names)?;
    let mut passes = Vec::with_capacity(files.len());
    for files in files.chunks(FILES_PER_BATCH) {
        let column = |index: usize| {
            let values = files.iter().map(|(file, _)| &file.partition_values[index]);
            ScalarValue::iter_to_array(values.cloned())
        };
        let values = (0..columns.len()).map(column).collect::<Result<_>>()?;
        let verdicts = filter.evaluate(&RecordBatch::try_new(schema.clone(), values)?)?;
        let verdicts = verdicts.into_array(files.len())?;
        passes.extend(
            as_boolean_array(&verdicts)?
                .iter()
                .map(|it| it == Some(true)),
        );
    }
    let mut passes = passes.into_iter();
    files.retain(|_| passes.next() == Some(true));
    Ok(())
}
