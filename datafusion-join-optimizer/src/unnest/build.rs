//! Builds plans and expressions exactly as given. `LogicalPlanBuilder` would resolve names again.

use std::cell::Cell;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, JoinConstraint, JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::{can_hash, conjunction, find_valid_equijoin_key_pair};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Case, Expr, ExprSchemable, Filter, Join, Limit, LogicalPlan, Operator,
    Projection, Subquery, lit,
};

/// Gives each new column a name that no other in the query has, so that none can capture another.
#[derive(Default)]
pub(super) struct Names(Cell<usize>);

impl Names {
    /// A new name that recalls `hint`, for readers of `EXPLAIN`.
    pub fn fresh(&self, hint: &str) -> String {
        self.0.set(self.0.get() + 1);
        let hint = match hint.strip_prefix("__").and_then(|it| it.rsplit_once('_')) {
            Some((stem, _)) => stem,
            None => hint,
        };
        let word = hint
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .next();
        format!("__{}_{}", word.unwrap_or_default(), self.0.get())
    }

    /// `expr` under a new name, and the column that then holds it.
    pub fn alias(&self, expr: Expr) -> (Expr, Expr) {
        let expr = expr.unalias();
        let name = self.fresh(match &expr {
            Expr::Column(column) => &column.name,
            Expr::AggregateFunction(call) => call.func.name(),
            Expr::WindowFunction(call) => call.fun.name(),
            _ => "value",
        });
        (expr.alias(&name), column(name))
    }

    pub fn alias_all(&self, exprs: impl IntoIterator<Item = Expr>) -> (Vec<Expr>, Vec<Expr>) {
        exprs.into_iter().map(|expr| self.alias(expr)).unzip()
    }
}

pub(super) fn column(name: impl Into<String>) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

pub(super) fn columns_of(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().iter().map(Expr::from).collect()
}

pub(super) fn project(input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs, Arc::new(input)).map(LogicalPlan::Projection)
}

/// `input` with more columns.
pub(super) fn extend(input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    if exprs.is_empty() {
        return Ok(input);
    }
    let columns = columns_of(&input);
    project(input, [columns, exprs].concat())
}

pub(super) fn filter(input: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(conditions) {
        Some(all) => Filter::try_new(all, Arc::new(input)).map(LogicalPlan::Filter),
        None => Ok(input),
    }
}

pub(super) fn aggregate(
    input: LogicalPlan,
    groups: Vec<Expr>,
    calls: Vec<Expr>,
) -> Result<LogicalPlan> {
    if groups.is_empty() && calls.is_empty() {
        return Ok(first_row(project(input, Vec::new())?));
    }
    Aggregate::try_new(Arc::new(input), unique(groups), calls).map(LogicalPlan::Aggregate)
}

pub(super) fn first_row(input: LogicalPlan) -> LogicalPlan {
    LogicalPlan::Limit(Limit {
        skip: None,
        fetch: Some(Box::new(lit(1_i64))),
        input: Arc::new(input),
    })
}

/// A join in which every `=` and `IS NOT DISTINCT FROM` between the sides is a hash key.
///
/// A join has one NULL rule for all its keys. Where they differ, NULLs match and a filter keeps them
/// out of the `=` keys.
pub(super) fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    join_type: JoinType,
    conditions: Vec<Expr>,
) -> Result<LogicalPlan> {
    let (mut on, mut rest, mut not_null) = (Vec::new(), Vec::new(), Vec::new());
    let mut null_equality = NullEquality::NullEqualsNothing;
    for condition in unique(conditions) {
        let Some((l, r, is_null_safe)) = hash_key(&condition, &left, &right)? else {
            rest.push(condition);
            continue;
        };
        if l.nullable(left.schema())? && r.nullable(right.schema())? {
            match is_null_safe {
                true => null_equality = NullEquality::NullEqualsNull,
                false => not_null.push(r.clone().is_not_null()),
            }
        }
        on.push((l, r));
    }
    if null_equality == NullEquality::NullEqualsNull {
        rest.extend(not_null);
    }
    Ok(LogicalPlan::Join(Join::try_new(
        Arc::new(left),
        Arc::new(right),
        on,
        conjunction(rest),
        join_type,
        JoinConstraint::On,
        null_equality,
        false,
    )?))
}

