//! Puts the merged key where a node's expressions meant it.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{
    Column, Result, SchemaError, Spans, get_target_functional_dependencies, plan_err, schema_err,
};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Distinct, Expr, JoinConstraint, LogicalPlan, Operator, Window,
};

use super::scope::{Key, Scope, is_using, key_columns};
use super::wildcard;
use crate::answers::using::REMEDY;
use crate::answers::using::expr_planner::{is_unchecked, unwrapped};

pub fn resolve(mut node: LogicalPlan, scope: &Scope) -> Result<Transformed<LogicalPlan>> {
    let mut is_changed = false;
    let mut implied = Vec::new();
    match &mut node {
        LogicalPlan::Join(join) if is_using(join) => {
            let value = |column: &Column| match scope.key_of(column) {
                Some(key) => key.value.clone(),
                None => Expr::Column(column.clone()),
            };
            // `ON` is planned as a filter. DataFusion would drop the keys of a lateral join.
            let keys = key_columns(join)?.into_iter();
            let equalities = keys.map(|(left, right)| value(left).eq(value(right)));
            join.filter = conjunction(equalities.chain(join.filter.clone()));
            (join.on, join.join_constraint) = (Vec::new(), JoinConstraint::On);
            return Ok(Transformed::yes(node));
        }
        // These name the columns of the projection beneath, which has the same marks.
        LogicalPlan::Sort(_) | LogicalPlan::Repartition(_) => return node.map_expressions(unmark),
        _ if scope.keys.is_empty() => {}
        LogicalPlan::Projection(it) => is_changed = wildcard::reorder(&mut it.expr, scope),
        LogicalPlan::Distinct(Distinct::On(it)) => {
            is_changed = wildcard::reorder(&mut it.select_expr, scope);
        }
        LogicalPlan::Aggregate(it) => implied = implied_groups(it, scope)?,
        _ => {}
    }
    let is_value_list = match &node {
        LogicalPlan::Projection(it) => it.expr.len() == 1,
        other => matches!(other, LogicalPlan::Aggregate(_)),
    };
    let resolver = Resolver {
        scope,
        is_value_list,
    };
    let has_marks = matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_));
    let keeps_names =
        has_marks || matches!(node, LogicalPlan::Projection(_) | LogicalPlan::Distinct(_));
    let mut node = node.map_expressions(|expr| match expr {
        _ if implied.contains(&expr) => Ok(Transformed::no(expr)),
        _ if scope.keys.is_empty() && !is_marked(&expr, has_marks)? => Ok(Transformed::no(expr)),
        _ if keeps_names => resolver.resolve_named(expr),
        _ => resolver.resolve(expr),
    })?;
    node.transformed |= is_changed;
    if node.transformed && !scope.keys.is_empty() {
        node = node.map_data(split_windows)?;
    }
    Ok(node)
}

/// The functions of one node must have equal sort keys, and these may no longer.
fn split_windows(node: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Window(window) = node else {
        return Ok(node);
    };
    let mut plan = Arc::unwrap_or_clone(window.input);
    for function in window.window_expr {
        plan = LogicalPlan::Window(Window::try_new(vec![function], Arc::new(plan))?);
    }
    Ok(plan)
}

fn unmark(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| match expr {
        Expr::Column(column) if is_unchecked(&column) => Ok(Transformed::yes(Expr::Column(
            column.with_spans(Spans::new()),
        ))),
        other => Ok(Transformed::no(other)),
    })
}

fn is_marked(expr: &Expr, may_be_wrapped: bool) -> Result<bool> {
    expr.exists(|it| {
        Ok(it.try_as_col().is_some_and(is_unchecked) || may_be_wrapped && unwrapped(it).is_some())
    })
}

/// The groups that DataFusion may have added because a primary key determines them. They look like a
/// bare name.
fn implied_groups(aggregate: &Aggregate, scope: &Scope) -> Result<Vec<Expr>> {
    let (schema, groups) = (aggregate.input.schema(), &aggregate.group_expr);
    let names: Vec<_> = groups
        .iter()
        .map(|it| it.schema_name().to_string())
        .collect();
    let mut implied = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        let Some((column, key)) = group
            .try_as_col()
            .and_then(|it| Some((it, scope.key_of(it)?)))
        else {
            continue;
        };
        let determined = get_target_functional_dependencies(schema, &names[..index]);
        let position = schema.index_of_column(column)?;
        let is_implied = determined.is_some_and(|it| it.contains(&position));
        let is_repeated = groups.iter().filter(|it| *it == group).count() > 1;
        if key.value == *group || !scope.is_unqualified(column) {
            continue;
        } else if is_repeated || is_implied && key.members[0] == *column {
            return plan_err!("GROUP BY may mean {column} or the merged key here. {REMEDY}");
        } else if is_implied {
            implied.push(group.clone());
        }
    }
    Ok(implied)
}

