//! Replaces the subqueries in an expression with columns of joins.

use std::mem::take;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, Result, plan_err};
use datafusion::functions_aggregate::expr_fn::{count, first_value};
use datafusion::logical_expr::{
    BinaryExpr, Case, Expr, LogicalPlan, Operator, Subquery, binary_expr, lit,
};

use super::build::{self, columns_in, contains_subquery, only_if};
use super::flat::Flat;
use super::quantified::Quantified;
use super::{Unnester, simple, single_row_function};

/// How much of a condition's value matters.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Usage {
    /// True, false and NULL all differ.
    Value,
    /// NULL counts as false.
    Truth,
    /// Rows are dropped unless it is true, so a semi or anti join may drop them.
    Filter,
}

/// The conditions under which a row evaluates part of an expression.
#[derive(Clone, Default)]
pub(super) struct Guard {
    /// From `CASE` and `coalesce`. Without these, nothing at all is computed from the part.
    pub skipping: Vec<Expr>,
    /// Those, and the ones from `AND` and `OR`, whose right side DataFusion may compute and ignore.
    all: Vec<Expr>,
}

impl Guard {
    fn and(&self, condition: Expr, is_skipping: bool) -> Self {
        let mut guard = self.clone();
        // A second evaluation would not agree with the first.
        if !condition.is_volatile() {
            guard
                .skipping
                .extend(is_skipping.then(|| condition.clone()));
            guard.all.push(condition);
        }
        guard
    }
}

