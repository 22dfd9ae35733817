//! `ASOF JOIN`, with the meaning that it has in DataFusion 56. See [`first_match`] for its plan.
//!
//! [`first_match`]: datafusion_joins_common::first_match

use datafusion::common::{Column, DFSchema, JoinType, Result, plan_err};
use datafusion::logical_expr::expr_rewriter::normalize_col_with_schemas_and_ambiguity_check;
use datafusion::logical_expr::utils::{find_valid_equijoin_key_pair, split_conjunction};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, Operator};
use datafusion::prelude::DataFrame;
use datafusion_joins_common::first_match::FirstMatch;

/// As-of joins of [`DataFrame`]s. The session needs `datafusion-segmented-join` installed.
pub trait AsOfJoin: Sized {
    /// Keeps every row of `self`, and adds the nearest row of `right` that meets both conditions, or
    /// NULLs if there is none.
    ///
    /// `on` is equalities joined by `AND`. `match_condition` compares a value of each side with `<`,
    /// `<=`, `>` or `>=`. Neither input has to be sorted.
    fn join_asof(self, right: Self, on: Option<Expr>, match_condition: Expr) -> Result<Self>;

    /// [`Self::join_asof`] on keys that have the same name on both sides.
    fn join_asof_using(
        self,
        right: Self,
        using_keys: Vec<Column>,
        match_condition: Expr,
    ) -> Result<Self>;
}

impl AsOfJoin for DataFrame {
    fn join_asof(self, right: Self, on: Option<Expr>, match_condition: Expr) -> Result<Self> {
        let condition = condition([self.schema(), right.schema()], on, match_condition)?;
        let (state, left) = self.into_parts();
        let right = right.into_unoptimized_plan();
        let joined = LogicalPlanBuilder::from(left).join_on(right, JoinType::Left, [condition])?;
        Ok(Self::new(state, joined.build()?))
    }

    fn join_asof_using(
        self,
        right: Self,
        using_keys: Vec<Column>,
        match_condition: Expr,
    ) -> Result<Self> {
        let equality = |key: &Column| {
            let of = |side: &Self| {
                side.schema()
                    .qualified_field_with_unqualified_name(&key.name)
                    .map(Expr::from)
            };
            Ok(of(&self)?.eq(of(&right)?))
        };
        let on = using_keys
            .iter()
            .map(equality)
            .collect::<Result<Vec<_>>>()?;
        self.join_asof(right, on.into_iter().reduce(Expr::and), match_condition)
    }
}

/// The condition of the left join that stands for an as-of join.
pub(crate) fn condition(
    sides: [&DFSchema; 2],
    on: Option<Expr>,
    match_condition: Expr,
) -> Result<Expr> {
    let resolve = |expr| normalize_col_with_schemas_and_ambiguity_check(expr, &[&sides], &[]);
    let (on, match_condition) = (on.map(resolve).transpose()?, resolve(match_condition)?);
    let compares_sides = |expr: &Expr, ops: &[Operator]| -> Result<bool> {
        let Expr::BinaryExpr(it) = expr else {
            return Ok(false);
        };
        let pair = find_valid_equijoin_key_pair(&it.left, &it.right, sides[0], sides[1])?;
        Ok(ops.contains(&it.op) && pair.is_some() && !expr.is_volatile())
    };
    use Operator::{Eq, Gt, GtEq, Lt, LtEq};
    if !compares_sides(&match_condition, &[Lt, LtEq, Gt, GtEq])? {
        return plan_err!(
            "The MATCH_CONDITION of an ASOF JOIN must compare a value of each side with <, <=, > or \
             >=, and be deterministic: {match_condition}"
        );
    }
    for term in on.iter().flat_map(split_conjunction) {
        if !compares_sides(term, &[Eq])? {
            return plan_err!(
                "The ON of an ASOF JOIN takes only deterministic equalities between its two sides, \
                 joined by AND: {term}"
            );
        }
    }
    let nearest = FirstMatch::mark(match_condition, true, &[]);
    Ok(on.into_iter().fold(nearest, |nearest, on| on.and(nearest)))
}
