//! `ORDER BY ... LIMIT 1`, `min` and `max` under an inequality, as as-of joins.
//!
//! Joining the domain would make every pair that meets the condition, and then drop all but one for
//! each outer row. An as-of join searches for that one.

use std::mem::take;
use std::sync::Arc;

use datafusion::common::{JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, SortExpr};
use datafusion_joins_common::cast::is_lossless;
use datafusion_joins_common::first_match::FirstMatch;

use super::flat::Flat;
use super::{Unnester, build};

impl Unnester<'_> {
    /// Makes `flat` the padded first row in `order` for each outer row, if an as-of join would pay.
    pub(super) fn keep_first_match(
        &self,
        flat: &mut Flat,
        mut order: Vec<SortExpr>,
    ) -> Result<bool> {
        let Some((mut conditions, marked)) = self.searchable_conditions(flat, &order) else {
            return Ok(false);
        };
        let nearest = (order.first()).and_then(|it| sorted_operand(&conditions[marked], it, flat));
        let is_nearest = nearest.is_some();
        if nearest.is_some_and(|operand| *operand == order[0].expr) {
            order.remove(0);
        }
        conditions[marked] = FirstMatch::mark(take(&mut conditions[marked]), is_nearest, &order);
        flat.residual.clear();
        flat.first_match = conditions;
        flat.is_padded = true;
        flat.order.clear();
        Ok(true)
    }

    /// Makes `flat` the padded result of `call`, if that is `min` or `max` and an as-of join would pay.
    pub(super) fn keep_extreme(&self, flat: &mut Flat, call: &Expr) -> Result<bool> {
        let Expr::AggregateFunction(function) = call else {
            return Ok(false);
        };
        let ([value], name @ ("min" | "max"), None) = (
            &function.params.args[..],
            function.func.name(),
            &function.params.filter,
        ) else {
            return Ok(false);
        };
        let schema = flat.plan.schema();
        let order = vec![value.clone().sort(name == "min", false)];
        if self.searchable_conditions(flat, &order).is_none()
            || value.get_type(schema)? != call.get_type(schema)?
            || value.get_type(schema)?.is_nested()
        {
            return Ok(false);
        }
        flat.columns = flat.store(vec![value.clone()], self.names)?;
        self.keep_first_match(flat, order)
    }

    /// The pending conditions and the position of the one to mark, if a search in `order` finds the
    /// first match quickly. Its index takes the bounds on the sort key, and one more.
    fn searchable_conditions(&self, flat: &Flat, order: &[SortExpr]) -> Option<(Vec<Expr>, usize)> {
        let is_plain = !flat.is_padded && !flat.has_domain && !self.domain.is_inline;
        if !is_plain || flat.residual.is_empty() || !order.iter().all(|it| is_local(&it.expr)) {
            return None;
        }
        let conditions: Vec<_> = flat.residual.iter().flat_map(without_between).collect();
        let bounds = || (0..conditions.len()).filter(|&it| is_bound(&conditions[it]));
        let marked = match order.first() {
            None => bounds().next(),
            Some(first) => {
                let on_key = |key: &SortExpr| {
                    bounds().find(|&it| sorted_operand(&conditions[it], key, flat).is_some())
                };
                let only = bounds().next().filter(|_| bounds().count() == 1);
                on_key(first).or_else(|| on_key(&first.reverse())).or(only)
            }
        };
        let marked = marked.filter(|_| has_as_of_joins(self.options))?;
        Some((conditions, marked))
    }
}

impl Flat {
    /// Left-joins `rows` to this plan by an as-of condition, beneath the inner joins that it does not need.
    ///
    /// In `t JOIN q ON q.k = t.k AND q.ts = (SELECT max(ts) ...)` the subquery's value thus becomes a key
    /// of the join. Above it, it would be tested on every pair that agrees on `k`.
    pub(super) fn join_as_of(&mut self, rows: LogicalPlan, on: Vec<Expr>) -> Result<()> {
        self.plan = join_beneath(take(&mut self.plan), rows, on, &mut Vec::new())?;
        Ok(())
    }
}

