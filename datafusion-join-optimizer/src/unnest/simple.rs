//! Which subqueries DataFusion may keep, and what is known of a subquery's number of rows.
//!
//! DataFusion pulls a subquery's correlated filter up into a join, whatever lies between the two, and
//! then matches columns by name. That is right when nothing but the select list or one aggregate lies
//! between, and the names differ. Its marks are never NULL, which is right when NULL counts as false.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::{can_hash, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, Distinct, Expr, FetchType, Filter, LogicalPlan, Operator, Subquery,
};

use super::any_node;
use super::build::{any_part, contains_subquery, subquery_of};
use super::quantified::row_fields;

/// Whether the operator at the top of `plan` has a subquery that is not simple.
pub(super) fn needs_unnesting(plan: &LogicalPlan, options: &ConfigOptions) -> Result<bool> {
    let runs_scalars = options
        .optimizer
        .enable_physical_uncorrelated_scalar_subquery;
    let is_simple_scalar = |subquery: &Subquery, is_always_evaluated: bool| {
        // Without that option DataFusion joins a scalar subquery, but only in these two operators.
        let is_supported = matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Projection(_));
        subquery.outer_ref_columns.is_empty()
            && subquery.subquery.schema().fields().len() == 1
            && (runs_scalars || is_supported)
            && (is_always_evaluated || has_at_most_one_row(&subquery.subquery))
    };
    let is_simple_value = |expr: &Expr| {
        !any_part(expr, |part| match part {
            Expr::ScalarSubquery(subquery) => !is_simple_scalar(subquery, false),
            _ => subquery_of(part).is_some(),
        })
    };
    Ok(match plan {
        LogicalPlan::Join(join) if matches!(*join.right, LogicalPlan::Subquery(_)) => true,
        LogicalPlan::Filter(filter) => {
            let is_simple_operand = |operand: &Expr| match operand {
                Expr::ScalarSubquery(it) => is_simple_scalar(it, true) || is_keyed_aggregate(it),
                Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.is_numerical_operators() => {
                    [left, right].into_iter().all(|it| match uncast(it) {
                        Expr::ScalarSubquery(it) => {
                            is_simple_scalar(it, true) || is_keyed_aggregate(it)
                        }
                        other => is_simple_value(other),
                    })
                }
                _ => is_simple_value(operand),
            };
            let is_simple = |condition: &Expr| match condition {
                Expr::InSubquery(test) if test.negated => is_simple_not_in(condition, options),
                Expr::BinaryExpr(BinaryExpr { left, op, right }) if !op.is_logic_operator() => {
                    is_simple_operand(uncast(left)) && is_simple_operand(uncast(right))
                }
                Expr::Between(it) => [&it.expr, &it.low, &it.high]
                    .into_iter()
                    .all(|operand| is_simple_operand(uncast(operand))),
                _ => is_simple_test(condition, &is_simple_value),
            };
            !split_conjunction(&filter.predicate)
                .into_iter()
                .all(is_simple)
        }
        LogicalPlan::Values(_) | LogicalPlan::Limit(_) => {
            plan.expressions().iter().any(contains_subquery)
        }
        LogicalPlan::Projection(_)
        | LogicalPlan::Aggregate(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Distinct(_)
        | LogicalPlan::Join(_) => !plan.expressions().iter().all(is_simple_value),
        _ => false,
    })
}

/// `EXISTS` with a key and uncorrelated `IN`, combined by `AND` and `OR`.
#[recursive::recursive]
fn is_simple_test(condition: &Expr, is_simple_value: &dyn Fn(&Expr) -> bool) -> bool {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.is_logic_operator() => {
            is_simple_test(left, is_simple_value) && is_simple_test(right, is_simple_value)
        }
        Expr::Exists(test) => match test.subquery.subquery.as_ref() {
            LogicalPlan::Projection(select) if select.expr.iter().all(is_column_or_literal) => {
                correlated_comparisons(&select.input).is_some_and(|it| it.contains(&Operator::Eq))
            }
            _ => false,
        },
        Expr::InSubquery(test) => {
            !test.negated
                && test.subquery.outer_ref_columns.is_empty()
                && test.expr.any_column_refs()
                && !test.expr.is_volatile()
                && !contains_subquery(&test.expr)
                && row_fields(&test.expr).is_none()
                && has_plain_output(&test.subquery.subquery)
        }
        _ => is_simple_value(condition),
    }
}

/// A column `NOT IN` an uncorrelated list, which DataFusion makes a null-aware hash join.
fn is_simple_not_in(condition: &Expr, options: &ConfigOptions) -> bool {
    let Expr::InSubquery(test) = condition else {
        return false;
    };
    let rows = &test.subquery.subquery;
    // DataFusion's join misses the NULLs that are not in an array's own bitmap.
    let is_key = |data_type: &DataType| {
        can_hash(data_type)
            && !data_type.is_nested()
            && !matches!(data_type, DataType::Null | DataType::Dictionary(..))
    };
    options.optimizer.prefer_hash_join
        && test.subquery.outer_ref_columns.is_empty()
        && uncast(&test.expr).try_as_col().is_some()
        && has_plain_output(rows)
        && rows
            .schema()
            .fields()
            .iter()
            .all(|it| is_key(it.data_type()))
}

/// Whether DataFusion can name the subquery's column, which it does from the top operator.
fn has_plain_output(plan: &LogicalPlan) -> bool {
    let is_named = |expr: &Expr| !matches!(expr, Expr::Alias(alias) if alias.relation.is_some());
    plan.schema().fields().len() == 1
        && matches!(plan.head_output_expr(), Ok(Some(expr))
            if is_named(&expr) && !contains_subquery(&expr) && expr.any_column_refs())
}

