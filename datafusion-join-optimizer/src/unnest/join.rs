//! Joins: correlated inputs, `LATERAL`, and subqueries in `ON`.

use std::mem::take;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType, NullEquality, Result, not_impl_err};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Subquery, lit};

use super::build::{self, columns_in, contains_subquery, equality, subquery_of};
use super::expression::Usage;
use super::flat::Flat;
use super::push_down::conjuncts;
use super::{Unnester, simple};

impl Unnester<'_> {
    pub(super) fn join(&self, join: &Join) -> Result<Flat> {
        if join.null_aware {
            return not_impl_err!("a null-aware anti join cannot read the outer query's columns");
        }
        let mut left = self.flatten(&join.left)?;
        if let LogicalPlan::Subquery(lateral) = join.right.as_ref() {
            return self.lateral(left, lateral, join);
        }
        let mut right = self.flatten(&join.right)?;
        self.unpad(&mut left)?;
        self.unpad(&mut right)?;
        let on = condition(join, &left, &right)?;
        self.combine(left, right, join.join_type, on)
    }

    fn lateral(&self, mut left: Flat, lateral: &Subquery, join: &Join) -> Result<Flat> {
        use JoinType::{Inner, Left, LeftAnti, LeftMark, LeftSemi};
        if !matches!(
            join.join_type,
            Inner | Left | LeftSemi | LeftAnti | LeftMark
        ) {
            return not_impl_err!(
                "the right side of a RIGHT or FULL join cannot read the columns of its left side"
            );
        }
        let mut inner = self.enter(&mut left, lateral, &[], false)?;
        inner.domain.is_inline = join.join_type == Inner && is_row_by_row(&lateral.subquery);
        let mut right = inner.flatten_subquery(&lateral.subquery)?;
        let is_plain = |it: &Expr| !contains_subquery(it) && !it.is_volatile();
        let is_one_row = right.is_padded
            && (join.join_type == Inner
                || join.join_type == Left && join.filter.iter().all(is_plain));
        if !is_one_row {
            inner.unpad(&mut right)?;
        }
        right.columns = inner.domain.all_for_outer_rows(right.columns)?;
        let mut on = condition(join, &left, &right)?;

        if inner.domain.is_inline && right.has_domain {
            left.plan = right.plan;
        } else if is_one_row {
            on.extend(inner.attach_padded(&mut left, &right)?);
        } else {
            inner.domain.release(&mut left);
            on.extend(inner.domain.all_for_outer_rows(right.conditions())?);
            let rows = Flat::new(right.plan, right.columns);
            let names = right.names;
            return self.combine(left, Flat { names, ..rows }, join.join_type, on);
        }
        left.names.extend(right.names);
        left.order.clear();
        if join.join_type == Inner {
            left.columns.extend(right.columns);
            self.filter(&mut left, on)?;
        } else {
            let columns = right.columns.into_iter();
            left.columns
                .extend(columns.map(|it| build::only_if(&on, it)));
        }
        Ok(left)
    }

    /// Joins two unpadded inputs on resolved conditions.
    fn combine(
        &self,
        mut left: Flat,
        mut right: Flat,
        join_type: JoinType,
        on: Vec<Expr>,
    ) -> Result<Flat> {
        use JoinType::*;
        let (mut left_columns, mut right_columns) = (left.columns.clone(), right.columns.clone());
        // A subquery in `on` may be joined to either side, and looks its variables up there.
        left.names.append(&mut right.names);
        left.columns.append(&mut right.columns);
        (right.names, right.columns) = (left.names.clone(), left.columns.clone());
        left.order.clear();
        right.order.clear();
        if join_type == Inner {
            return self.inner_join(left, right, on);
        }
        let is_mirrored = matches!(join_type, Right | RightSemi | RightAnti | RightMark);
        let join_type = if is_mirrored {
            join_type.swap()
        } else {
            join_type
        };
        if is_mirrored {
            std::mem::swap(&mut left, &mut right);
            std::mem::swap(&mut left_columns, &mut right_columns);
        }
        if join_type == Full {
            self.join_domain(&mut left)?;
            self.join_domain(&mut right)?;
        }
        let mut on = self.evaluate_in_on(&mut left, &mut right, on)?;
        if on.iter().any(contains_subquery) {
            on = self.through_pairs(&mut left, &mut right, join_type, on)?;
        }
        let on = self.localize(&mut left, [right.conditions(), on].concat())?;

        if matches!(join_type, Left | Full) {
            right_columns = right.null_when_unmatched(right_columns, self.names)?;
        } else {
            right_columns.clear();
        }
        if join_type == Full {
            left_columns = left.null_when_unmatched(left_columns, self.names)?;
        }
        if join_type == LeftMark {
            right_columns.push(self.mark_join(&mut left, right.plan.clone(), on)?);
        } else {
            left.plan = build::join(left.plan, right.plan.clone(), join_type, on)?;
        }
        if join_type == Full {
            let either = left.keys.iter().map(|key| {
                let both = vec![key.column.clone(), right.through_keys(key.outer.clone())?];
                Ok(datafusion::functions::core::expr_fn::coalesce(both))
            });
            let either = either.collect::<Result<_>>()?;
            let columns = left.store(either, self.names)?;
            for (key, column) in left.keys.iter_mut().zip(columns) {
                key.column = column;
            }
        }
        left.columns = match is_mirrored && join_type == Left {
            true => [right_columns, left_columns].concat(),
            false => [left_columns, right_columns].concat(),
        };
        Ok(left)
    }

    /// Both sides' conditions stay pending, apart from those that the other side's keys settle.
    fn inner_join(&self, mut left: Flat, mut right: Flat, on: Vec<Expr>) -> Result<Flat> {
        if right.has_domain && !left.has_domain {
            std::mem::swap(&mut left, &mut right);
        }
        let (mut local, mut pending) = (Vec::new(), Vec::new());
        for condition in [right.conditions(), on].concat() {
            let settled = left.through_keys(condition.clone())?;
            match settled.contains_outer() || contains_subquery(&settled) {
                true => pending.push(condition),
                false => local.push(settled),
            }
        }
        left.plan = build::join(left.plan, right.plan, JoinType::Inner, local)?;
        self.filter(&mut left, pending)?;
        Ok(left)
    }

    /// Joins each subquery of `on` that reads only one side to that side. One that can fail waits:
    /// only the pairs that pass the other conditions evaluate it.
    fn evaluate_in_on(
        &self,
        left: &mut Flat,
        right: &mut Flat,
        on: Vec<Expr>,
    ) -> Result<Vec<Expr>> {
        let mut on_one_side = |part: Expr| {
            if subquery_of(&part).is_none() || simple::can_fail(&part)? {
                return Ok(Transformed::no(part));
            }
            let read = self.columns_read(std::slice::from_ref(&part), left)?;
            let has_all =
                |side: &&mut Flat| read.iter().all(|it| side.plan.schema().has_column(it));
            let Some(side) = [&mut *left, &mut *right].into_iter().find(has_all) else {
                return Ok(Transformed::no(part));
            };
            let value = self.lower(side, part, Usage::Value, &Default::default())?;
            Ok(Transformed::new(value, true, TreeNodeRecursion::Jump))
        };
        let on = on.into_iter().map(|it| it.transform_down(&mut on_one_side));
        on.map(|condition| Ok(condition?.data)).collect()
    }

    /// The columns of the joined plans that `exprs` and their subqueries read.
    fn columns_read(&self, exprs: &[Expr], scope: &Flat) -> Result<Vec<Column>> {
        let mut values = exprs.to_vec();
        for expr in exprs {
            expr.apply(|part| {
                for variable in subquery_of(part)
                    .iter()
                    .flat_map(|it| &it.outer_ref_columns)
                {
                    values.push(self.value_of(variable, scope)?);
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(columns_in(&values))
    }

    /// Evaluates `on` in an inner join of the two sides' distinct values, and joins the pairs that pass
    /// to `right`. Returns the conditions that then match `left` to it.
    fn through_pairs(
        &self,
        left: &mut Flat,
        right: &mut Flat,
        join_type: JoinType,
        on: Vec<Expr>,
    ) -> Result<Vec<Expr>> {
        let read = self.columns_read(&on, left)?;
        let distinct = |side: &mut Flat| -> Result<(Flat, Vec<Expr>)> {
            self.join_domain(side)?;
            side.plan = super::shared::for_rereading(take(&mut side.plan))?;
            let own = read.iter().filter(|it| side.plan.schema().has_column(it));
            let own = own.cloned().map(Expr::Column).chain(side.key_columns());
            let columns = build::unique(own.collect());
            let plan = build::aggregate(side.plan.clone(), columns.clone(), Vec::new())?;
            Ok((
                Flat {
                    plan,
                    ..side.clone()
                },
                columns,
            ))
        };
        let (left_values, left_columns) = distinct(left)?;
        let (right_values, right_columns) = distinct(right)?;
        let pairs = self.inner_join(left_values, right_values, on)?;

        let (left_aliased, left_copies) = self.names.alias_all(left_columns.clone());
        let (right_aliased, right_copies) = self.names.alias_all(right_columns.clone());
        let (marker, is_pair) = self.names.alias(lit(true));
        let copied = [left_aliased, right_aliased, vec![marker]].concat();
        let pairs = build::project(pairs.plan, copied)?;
        let same = |columns: Vec<Expr>, copies: Vec<Expr>| -> Vec<Expr> {
            let both = columns.into_iter().zip(copies);
            both.map(|(column, copy)| equality(column, copy, true))
                .collect()
        };
        let keeps_right = match join_type {
            JoinType::Full => JoinType::Left,
            _ => JoinType::Inner,
        };
        let on_right = same(right_columns, right_copies);
        right.plan = build::join(take(&mut right.plan), pairs, keeps_right, on_right)?;
        Ok([same(left_columns, left_copies), vec![is_pair]].concat())
    }
}

/// The conditions of `join`, resolved.
fn condition(join: &Join, left: &Flat, right: &Flat) -> Result<Vec<Expr>> {
    let is_null_safe = join.null_equality == NullEquality::NullEqualsNull;
    let mut on = Vec::new();
    for (l, r) in &join.on {
        on.push(equality(left.resolve(l)?, right.resolve(r)?, is_null_safe));
    }
    let both = Flat {
        names: [left.names.as_slice(), &right.names].concat(),
        columns: [left.columns.as_slice(), &right.columns].concat(),
        ..Flat::default()
    };
    if let Some(filter) = &join.filter {
        on.extend(both.resolve_all(&conjuncts(filter))?);
    }
    Ok(on)
}

/// Whether `plan` reads no table and treats each row by itself, like `unnest(t.list)`. It can then run
/// directly on the outer rows.
fn is_row_by_row(mut plan: &LogicalPlan) -> bool {
    loop {
        if plan.expressions().iter().any(contains_subquery) {
            return false;
        }
        plan = match plan {
            LogicalPlan::Projection(node) => &node.input,
            LogicalPlan::Filter(node) => &node.input,
            LogicalPlan::Unnest(node) => &node.input,
            LogicalPlan::SubqueryAlias(node) => &node.input,
            _ => return simple::is_unit(plan),
        };
    }
}
