//! Filters on partition columns, which keep or drop whole files.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::datasource::listing::helpers::expr_applicable_for_cols;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::physical_expr::PhysicalExprRef;

use crate::format::{DataFile, Partitioning, Scope};

/// Whether the partition `columns` alone decide `filter`.
pub(super) fn is_exact(columns: &Fields, filter: &Expr) -> bool {
    let names: Vec<_> = columns
        .iter()
        .map(|column| column.name().as_str())
        .collect();
    !names.is_empty() && expr_applicable_for_cols(&names, filter)
}

/// Those of a query's filters that the partition columns decide.
pub(super) struct PartitionFilter<'a> {
    partitioning: &'a Partitioning,
    schema: SchemaRef,
    /// Each with the number of leading columns that it needs.
    filters: Vec<(usize, PhysicalExprRef)>,
}

impl<'a> PartitionFilter<'a> {
    pub fn try_new(
        state: &dyn Session,
        partitioning: &'a Partitioning,
        filters: &[Expr],
    ) -> Result<Self> {
        let columns = &partitioning.columns;
        let schema = Arc::new(Schema::new(columns.clone()));
        let names = DFSchema::try_from(schema.clone())?;
        let compile = |filter: &Expr| {
            let used = filter.column_refs().into_iter();
            let last = used.filter_map(|it| Some(columns.find(&it.name)?.0)).max();
            let filter = state.create_physical_expr(unnormalize_col(filter.clone()), &names)?;
            Ok((last.map_or(0, |last| last + 1), filter))
        };
        let exact = filters.iter().filter(|filter| is_exact(columns, filter));
        let filters = exact.map(compile).collect::<Result<_>>()?;
        Ok(Self {
            partitioning,
            schema,
            filters,
        })
    }

    pub fn keeps_all(&self) -> bool {
        self.filters.is_empty()
    }

    /// The folders that may pass. One that cannot be judged stays, for [`Self::prune`] to refuse.
    pub fn scope(&self) -> Scope<'_> {
        let Some(depth) = self.filters.iter().map(|(depth, _)| *depth).max() else {
            return Scope::all();
        };
        let keeps = |folder: &str| {
            let values = self.partitioning.leading_values(folder);
            self.passes(&values).unwrap_or(true)
        };
        Scope {
            depth,
            keeps: Box::new(keeps),
        }
    }

    /// Keeps the files whose partition passes.
    pub fn prune(&self, files: Vec<DataFile>) -> Result<Vec<DataFile>> {
        if self.keeps_all() {
            return Ok(files);
        }
        let mut kept = Vec::new();
        for run in files.chunk_by(|a, b| a.file.partition_values == b.file.partition_values) {
            if self.passes(&run[0].file.partition_values)? {
                kept.extend_from_slice(run);
            }
        }
        Ok(kept)
    }

    /// Whether `values`, which are of the leading columns, pass each filter that needs no more.
    fn passes(&self, values: &[ScalarValue]) -> Result<bool> {
        let column = |index: usize| match values.get(index) {
            Some(value) => value.to_array(),
            None => ScalarValue::try_new_null(self.schema.field(index).data_type())?.to_array(),
        };
        let columns = (0..self.schema.fields().len()).map(column);
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        let columns = columns.collect::<Result<_>>()?;
        let row = RecordBatch::try_new_with_options(self.schema.clone(), columns, &one_row)?;
        for (_, filter) in self.filters.iter().filter(|it| it.0 <= values.len()) {
            let verdict = filter.evaluate(&row)?.into_array(1)?;
            if as_boolean_array(&verdict)?.true_count() == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