struct Resolver<'a> {
    scope: &'a Scope,
    /// The node lists groups and aggregates, or the one column of a subquery.
    is_value_list: bool,
}

impl Resolver<'_> {
    /// Resolves an expression whose name the nodes above rely on.
    fn resolve_named(&self, expr: Expr) -> Result<Transformed<Expr>> {
        if let Expr::GroupingSet(_) = expr {
            return expr.map_children(|it| self.resolve_named(it));
        }
        let name = NamePreserver::new_for_projection().save(&expr);
        let resolved = if matches!(&expr, Expr::AggregateFunction(it) if it.func.name() == "grouping")
        {
            expr.map_children(|it| self.resolve_named(it))?
        } else if self.is_value_list {
            self.claim_value(expr)?
                .transform_data(|it| self.resolve(it))?
        } else {
            self.resolve(expr)?
        };
        Ok(resolved.update_data(|it| name.restore(it)))
    }

    /// In `IN (SELECT k FROM ...)`, `GROUP BY k` and `max(k)`, an outer column would make no sense.
    fn claim_value(&self, expr: Expr) -> Result<Transformed<Expr>> {
        match (self.captured(&expr), &expr) {
            (Some(key), _) => Ok(Transformed::yes(Expr::Column(key.members[0].clone()))),
            (_, Expr::Alias(_) | Expr::AggregateFunction(_)) => {
                expr.map_children(|it| self.claim_value(it))
            }
            _ => Ok(Transformed::no(expr)),
        }
    }

    /// The key that `expr` may have meant, if DataFusion found its name ambiguous and so took the
    /// outer query's column.
    fn captured(&self, expr: &Expr) -> Option<&Key> {
        let Expr::OuterReferenceColumn(_, outer) = expr else {
            return None;
        };
        (self.scope.keys.iter()).find(|key| key.members[0].name == outer.name)
    }

    fn resolve(&self, expr: Expr) -> Result<Transformed<Expr>> {
        let done = |expr, is_new| Ok(Transformed::new(expr, is_new, TreeNodeRecursion::Jump));
        let resolved = expr.transform_down(|expr| {
            if let Some(column) = unwrapped(&expr) {
                let value = self.value_of(column)?;
                return done(value.unwrap_or_else(|| Expr::Column(column.clone())), true);
            }
            match &expr {
                Expr::Column(column) => match self.value_of(column)? {
                    Some(value) => done(value, true),
                    None => done(expr, false),
                },
                Expr::BinaryExpr(comparison) => match self.correlation(comparison)? {
                    Some(comparison) => done(comparison, true),
                    None => Ok(Transformed::no(expr)),
                },
                Expr::OuterReferenceColumn(_, outer) if self.captured(&expr).is_some() => {
                    plan_err!(
                        "{} may mean {outer} or the merged key of the subquery's join. {REMEDY}",
                        outer.name
                    )
                }
                _ => Ok(Transformed::no(expr)),
            }
        })?;
        Ok(Transformed::new_transformed(
            resolved.data,
            resolved.transformed,
        ))
    }

    /// `a.k = outer.k` and `k = outer.k`, which have one sensible reading each.
    fn correlation(&self, comparison: &BinaryExpr) -> Result<Option<Expr>> {
        let mut comparison = comparison.clone();
        let BinaryExpr { left, op, right } = &mut comparison;
        let Some(key) = self.captured(left).or(self.captured(right)) else {
            return Ok(None);
        };
        let is_member = |it: &Expr| it.try_as_col().is_some_and(|it| key.members.contains(it));
        if left == right && matches!(op, Operator::Eq | Operator::NotEq) {
            **left = key.value.clone();
        } else if let Some(inner) = [left, right].into_iter().find(|it| is_member(it)) {
            **inner = self.resolve((**inner).clone())?.data;
        } else {
            return Ok(None);
        }
        Ok(Some(Expr::BinaryExpr(comparison)))
    }

    /// The merged key, if `column` stands for one.
    fn value_of(&self, column: &Column) -> Result<Option<Expr>> {
        let key = self.scope.key_of(column);
        if is_unchecked(column) {
            let covers_name = |key: &&Key| {
                let namesakes = self
                    .scope
                    .wildcard
                    .iter()
                    .filter(|it| it.name == column.name);
                namesakes.eq(&key.members[..1])
            };
            return match key.filter(covers_name) {
                Some(key) => Ok(Some(key.value.clone())),
                None => schema_err!(SchemaError::AmbiguousReference {
                    field: Box::new(Column::new_unqualified(&column.name))
                }),
            };
        }
        let key = key.filter(|_| self.scope.is_unqualified(column));
        Ok(key.map(|it| it.value.clone()))
    }
}
