//! Which scans of a shared table can have one run, and which rows that run must compute.

use datafusion::common::Result;
use datafusion::logical_expr::utils::{conjunction, disjunction, merge_schema};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, TableScan};
use datafusion_joins_common::cast::is_infallible;

use super::table::{SharedTable, Sharing};
use super::volatile_ctes::any_expr;
use crate::unnest::any_node;

const INFALLIBLE_FUNCTIONS: &str =
    "btrim coalesce concat date_part date_trunc lower nullif nvl substr upper";

/// Divides the `scans` of `table` into those that share a run.
pub(super) fn by_run(table: &SharedTable, scans: Vec<TableScan>) -> Result<Vec<Vec<TableScan>>> {
    let filters_key = |scan: &TableScan, key: usize| filter_on(scan, key).is_some();
    let keys = || 0..table.key_columns;
    // Together, scans that pick their groups by different keys would need every row.
    let is_cheaper_apart = (scans.iter()).all(|scan| keys().any(|key| filters_key(scan, key)))
        && !keys().any(|key| scans.iter().all(|scan| filters_key(scan, key)));
    // One scan's filter may keep its columns from rows on which they would fail.
    if table.sharing == Sharing::Always || !is_cheaper_apart && !any_node(&table.plan, may_fail)? {
        return Ok(vec![scans]);
    }
    let mut runs: Vec<Vec<TableScan>> = Vec::new();
    for scan in scans {
        let is_alike = |run: &&mut Vec<TableScan>| {
            early_filters(table, &run[0]).eq(early_filters(table, &scan))
        };
        match runs.iter_mut().find(is_alike) {
            Some(run) => run.push(scan),
            None => runs.push(vec![scan]),
        }
    }
    Ok(runs)
}

/// The filters of `scan` that DataFusion could move into the plan of `table`.
fn early_filters<'a>(
    table: &'a SharedTable,
    scan: &'a TableScan,
) -> impl Iterator<Item = &'a Expr> {
    let keys = &table.plan.schema().fields()[..table.key_columns];
    scan.filters.iter().filter(move |filter| {
        let mut columns = filter.column_refs().into_iter();
        keys.is_empty() || columns.all(|column| keys.iter().any(|key| *key.name() == column.name))
    })
}

/// Whether one of `node`'s own expressions fails on some values.
fn may_fail(node: &LogicalPlan) -> bool {
    any_expr(node, |part| match part {
        Expr::Cast(cast) if !cast.expr.any_column_refs() => false,
        Expr::Cast(cast) => {
            let from = cast.expr.get_type(&merge_schema(&node.inputs()));
            !from.is_ok_and(|from| is_infallible(&from, cast.field.data_type()))
        }
        Expr::BinaryExpr(it) => {
            matches!(it.op, Operator::Divide | Operator::Modulo) && it.right.any_column_refs()
        }
        Expr::ScalarFunction(call) => !INFALLIBLE_FUNCTIONS.split(' ').any(|it| it == call.name()),
        _ => false,
    })
}

/// A filter that every row passes which one of `scans` needs.
pub(super) fn common_filter(scans: &[TableScan]) -> Option<Expr> {
    let is_common = |filter: &&Expr| scans.iter().all(|scan| scan.filters.contains(filter));
    let common = scans[0].filters.iter().filter(is_common).cloned();
    let either = (0..scans[0].source.schema().fields().len()).filter_map(|column| {
        let filters = scans.iter().map(|scan| filter_on(scan, column));
        let filters = filters.collect::<Option<Vec<_>>>()?;
        let differ = filters.iter().any(|it| *it != filters[0]);
        disjunction(filters).filter(|_| differ)
    });
    conjunction(common.chain(either))
}

/// The most rows that one of `scans` reads, if each has a limit.
pub(super) fn common_limit(table: &SharedTable, scans: &[TableScan]) -> Option<usize> {
    // Then the scans' limit is only DataFusion's guess, which is wrong for a full join.
    let is_guessed = table.plan.max_rows() == Some(1);
    let limit = |scan: &TableScan| {
        scan.fetch
            .filter(|_| !is_guessed && scan.filters.is_empty())
    };
    (scans.iter()).try_fold(0, |most, scan| Some(limit(scan)?.max(most)))
}

/// The filters of `scan` that compare one column of its table with constants. They cannot fail, so
/// they may meet the rows that only another scan wants.
fn filter_on(scan: &TableScan, column: usize) -> Option<Expr> {
    let schema = scan.source.schema();
    let filters = scan.filters.iter();
    conjunction((filters.filter(|it| is_plain(it, schema.field(column).name()))).cloned())
}

#[recursive::recursive]
fn is_plain(filter: &Expr, name: &str) -> bool {
    let is_column = |it: &Expr| it.try_as_col().is_some_and(|it| it.name == name);
    let is_constant = |it: &Expr| it.as_literal().is_some();
    match filter {
        Expr::BinaryExpr(it) if it.op.is_logic_operator() => {
            is_plain(&it.left, name) && is_plain(&it.right, name)
        }
        Expr::BinaryExpr(it) => {
            use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
            matches!(it.op, Eq | NotEq | Lt | LtEq | Gt | GtEq)
                && is_column(&it.left)
                && is_constant(&it.right)
        }
        Expr::InList(it) => is_column(&it.expr) && it.list.iter().all(is_constant),
        Expr::Like(it) => is_column(&it.expr) && is_constant(&it.pattern),
        Expr::IsNull(it) => is_column(it),
        _ => false,
    }
}
