//! Keeps Parquet scans from trusting the bounds of floats, which leave NaN out.
//!
//! DataFusion would skip a row group that has a matching NaN, answer `max` without it, and read
//! `1, NaN, 1` as the constant 1.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfig, FileScanConfigBuilder, FileSource, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, Column, IsNotNullExpr, IsNullExpr, Literal, lit,
};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, conjunction, split_conjunction};
use datafusion_joins_common::Plan;

/// The rule. It runs before statistics are used, and again once filters are in the scans.
pub fn distrust_in_plan(plan: Plan, _: &ConfigOptions) -> Result<Plan> {
    let rewritten = plan.transform_up(|node| {
        Ok(match node.downcast_ref().and_then(distrust_float_bounds) {
            Some(scan) => Transformed::yes(Arc::new(scan) as Plan),
            None => Transformed::no(node),
        })
    });
    Ok(rewritten?.data)
}

/// The Parquet scan `node`, made to find its NaNs. `None` if it does so already.
pub fn distrust_float_bounds(node: &DataSourceExec) -> Option<DataSourceExec> {
    let (scan, source) = node.downcast_to_file_source::<ParquetSource>()?;
    let schema = scan.file_schema();
    let floats =
        (0..schema.fields().len()).filter(|&it| schema.field(it).data_type().is_floating());
    let floats: Vec<_> = floats.collect();
    if floats.is_empty() {
        return None;
    }
    let mut changed = with_inexact_bounds(scan, &floats);
    if let Some(predicate) = source.filter()
        && let is_retested = !source.table_parquet_options().global.pushdown_filters
        && let hidden = hide(predicate.clone(), schema, is_retested)
        && !Arc::ptr_eq(&hidden, &predicate)
    {
        let scan = changed.unwrap_or_else(|| scan.clone().into());
        changed = Some(scan.with_source(Arc::new(source.with_predicate(hidden))));
    }
    Some(node.clone().with_data_source(Arc::new(changed?.build())))
}

/// `None` if no bound of the `floats` is exact. Every pushdown asks, so that case copies no file.
fn with_inexact_bounds(scan: &FileScanConfig, floats: &[usize]) -> Option<FileScanConfigBuilder> {
    let is_exact = |statistics: &Statistics| {
        let columns = floats
            .iter()
            .filter_map(|&it| statistics.column_statistics.get(it));
        let mut bounds = columns.flat_map(|it| [&it.min_value, &it.max_value]);
        bounds.any(|bound| bound.is_exact() == Some(true))
    };
    let has_exact = |group: &FileGroup| {
        let of_files = group.iter().filter_map(|file| file.statistics.as_deref());
        of_files.chain(group.file_statistics(None)).any(is_exact)
    };
    let statistics = scan.statistics();
    if !is_exact(&statistics) && !scan.file_groups.iter().any(has_exact) {
        return None;
    }
    let loosened = |statistics: &Statistics| {
        let mut statistics = statistics.clone();
        for &index in floats {
            let columns = statistics.column_statistics.get_mut(index).into_iter();
            for bound in columns.flat_map(|it| [&mut it.min_value, &mut it.max_value]) {
                *bound = bound.clone().to_inexact();
            }
        }
        statistics
    };
    let mut groups = Vec::new();
    for group in &scan.file_groups {
        let mut files = group.files().to_vec();
        for statistics in files.iter_mut().flat_map(|it| &mut it.statistics) {
            *statistics = Arc::new(loosened(statistics));
        }
        groups.push(match group.file_statistics(None) {
            Some(statistics) => FileGroup::new(files).with_statistics(loosened(statistics).into()),
            None => FileGroup::new(files),
        });
    }
    let scan = FileScanConfigBuilder::from(scan.clone()).with_file_groups(groups);
    Some(scan.with_statistics(loosened(&statistics)))
}

/// `predicate`, with each term that a NaN could pass in a `CASE`, by which nothing is pruned. The
/// rows must be tested again above the scan.
pub fn hide_float_terms(predicate: PhysicalExprRef, file: &Schema) -> PhysicalExprRef {
    hide(predicate, file, true)
}

/// A scan lets all rows of a row group pass if its bounds do, which is harmless only if `is_retested`.
fn hide(predicate: PhysicalExprRef, file: &Schema, is_retested: bool) -> PhysicalExprRef {
    let terms = split_conjunction(&predicate);
    let is_float = |it: &Column| {
        (file.field_with_name(it.name())).is_ok_and(|it| it.data_type().is_floating())
    };
    let is_bounded = |column: &Column, by: [Operator; 3]| {
        let mut comparisons = terms.iter().filter_map(|it| with_number(it));
        comparisons.any(|(other, operator)| other == column && by.contains(&operator))
    };
    let is_safe = |term: &PhysicalExprRef| {
        use Operator::{Eq, Gt, GtEq, Lt, LtEq};
        let tests_null = (term.is::<IsNullExpr>() || term.is::<IsNotNullExpr>())
            && term.children()[0].is::<Column>();
        // No NaN lies between two numbers, so the other terms may prune too.
        let is_between =
            |it: &Column| is_bounded(it, [Eq, Gt, GtEq]) && is_bounded(it, [Eq, Lt, LtEq]);
        tests_null
            || !Arc::ptr_eq(revealed(term), term)
            || (collect_columns(term).iter())
                .all(|it| !is_float(it) || is_retested && is_between(it))
    };
    if terms.iter().all(|term| is_safe(term)) {
        return predicate;
    }
    conjunction(terms.iter().map(|&term| {
        let case = CaseExpr::try_new(None, vec![(term.clone(), lit(true))], Some(lit(false)));
        match case.ok().filter(|_| !is_safe(term)) {
            Some(case) => Arc::new(case),
            None => term.clone(),
        }
    }))
}

/// The term that `term` hides, or else itself.
pub fn revealed(term: &PhysicalExprRef) -> &PhysicalExprRef {
    let is = |part: &PhysicalExprRef, value: bool| {
        (part.downcast_ref::<Literal>()).is_some_and(|it| *it.value() == value.into())
    };
    match term
        .downcast_ref::<CaseExpr>()
        .map(|it| (it.expr(), it.when_then_expr(), it.else_expr()))
    {
        Some((None, [(inner, then), ..], Some(otherwise)))
            if term.children().len() == 3 && is(then, true) && is(otherwise, false) =>
        {
            inner
        }
        _ => term,
    }
}

/// If `term` compares a column with a float that is no NaN.
fn with_number(term: &PhysicalExprRef) -> Option<(&Column, Operator)> {
    let comparison = term.downcast_ref::<BinaryExpr>()?;
    let is_number = match *comparison.right().downcast_ref::<Literal>()?.value() {
        ScalarValue::Float32(Some(value)) => !value.is_nan(),
        ScalarValue::Float64(Some(value)) => !value.is_nan(),
        _ => false,
    };
    is_number.then_some((comparison.left().downcast_ref()?, *comparison.op()))
}
