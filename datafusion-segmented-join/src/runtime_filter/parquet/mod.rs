//! Moves very selective filters into a Parquet scan, which then decodes other columns only for the
//! rows that pass. Thresholds go there too, to prune it.

mod in_key_set;
mod pruning_only;

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::datasource::physical_plan::{FileScanConfig, FileScanConfigBuilder, FileSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{
    DynamicFilterTracking, PhysicalExprRef, conjunction, conjunction_opt, split_conjunction,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_datasource_parquet::source::ParquetSource;

use in_key_set::InKeySet;
use pruning_only::PruningOnly;

use super::{Filter, Publisher, filtered_column};
use crate::float_bounds::hide_float_terms;

/// Skipping rows is slower than decoding them, unless at most this share is left.
const MAX_SHARE: f64 = 0.1;
/// Testing keys costs time, so a scan of few columns needs a more selective filter.
const SHARE_PER_SPARED_COLUMN: f64 = 0.025;

fn as_parquet(node: &Arc<dyn ExecutionPlan>) -> Option<(&FileScanConfig, &ParquetSource)> {
    let scan = node.downcast_ref::<DataSourceExec>()?;
    let (config, source) = scan.downcast_to_file_source()?;
    // A filtered scan fetches the key, and then the other columns. On a remote store those round trips
    // take longer than the decoding that they spare.
    let is_local = config.object_store_url == ObjectStoreUrl::local_filesystem();
    (is_local && node.fetch().is_none() && node.schema().fields().len() > 1)
        .then_some((config, source))
}

pub fn can_filter(node: &Arc<dyn ExecutionPlan>) -> bool {
    as_parquet(node).is_some()
}

/// A limit counts the rows that the scan would have read, and a virtual column may number them.
fn as_prunable(node: &Arc<dyn ExecutionPlan>) -> Option<(&FileScanConfig, &ParquetSource)> {
    let scan = node.downcast_ref::<DataSourceExec>()?;
    let (config, source) = scan.downcast_to_file_source::<ParquetSource>()?;
    (node.fetch().is_none() && source.table_schema().virtual_columns().is_empty())
        .then_some((config, source))
}

pub fn can_prune(node: &Arc<dyn ExecutionPlan>) -> bool {
    as_prunable(node).is_some()
}

/// `node` with the thresholds among `filters` in its predicate, if there are any.
pub fn pruned(
    node: &Arc<dyn ExecutionPlan>,
    filters: &[Filter],
    joins: &Arc<Publisher>,
) -> Option<Arc<dyn ExecutionPlan>> {
    let (config, source) = as_prunable(node)?;
    let tests = filters.iter().filter_map(|filter| {
        let table = source.table_schema().table_schema();
        let column = filtered_column(&source.projection()?.as_ref()[filter.column].expr, table)?;
        joins.threshold(filter.id)?.test(column, table)
    });
    let predicate = conjunction(source.filter().into_iter().chain([conjunction_opt(tests)?]));
    let predicate = hide_float_terms(predicate, source.table_schema().file_schema());
    let source = Arc::new(source.with_predicate(predicate));
    let config = FileScanConfigBuilder::from(config.clone()).with_source(source);
    Some(DataSourceExec::from_data_source(config.build()))
}

/// `node` with the filters inside it, if its statistics say that they leave few rows.
pub fn filtered(
    node: &Arc<dyn ExecutionPlan>,
    filters: &[Filter],
    joins: &Arc<Publisher>,
) -> Option<Arc<dyn ExecutionPlan>> {
    let (config, source) = as_parquet(node)?;
    // A pruning predicate that still changes, as that of a top-k sort, prunes while the scan runs. That is left alone.
    let is_changing = |predicate| {
        matches!(
            DynamicFilterTracking::classify(&predicate),
            DynamicFilterTracking::Watching(_)
        )
    };
    if source.filter().is_some_and(is_changing)
        || !source.table_schema().virtual_columns().is_empty()
    {
        return None;
    }
    let statistics = config.statistics();
    let candidates = filters.iter().filter_map(|filter| {
        let column = source.projection()?.as_ref()[filter.column].expr.clone();
        let index = column.downcast_ref::<Column>()?.index();
        let (set, known) = (
            joins.set(filter.id)?,
            statistics.column_statistics.get(index)?,
        );
        let (low, high) = (known.min_value.get_value()?, known.max_value.get_value()?);
        let share = set.share_of(integer(low)?, integer(high)?)?;
        let set = Arc::downgrade(&set);
        Some((share, Arc::new(InKeySet { column, set }) as PhysicalExprRef))
    });
    let mut candidates: Vec<_> = candidates.collect();
    candidates.sort_by(|left, right| left.0.total_cmp(&right.0));

    let pays = |left: f64, tested: usize| {
        let spared = node.schema().fields().len().saturating_sub(tested);
        spared > 0 && left <= MAX_SHARE.min(SHARE_PER_SPARED_COLUMN * spared as f64)
    };
    let (mut left, mut predicates) = (1.0, Vec::new());
    let mut candidates = candidates.into_iter();
    while !pays(left, predicates.len()) {
        let (share, predicate) = candidates.next()?;
        left *= share;
        predicates.push(predicate);
    }
    // A scan that filters rows already is the only one to apply its predicate.
    let only_prunes = !source.table_parquet_options().global.pushdown_filters;
    let own = source.filter();
    let marker = PruningOnly::marker();
    let own = own
        .iter()
        .flat_map(split_conjunction)
        .map(|part| match only_prunes {
            true => PruningOnly::of(part, &marker),
            false => part.clone(),
        });
    let predicate = conjunction(predicates.into_iter().chain(own));
    let predicate = hide_float_terms(predicate, source.table_schema().file_schema());
    let source = source.with_predicate(predicate).with_pushdown_filters(true);
    let config = FileScanConfigBuilder::from(config.clone()).with_source(Arc::new(source));
    Some(DataSourceExec::from_data_source(config.build()))
}

fn integer(value: &ScalarValue) -> Option<i64> {
    match value.cast_to(&DataType::Int64) {
        Ok(ScalarValue::Int64(value)) => value,
        _ => None,
    }
}