impl Unnester<'_> {
    /// Resolves `expr` against `flat`, and joins its subqueries to `flat`.
    pub(super) fn evaluate(&self, flat: &mut Flat, expr: &Expr) -> Result<Expr> {
        let expr = flat.resolve(expr)?;
        self.lower(flat, expr, Usage::Value, &Guard::default())
    }

    pub(super) fn evaluate_all(&self, flat: &mut Flat, exprs: &[Expr]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.evaluate(flat, expr)).collect()
    }

    /// Joins the subqueries of a filter's resolved `condition` to `flat`. Returns what is left to test.
    pub(super) fn apply_condition(&self, flat: &mut Flat, condition: Expr) -> Result<Option<Expr>> {
        let rest = self.lower(flat, condition, Usage::Filter, &Guard::default())?;
        Ok((rest != lit(true)).then_some(rest))
    }

    /// Joins the subqueries of a resolved `expr` to `flat`, and returns `expr` without them.
    #[recursive::recursive]
    pub(super) fn lower(
        &self,
        flat: &mut Flat,
        expr: Expr,
        usage: Usage,
        guard: &Guard,
    ) -> Result<Expr> {
        if !contains_subquery(&expr) {
            return Ok(expr);
        }
        if let Some(test) = Quantified::of(&expr)? {
            return self.quantified(flat, test, usage, guard);
        }
        match expr {
            Expr::ScalarSubquery(subquery) => self.scalar(flat, &subquery, guard),
            Expr::Case(case) => self.case(flat, case, guard),
            Expr::BinaryExpr(BinaryExpr { left, op, right })
                if matches!(op, Operator::And | Operator::Or) =>
            {
                let usage = if usage == Usage::Value {
                    usage
                } else {
                    Usage::Truth
                };
                let left = self.lower(flat, *left, usage, guard)?;
                let is_undecided = match (op, usage) {
                    (Operator::Or, _) => left.clone().is_not_true(),
                    (_, Usage::Value) => left.clone().is_not_false(),
                    _ => left.clone().is_true(),
                };
                let right = self.lower(flat, *right, usage, &guard.and(is_undecided, false))?;
                Ok(binary_expr(left, op, right))
            }
            Expr::ScalarFunction(mut call) if matches!(call.name(), "coalesce" | "nvl") => {
                let mut guard = guard.clone();
                for arg in &mut call.args {
                    *arg = self.lower(flat, take(arg), Usage::Value, &guard)?;
                    guard = guard.and(arg.clone().is_null(), true);
                }
                Ok(Expr::ScalarFunction(call))
            }
            _ => expr
                .map_children(|it| {
                    self.lower(flat, it, Usage::Value, guard)
                        .map(Transformed::yes)
                })
                .data(),
        }
    }

    fn case(&self, flat: &mut Flat, mut case: Case, guard: &Guard) -> Result<Expr> {
        let mut lower = |part: &mut Expr, usage, guard: &Guard| -> Result<()> {
            *part = self.lower(flat, take(part), usage, guard)?;
            Ok(())
        };
        let mut guard = guard.clone();
        if let Some(operand) = &mut case.expr {
            lower(operand, Usage::Value, &guard)?;
        }
        for (when, then) in &mut case.when_then_expr {
            let usage = if case.expr.is_some() {
                Usage::Value
            } else {
                Usage::Truth
            };
            lower(when, usage, &guard)?;
            let is_taken = match &case.expr {
                Some(operand) => operand.as_ref().clone().eq(when.as_ref().clone()),
                None => when.as_ref().clone(),
            };
            lower(then, Usage::Value, &guard.and(is_taken.clone(), true))?;
            guard = guard.and(is_taken.is_not_true(), true);
        }
        if let Some(otherwise) = &mut case.else_expr {
            lower(otherwise, Usage::Value, &guard)?;
        }
        Ok(Expr::Case(case))
    }

    fn scalar(&self, outer: &mut Flat, subquery: &Subquery, guard: &Guard) -> Result<Expr> {
        let width = subquery.subquery.schema().fields().len();
        if width != 1 {
            return plan_err!("a scalar subquery must have one column, but this one has {width}");
        }
        let needs_check = !simple::has_at_most_one_row(&subquery.subquery);
        let inner = self.enter(outer, subquery, &guard.skipping, needs_check)?;
        let mut rows = inner.flatten_subquery(&subquery.subquery)?;
        let value = rows.columns.remove(0);
        if rows.is_padded {
            let conditions = inner.attach_padded(outer, &rows)?;
            return Ok(only_if(&conditions, inner.domain.for_outer_rows(value)?));
        }
        if !needs_check {
            let value = rows.null_when_unmatched(vec![value], self.names)?.remove(0);
            inner.attach(outer, rows.plan.clone(), rows.conditions())?;
            return inner.domain.for_outer_rows(value);
        }

        // The rows are counted for all values of the keys, and checked only where an outer row asks.
        inner.partition(&mut rows, Vec::new())?;
        let read: Vec<_> = columns_in([&value]).into_iter().map(Expr::Column).collect();
        let calls = read.iter().map(|it| first_value(it.clone(), Vec::new()));
        let (calls, mut results) = self.names.alias_all(calls.chain([count(lit(1_i64))]));
        let row_count = results.remove(read.len());
        let plan = build::aggregate(rows.plan.clone(), rows.key_columns(), calls)?;
        inner.attach(outer, plan, rows.conditions())?;
        let value = build::substitute(value, &read, &results)?;
        let value = match value {
            Expr::Column(_) => value,
            _ => only_if(&[row_count.clone().eq(lit(1_i64))], value),
        };
        let value = inner.domain.for_outer_rows(value)?;
        Ok(single_row_function().call(vec![value, only_if(&guard.all, row_count)]))
    }

    /// Like [`Self::flatten`] for a whole subquery. One that is a single row counts as padded.
    pub(super) fn flatten_subquery(&self, plan: &LogicalPlan) -> Result<Flat> {
        let mut flat = self.flatten(plan)?;
        flat.is_padded |= flat.keys.is_empty() && simple::has_exactly_one_row(&flat.plan);
        Ok(flat)
    }

    /// Joins the one row of padded `rows` to each outer row. Returns the conditions under which the
    /// subquery yields that row.
    pub(super) fn attach_padded(&self, outer: &mut Flat, rows: &Flat) -> Result<Vec<Expr>> {
        if !rows.first_match.is_empty() {
            self.domain.release(outer);
            let on = self.domain.all_for_outer_rows(rows.key_conditions())?;
            outer.join_as_of(rows.plan.clone(), on)?;
        } else if !simple::is_unit(&rows.plan) {
            self.attach(outer, rows.plan.clone(), rows.key_conditions())?;
        }
        self.domain.all_for_outer_rows(rows.residual.clone())
    }

    /// Left-joins `rows`, of which each outer row matches at most one.
    pub(super) fn attach(
        &self,
        outer: &mut Flat,
        mut rows: LogicalPlan,
        conditions: Vec<Expr>,
    ) -> Result<()> {
        self.domain.release(outer);
        let mut on = self.domain.all_for_outer_rows(conditions)?;
        if !on.iter().any(|it| reads(it, &rows)) {
            on.push(self.constant_key(outer, &mut rows)?);
        }
        outer.plan = build::join(take(&mut outer.plan), rows, JoinType::Left, on)?;
        Ok(())
    }

    /// A key that every pair matches. It makes a join to one row a hash join, which streams.
    pub(super) fn constant_key(&self, outer: &mut Flat, row: &mut LogicalPlan) -> Result<Expr> {
        let (aliased, column) = self.names.alias(lit(true));
        *row = build::extend(take(row), vec![aliased])?;
        Ok(outer.append(lit(true), self.names)?.eq(column))
    }
}

/// Whether `expr` reads a column of `plan`.
pub(super) fn reads(expr: &Expr, plan: &LogicalPlan) -> bool {
    let columns = expr.column_refs();
    columns.iter().any(|it| plan.schema().has_column(it))
}
