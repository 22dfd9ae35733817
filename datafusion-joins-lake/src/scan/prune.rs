//! Leaves out the files that partitions, buckets or bounds show to hold no wanted row.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, UInt64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::Session;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column as Name, DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_optimizer::pruning::build_pruning_predicate;
use datafusion::physical_plan::metrics::Count;
use datafusion_bucket_join::BucketSpec;
use datafusion_bucket_join::hash::Iceberg;
use datafusion_bucket_join::planning::selected_buckets;

use super::{Chosen, Request};
use crate::snapshot::{Bounds, Buckets, Column, FileSet};

pub(super) fn files_that_may_match<'a>(
    state: &dyn Session,
    sets: &'a [Arc<FileSet>],
    request: &Request,
) -> Result<Vec<Chosen<'a>>> {
    let columns = &request.columns[..];
    let fields: Vec<_> = columns.iter().map(Column::field).collect();
    let schema = Arc::new(Schema::new(fields));
    let names = DFSchema::try_from(schema.clone())?;
    let filters = unnormalize_cols(request.filters.iter().cloned());
    // The filters run again above the scan, which reports what is wrong with one.
    let predicate = conjunction(filters.clone())
        .and_then(|filter| state.create_physical_expr(filter, &names).ok())
        .and_then(|filter| build_pruning_predicate(filter, &schema, &Count::new()));
    let (mut chosen, mut selections) = (Vec::new(), HashMap::new());
    for set in sets {
        let verdicts = predicate
            .as_ref()
            .map(|it| it.prune(&Known { set, columns }));
        let mut may_match = (verdicts.and_then(Result::ok)).unwrap_or(vec![true; set.files.len()]);
        for buckets in &set.buckets {
            let selected = selections.entry((&buckets.key, buckets.count));
            let selected = selected.or_insert_with(|| {
                selected_buckets(&bucket_spec(buckets, columns)?.0, &schema, &filters).ok()?
            });
            if let Some(selected) = selected {
                for (may_match, &number) in may_match.iter_mut().zip(&buckets.numbers) {
                    *may_match &= selected[number as usize];
                }
            }
        }
        let indices = (0..set.files.len()).filter(|&index| may_match[index]);
        chosen.extend(indices.map(|index| Chosen::new(set, index)));
    }
    Ok(chosen)
}

/// The layout and its key, if the table still has that column and bucket joins know its type.
pub(super) fn bucket_spec<'a>(
    buckets: &Buckets,
    columns: &'a [Column],
) -> Option<(BucketSpec, &'a Column)> {
    let key = columns.iter().find(|it| it.key == buckets.key)?;
    let spec = BucketSpec::try_new([&key.mapping.name], buckets.count, Arc::new(Iceberg)).ok()?;
    spec.key_indices(&Schema::new(vec![key.field()])).ok()?;
    Some((spec, key))
}

/// What is known of `column` in the files of `set`, in the column's type.
pub(super) fn bounds(set: &FileSet, column: &Column) -> Option<Bounds> {
    // The formats leave NaN out of their bounds, and SQL sorts it last.
    if column.data_type.is_floating() {
        return None;
    }
    let typed = |values: &ArrayRef| cast(values, &column.data_type).ok();
    if let Some(values) = set.constants.get(&column.key) {
        let nulls = set.files.iter().enumerate();
        let nulls = nulls.map(|(at, file)| {
            if values.is_null(at) {
                file.rows
            } else {
                Some(0)
            }
        });
        return Some(Bounds {
            min: typed(values)?,
            max: typed(values)?,
            nulls: nulls.collect(),
        });
    }
    let Bounds { min, max, nulls } = set.bounds.get(&column.key)?;
    Some(Bounds {
        min: typed(min)?,
        max: typed(max)?,
        nulls: nulls.clone(),
    })
}

struct Known<'a> {
    set: &'a FileSet,
    columns: &'a [Column],
}

impl Known<'_> {
    fn of(&self, name: &Name) -> Option<Bounds> {
        let mut columns = self.columns.iter();
        bounds(self.set, columns.find(|it| it.mapping.name == name.name)?)
    }
}

impl PruningStatistics for Known<'_> {
    fn min_values(&self, name: &Name) -> Option<ArrayRef> {
        Some(self.of(name)?.min)
    }

    fn max_values(&self, name: &Name) -> Option<ArrayRef> {
        Some(self.of(name)?.max)
    }

    fn num_containers(&self) -> usize {
        self.set.files.len()
    }

    fn null_counts(&self, name: &Name) -> Option<ArrayRef> {
        Some(Arc::new(self.of(name)?.nulls))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        let rows = self.set.files.iter().map(|file| file.rows);
        Some(Arc::new(rows.collect::<UInt64Array>()))
    }

    fn contained(&self, _: &Name, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
