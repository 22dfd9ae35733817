//! Tries the terms of a filter on a table's sampled rows.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, NullArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use super::column::Column;
use crate::cast::FLOAT_KEY;

/// Other functions may be slow, or have effects, so planning does not call them.
const CHEAP_FUNCTIONS: &str = "abs btrim character_length coalesce contains date_part date_trunc \
    ends_with left lower right starts_with strpos substr upper";

/// Which sampled rows pass `term`, if the samples of its columns can tell.
pub(super) fn passing_rows(term: &PhysicalExprRef, columns: &[Column]) -> Option<BooleanBuffer> {
    let mut read = Vec::new();
    for column in collect_columns(term) {
        read.push((column.index(), columns.get(column.index())?.sampled_rows()?));
    }
    passing(term, read)
}

/// Which rows pass `term`, if it is cheap. `read` has the values of its columns, by their positions.
pub(super) fn passing(
    term: &PhysicalExprRef,
    read: Vec<(usize, ArrayRef)>,
) -> Option<BooleanBuffer> {
    let is_costly = |node: &PhysicalExprRef| {
        let call = node.downcast_ref::<ScalarFunctionExpr>();
        Ok(call.is_some_and(|it| {
            !CHEAP_FUNCTIONS
                .split(' ')
                .chain([FLOAT_KEY])
                .any(|name| name == it.name())
        }))
    };
    if term.exists(is_costly).ok()? {
        return None;
    }
    let unread: ArrayRef = Arc::new(NullArray::new(read.first()?.1.len()));
    let mut arrays = vec![unread; read.iter().map(|it| it.0).max()? + 1];
    for (index, rows) in read {
        arrays[index] = rows;
    }
    let batch = RecordBatch::try_from_iter(arrays.into_iter().map(|it| ("", it))).ok()?;
    let verdicts = term.evaluate(&batch).ok()?;
    let verdicts = verdicts.into_array(batch.num_rows()).ok()?;
    let verdicts = verdicts.as_boolean_opt()?;
    Some(match verdicts.nulls() {
        Some(known) => verdicts.values() & known.inner(),
        None => verdicts.values().clone(),
    })
}
