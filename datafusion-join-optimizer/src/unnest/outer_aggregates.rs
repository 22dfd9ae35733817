//! Moves an aggregate of outer columns alone to the query that it belongs to.
//!
//! In `SELECT k, (SELECT sum(o.x) + t.y FROM t) FROM o GROUP BY k`, the sum is over the groups of `o`,
//! and the subquery reads it like a column. DataFusion's planner leaves it in the subquery.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, ExprSchema, Result};
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan};

use super::build::{self, Names, any_part, columns_of, contains_subquery, subquery_of_mut};

pub(super) fn hoist(plan: LogicalPlan, names: &Names) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| hoist_into(node, names))
        .data()
}

/// Whether the aggregate `call` belongs to an enclosing query.
pub(super) fn is_outer(call: &Expr) -> bool {
    call.contains_outer() && !call.any_column_refs() && !contains_subquery(call)
}

/// `call` as the query that it belongs to would write it.
pub(super) fn as_local(call: &Expr) -> Result<Expr> {
    build::replace(call.clone().unalias(), |part| match part {
        Expr::OuterReferenceColumn(_, column) => Some(Expr::Column(column.clone())),
        _ => None,
    })
}

/// Takes the aggregates out of the subqueries of a select list or of `HAVING`.
fn hoist_into(node: LogicalPlan, names: &Names) -> Result<Transformed<LogicalPlan>> {
    let rows = match (&node, grouping_beneath(&node)) {
        (LogicalPlan::Projection(_) | LogicalPlan::Filter(_), Some(groups)) => &groups.input,
        // The select list becomes that of an aggregate without groups.
        (LogicalPlan::Projection(it), None) if !it.expr.iter().any(Expr::any_column_refs) => {
            &it.input
        }
        _ => return Ok(Transformed::no(node)),
    };
    let (rows, output) = (rows.schema().clone(), columns_of(&node));
    let mut calls = Vec::new();
    let mut take_from_subquery = |mut part: Expr| {
        if let Some(subquery) = subquery_of_mut(&mut part) {
            let plan = subquery.subquery.as_ref().clone();
            let plan = plan.transform_up(|inner| match inner {
                LogicalPlan::Aggregate(it) => take_calls(it, &rows, &mut calls, names),
                other => Ok(Transformed::no(other)),
            })?;
            subquery.subquery = Arc::new(plan.data);
        }
        Ok(Transformed::no(part))
    };
    let node = node.map_expressions(|expr| expr.transform_up(&mut take_from_subquery))?;
    if calls.is_empty() {
        return Ok(Transformed::no(node.data));
    }
    let is_grouped = grouping_beneath(&node.data).is_some();
    let node = node.data.map_children(|input| {
        let calls = std::mem::take(&mut calls);
        Ok(Transformed::yes(match is_grouped {
            true => with_calls(input, calls)?,
            false => build::aggregate(input, Vec::new(), calls)?,
        }))
    })?;
    build::project(node.data, output).map(Transformed::yes)
}

/// The aggregate of the same `SELECT` as `node`.
fn grouping_beneath(node: &LogicalPlan) -> Option<&Aggregate> {
    match node.inputs()[..] {
        [LogicalPlan::Aggregate(aggregate)] => Some(aggregate),
        [input @ (LogicalPlan::Filter(_) | LogicalPlan::Window(_))] => grouping_beneath(input),
        _ => None,
    }
}

fn with_calls(plan: LogicalPlan, calls: Vec<Expr>) -> Result<LogicalPlan> {
    if let LogicalPlan::Aggregate(it) = plan {
        let calls = [it.aggr_expr, calls].concat();
        return Aggregate::try_new(it.input, it.group_expr, calls).map(LogicalPlan::Aggregate);
    }
    let plan = plan.map_children(|input| with_calls(input, calls.clone()).map(Transformed::yes))?;
    plan.data.recompute_schema()
}

/// Replaces with outer references the calls that read only `rows`, and adds them to `taken`.
fn take_calls(
    aggregate: Aggregate,
    rows: &DFSchema,
    taken: &mut Vec<Expr>,
    names: &Names,
) -> Result<Transformed<LogicalPlan>> {
    let is_from_elsewhere = |part: &Expr| matches!(part, Expr::OuterReferenceColumn(_, it) if rows.field_from_column(it).is_err());
    let is_ours = |call: &Expr| is_outer(call) && !any_part(call, is_from_elsewhere);
    if !aggregate.aggr_expr.iter().any(is_ours) {
        return Ok(Transformed::no(LogicalPlan::Aggregate(aggregate)));
    }
    let mut output: Vec<_> = aggregate.schema.iter().map(Expr::from).collect();
    let first_call = output.len() - aggregate.aggr_expr.len();
    let mut kept = Vec::new();
    for (call, column) in aggregate.aggr_expr.iter().zip(&mut output[first_call..]) {
        if !is_ours(call) {
            kept.push(call.clone());
            continue;
        }
        let (call, name) = (as_local(call)?, names.fresh("aggregate"));
        let result = Column::new_unqualified(&name);
        let result = Expr::OuterReferenceColumn(call.to_field(rows)?.1, result);
        *column = result.alias(column.qualified_name().1);
        taken.push(call.alias(name));
    }
    let mut input = Arc::unwrap_or_clone(aggregate.input);
    if !kept.is_empty() || !aggregate.group_expr.is_empty() {
        input = build::aggregate(input, aggregate.group_expr, kept)?;
    }
    build::project(input, output).map(Transformed::yes)
}