/// The left and right key that `condition` compares, and whether NULLs match.
pub(super) fn hash_key(
    condition: &Expr,
    left: &LogicalPlan,
    right: &LogicalPlan,
) -> Result<Option<(Expr, Expr, bool)>> {
    let Some((a, b, is_null_safe)) = as_equality(condition) else {
        return Ok(None);
    };
    let Some((l, r)) = find_valid_equijoin_key_pair(a, b, left.schema(), right.schema())? else {
        return Ok(None);
    };
    let is_key = can_hash(&l.get_type(left.schema())?) && !condition.is_volatile();
    Ok(is_key.then_some((l, r, is_null_safe)))
}

/// The sides of an equality, and whether NULLs match.
pub(super) fn as_equality(expr: &Expr) -> Option<(&Expr, &Expr, bool)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else {
        return None;
    };
    let is_null_safe = *op == Operator::IsNotDistinctFrom;
    (is_null_safe || *op == Operator::Eq).then_some((left, right, is_null_safe))
}

pub(super) fn equality(left: Expr, right: Expr, is_null_safe: bool) -> Expr {
    let op = match is_null_safe {
        true => Operator::IsNotDistinctFrom,
        false => Operator::Eq,
    };
    datafusion::logical_expr::binary_expr(left, op, right)
}

pub(super) fn case(branches: Vec<(Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    let boxed = |(when, then)| (Box::new(when), Box::new(then));
    let branches = branches.into_iter().map(boxed).collect();
    Expr::Case(Case::new(None, branches, otherwise.map(Box::new)))
}

/// `value` where all of `conditions` hold, and NULL elsewhere.
pub(super) fn only_if(conditions: &[Expr], value: Expr) -> Expr {
    match conjunction(conditions.iter().cloned()) {
        Some(all) => case(vec![(all, value)], None),
        None => value,
    }
}

/// Replaces each largest part of `expr` for which `replacement` has one.
pub(super) fn replace(expr: Expr, replacement: impl Fn(&Expr) -> Option<Expr>) -> Result<Expr> {
    use datafusion::common::tree_node::TreeNodeRecursion::Jump;
    expr.transform_down(|part| {
        Ok(match replacement(&part) {
            Some(new) => Transformed::new(new, true, Jump),
            None => Transformed::no(part),
        })
    })
    .data()
}

/// Replaces each of `old` in `expr` with its counterpart in `new`.
pub(super) fn substitute(expr: Expr, old: &[Expr], new: &[Expr]) -> Result<Expr> {
    replace(expr, |part| {
        Some(new[old.iter().position(|it| it == part)?].clone())
    })
}

/// The columns that `exprs` read, in a fixed order.
pub(super) fn columns_in<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<Column> {
    let columns = exprs.into_iter().flat_map(Expr::column_refs);
    let mut columns: Vec<_> = columns.cloned().collect();
    columns.sort();
    columns.dedup();
    columns
}

pub(super) fn unique(exprs: Vec<Expr>) -> Vec<Expr> {
    let mut seen = datafusion::common::HashSet::new();
    let is_new = |expr: &Expr| seen.insert(expr.clone());
    exprs.into_iter().filter(is_new).collect()
}

/// Whether `test` holds for a part of `expr`, not counting the plans of its subqueries.
pub(super) fn any_part(expr: &Expr, mut test: impl FnMut(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).unwrap_or(true)
}

pub(super) fn contains_subquery(expr: &Expr) -> bool {
    any_part(expr, |part| subquery_of(part).is_some())
}

pub(super) fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        _ => None,
    }
}

pub(super) fn subquery_of_mut(expr: &mut Expr) -> Option<&mut Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&mut test.subquery),
        Expr::InSubquery(test) => Some(&mut test.subquery),
        Expr::SetComparison(test) => Some(&mut test.subquery),
        _ => None,
    }
}