/// Arithmetic on aggregates that are NULL for no rows, correlated by equal columns.
fn is_keyed_aggregate(subquery: &Subquery) -> bool {
    let LogicalPlan::Projection(select) = subquery.subquery.as_ref() else {
        return false;
    };
    let LogicalPlan::Aggregate(aggregate) = select.input.as_ref() else {
        return false;
    };
    let is_not_arithmetic = |part: &Expr| match part {
        Expr::BinaryExpr(binary) => !binary.op.is_numerical_operators(),
        Expr::Alias(_) | Expr::Cast(_) => false,
        _ => !is_column_or_literal(part),
    };
    let is_null_for_no_rows = |call: &Expr| match call.clone().unalias() {
        Expr::AggregateFunction(it) => matches!(it.func.name(), "min" | "max" | "sum" | "avg"),
        _ => false,
    };
    let is_arithmetic = |it: &Expr| it.any_column_refs() && !any_part(it, is_not_arithmetic);
    // The correlated columns join the select list.
    let has_own_name = |field: &FieldRef| {
        let inner = aggregate.input.schema();
        !inner.has_column_with_unqualified_name(field.name())
    };
    aggregate.group_expr.is_empty()
        && select.schema.fields().iter().all(has_own_name)
        && select.expr.iter().all(is_arithmetic)
        && (aggregate.aggr_expr.iter()).all(|it| is_null_for_no_rows(it) && is_closed(it))
        && correlated_comparisons(&aggregate.input)
            .is_some_and(|ops| !ops.is_empty() && ops.iter().all(|op| *op == Operator::Eq))
}

/// The operators of the correlated conditions, if `plan` is a filter on an uncorrelated input, and each
/// such condition compares an outer column with an inner one whose name no other inner column has.
fn correlated_comparisons(plan: &LogicalPlan) -> Option<Vec<Operator>> {
    let LogicalPlan::Filter(Filter {
        predicate, input, ..
    }) = plan
    else {
        return None;
    };
    let is_open = |node: &LogicalPlan| node.contains_outer_reference();
    if contains_subquery(predicate) || any_node(input, is_open).ok()? {
        return None;
    }
    let schema = input.schema();
    let is_unambiguous = |inner: &Column, outer: &Column| {
        schema.fields_with_unqualified_name(&inner.name).len() == 1
            && outer.relation.is_some()
            && !schema.has_column(outer)
    };
    let correlated = split_conjunction(predicate).into_iter();
    let correlated = correlated.filter(|condition| condition.contains_outer());
    let comparison = |condition: &Expr| {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else {
            return None;
        };
        let ((Expr::Column(inner), Expr::OuterReferenceColumn(_, outer))
        | (Expr::OuterReferenceColumn(_, outer), Expr::Column(inner))) = (&**left, &**right)
        else {
            return None;
        };
        use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        let is_comparison = matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq);
        (is_comparison && is_unambiguous(inner, outer)).then_some(*op)
    };
    correlated.map(comparison).collect()
}

fn is_column_or_literal(expr: &Expr) -> bool {
    matches!(expr, Expr::Column(_) | Expr::Literal(..))
}

fn is_closed(expr: &Expr) -> bool {
    !expr.contains_outer() && !contains_subquery(expr)
}

fn uncast(expr: &Expr) -> &Expr {
    match expr {
        Expr::Cast(cast) => &cast.expr,
        _ => expr,
    }
}

/// Whether `plan` is one row without columns.
pub(super) fn is_unit(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::EmptyRelation(it) if it.produce_one_row && it.schema.fields().is_empty())
}

pub(super) fn has_exactly_one_row(mut plan: &LogicalPlan) -> bool {
    loop {
        plan = match plan {
            LogicalPlan::Projection(node) => &node.input,
            LogicalPlan::SubqueryAlias(node) => &node.input,
            LogicalPlan::Aggregate(node) => return node.group_expr.is_empty(),
            _ => return is_unit(plan),
        };
    }
}

/// DataFusion's `max_rows` trusts keys that nothing enforces, and takes `SELECT 1` for no row.
pub(super) fn has_at_most_one_row(mut plan: &LogicalPlan) -> bool {
    loop {
        plan = match plan {
            LogicalPlan::Limit(limit)
                if matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(0 | 1)))) =>
            {
                return true;
            }
            LogicalPlan::Limit(node) => &node.input,
            LogicalPlan::Projection(node) => &node.input,
            LogicalPlan::SubqueryAlias(node) => &node.input,
            LogicalPlan::Filter(node) => &node.input,
            LogicalPlan::Sort(node) => &node.input,
            LogicalPlan::Window(node) => &node.input,
            LogicalPlan::Distinct(Distinct::All(input)) => input,
            _ => return has_exactly_one_row(plan),
        };
    }
}

/// Whether a scalar subquery in `expr`, at any depth, may turn out to have two rows.
pub(super) fn can_fail(expr: &Expr) -> Result<bool> {
    Ok(any_part(expr, |part| {
        needs_row_check(part)
            || subquery_of(part).is_some_and(|it| has_row_check(&it.subquery).unwrap_or(true))
    }))
}

/// Like [`can_fail`] for the expressions in `plan`.
pub(super) fn has_row_check(plan: &LogicalPlan) -> Result<bool> {
    any_node(plan, |node| {
        let exprs = node.expressions();
        exprs.iter().any(|expr| any_part(expr, needs_row_check))
    })
}

fn needs_row_check(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarSubquery(it) if !has_at_most_one_row(&it.subquery))
}
