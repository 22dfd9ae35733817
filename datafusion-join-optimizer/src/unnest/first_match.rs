//! `ORDER BY ... LIMIT 1`, `min` and `max` under a condition other than equality, as as-of joins.
//!
//! Joining the domain would make every pair that meets the condition, and then drop all but one for
//! each outer row. An as-of join searches for that one.

use std::mem::take;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, SortExpr};
use datafusion_joins_common::cast::is_lossless;
use datafusion_joins_common::first_match::FirstMatch;

use super::Unnester;
use super::flat::Flat;

impl Unnester<'_> {
    /// Makes `flat` the padded first row in `order` for each outer row, if an as-of join would pay.
    pub(super) fn keep_first_match(
        &self,
        flat: &mut Flat,
        mut order: Vec<SortExpr>,
    ) -> Result<bool> {
        if !self.can_keep_first_match(flat) || !order.iter().all(|it| is_local(&it.expr)) {
            return Ok(false);
        }
        let mut conditions = take(&mut flat.residual);
        let nearest = conditions
            .iter()
            .enumerate()
            .find_map(|(position, condition)| {
                Some((position, sorted_operand(condition, order.first()?, flat)?))
            });
        if nearest.is_some_and(|(_, operand)| *operand == order[0].expr) {
            order.remove(0);
        }
        let is_nearest = nearest.is_some();
        let marked = nearest.map(|(position, _)| position);
        let marked = marked
            .or(conditions.iter().position(Expr::any_column_refs))
            .unwrap_or(0);
        conditions[marked] = FirstMatch::mark(take(&mut conditions[marked]), is_nearest, &order);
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
        if !self.can_keep_first_match(flat)
            || !is_local(value)
            || value.get_type(schema)? != call.get_type(schema)?
            || value.get_type(schema)?.is_nested()
        {
            return Ok(false);
        }
        flat.columns = flat.store(vec![value.clone()], self.names)?;
        self.keep_first_match(flat, vec![value.clone().sort(name == "min", false)])
    }

    fn can_keep_first_match(&self, flat: &Flat) -> bool {
        !flat.is_padded
            && !flat.has_domain
            && !self.domain.is_inline
            && flat.residual.iter().any(Expr::any_column_refs)
            && has_as_of_joins(self.options)
    }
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