/// `equal` has the columns that the filters and joins above `plan` require to be equal.
#[recursive::recursive]
fn join_beneath(
    plan: LogicalPlan,
    rows: LogicalPlan,
    on: Vec<Expr>,
    equal: &mut Vec<[Expr; 2]>,
) -> Result<LogicalPlan> {
    let mut learn = |predicate: &Expr| {
        let pairs = split_conjunction(predicate)
            .into_iter()
            .filter_map(build::as_equality);
        let pairs = pairs.filter(|(a, b, _)| a.try_as_col().is_some() && b.try_as_col().is_some());
        equal.extend(pairs.flat_map(|(a, b, _)| [[a.clone(), b.clone()], [b.clone(), a.clone()]]));
    };
    let is_inner = |plan: &LogicalPlan| matches!(plan, LogicalPlan::Join(it) if it.join_type == JoinType::Inner);
    match plan {
        LogicalPlan::Filter(filter) if is_inner(&filter.input) => {
            learn(&filter.predicate);
            let input = join_beneath(Arc::unwrap_or_clone(filter.input), rows, on, equal)?;
            build::filter(input, vec![filter.predicate])
        }
        LogicalPlan::Join(mut join) if join.join_type == JoinType::Inner => {
            join.filter.iter().for_each(&mut learn);
            join.on
                .iter()
                .for_each(|(a, b)| learn(&a.clone().eq(b.clone())));
            for is_left in [true, false] {
                let side = match is_left {
                    true => &mut join.left,
                    false => &mut join.right,
                };
                if let Some(on) = over_input(&on, side, &rows, equal)? {
                    *side = Arc::new(join_beneath(side.as_ref().clone(), rows, on, equal)?);
                    return LogicalPlan::Join(join).recompute_schema();
                }
            }
            build::join(LogicalPlan::Join(join), rows, JoinType::Left, on)
        }
        _ => build::join(plan, rows, JoinType::Left, on),
    }
}

/// `on` in terms of `input` and `rows` alone, if each of its other columns equals one of `input`.
fn over_input(
    on: &[Expr],
    input: &LogicalPlan,
    rows: &LogicalPlan,
    equal: &[[Expr; 2]],
) -> Result<Option<Vec<Expr>>> {
    let is_of = |plan: &LogicalPlan, it: &Expr| {
        it.try_as_col()
            .is_some_and(|it| plan.schema().has_column(it))
    };
    let (mut old, mut new) = (Vec::new(), Vec::new());
    for column in build::columns_in(on).into_iter().map(Expr::Column) {
        if !is_of(input, &column) && !is_of(rows, &column) {
            let Some([_, twin]) = equal.iter().find(|[a, b]| *a == column && is_of(input, b))
            else {
                return Ok(None);
            };
            old.push(column);
            new.push(twin.clone());
        }
    }
    let on = on
        .iter()
        .map(|it| build::substitute(it.clone(), &old, &new));
    on.collect::<Result<_>>().map(Some)
}

fn without_between(condition: &Expr) -> Vec<Expr> {
    match condition {
        Expr::Between(it) if !it.negated => {
            let [value, low, high] = [&it.expr, &it.low, &it.high].map(|it| it.as_ref().clone());
            vec![value.clone().gt_eq(low), value.lt_eq(high)]
        }
        _ => vec![condition.clone()],
    }
}

/// Whether `condition` is an inequality between the subquery's rows and the outer row.
fn is_bound(condition: &Expr) -> bool {
    use Operator::{Gt, GtEq, Lt, LtEq};
    let is_outer = |it: &Expr| it.contains_outer() && !it.any_column_refs();
    let are_sides = |a: &Expr, b: &Expr| is_local(a) && a.any_column_refs() && is_outer(b);
    matches!(condition, Expr::BinaryExpr(BinaryExpr { left, op: Lt | LtEq | Gt | GtEq, right })
        if are_sides(left, right) || are_sides(right, left))
}

fn is_local(expr: &Expr) -> bool {
    !expr.contains_outer() && !expr.is_volatile()
}

/// The operand of `condition` that reads the subquery's rows, if the rows that come nearest to
/// failing it are those that `first` puts first.
fn sorted_operand<'a>(condition: &'a Expr, first: &SortExpr, flat: &Flat) -> Option<&'a Expr> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else {
        return None;
    };
    let (lesser, greater) = match op {
        Operator::Lt | Operator::LtEq => (left, right),
        Operator::Gt | Operator::GtEq => (right, left),
        _ => return None,
    };
    let (local, outer) = if first.asc {
        (greater, lesser)
    } else {
        (lesser, greater)
    };
    let keeps_order = |cast: &Expr, value: &Expr| {
        let [from, to] = [value, cast].map(|it| it.get_type(flat.plan.schema()).ok());
        from.zip(to).is_some_and(|(from, to)| {
            is_lossless(&from, &to) || from.is_numeric() && to.is_floating()
        })
    };
    let is_key = match local.as_ref() {
        operand if *operand == first.expr => true,
        operand @ Expr::Cast(cast) => *cast.expr == first.expr && keeps_order(operand, &cast.expr),
        _ => false,
    };
    (is_key && !outer.any_column_refs()).then_some(local)
}

/// Whether the operator that runs them is installed and on. Its crate lies above this one.
fn has_as_of_joins(options: &ConfigOptions) -> bool {
    let settings = options
        .extensions
        .iter()
        .filter(|(prefix, _)| *prefix == "segmented_join");
    let mut settings = settings.flat_map(|(_, settings)| settings.entries());
    settings.any(|it| it.key.ends_with("enabled") && it.value.as_deref() == Some("true"))
}
