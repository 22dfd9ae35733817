//! A subquery's rows for all outer rows at once.

use std::mem::take;
use std::sync::Arc;

use datafusion::common::metadata::FieldMetadata;
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Sort, SortExpr};

use super::build::{self, Names, as_equality, equality, replace};

/// A condition that ties a column to the outer row: `column = outer`.
#[derive(Clone)]
pub(super) struct Key {
    /// An expression of variables alone.
    pub outer: Expr,
    pub column: Expr,
    /// Whether NULL matches NULL. If not, `column` holds no NULL.
    pub is_null_safe: bool,
}

/// What an operator inside a subquery yields. For one outer row, that is `columns` computed from those
/// rows of `plan` that match `keys` and pass `residual`.
///
/// `plan` reads no variable. The expressions may, and are evaluated as late as possible. So `plan` keeps
/// the columns of its inputs wherever it can, and DataFusion prunes them later.
#[derive(Clone, Default)]
pub(super) struct Flat {
    pub plan: LogicalPlan,
    /// What the original operator calls each of `columns`.
    pub names: Vec<Column>,
    pub columns: Vec<Expr>,
    pub keys: Vec<Key>,
    pub residual: Vec<Expr>,
    /// The order that a `LIMIT` above would count in.
    pub order: Vec<SortExpr>,
    /// Each outer row gets exactly one row before `residual` applies: the one that matches `keys`, or
    /// else one of NULLs. This is how an aggregate keeps its row when its group is empty.
    pub is_padded: bool,
    /// For padded rows, conditions beside `keys` that find the one row: those of an as-of join.
    pub first_match: Vec<Expr>,
    /// The domain is joined: every variable is a key, and every row belongs to some outer row.
    pub has_domain: bool,
}

impl Flat {
    /// Rows that are the same for every outer row.
    pub fn new(plan: LogicalPlan, columns: Vec<Expr>) -> Self {
        Self {
            plan,
            columns,
            ..Self::default()
        }
    }

    /// The value of what the original operator calls `name`.
    pub fn lookup(&self, name: &Column) -> Option<Expr> {
        let is_meant = |it: &Column| match (&it.relation, &name.relation) {
            (Some(table), Some(wanted)) => it.name == name.name && table.resolved_eq(wanted),
            (_, wanted) => it.name == name.name && wanted.is_none(),
        };
        let exact = self.names.iter().position(|it| it == name);
        let index = exact.or_else(|| self.names.iter().position(is_meant))?;
        Some(self.columns[index].clone())
    }

    /// Translates an expression over the original operator's output to one over `plan`.
    pub fn resolve(&self, expr: &Expr) -> Result<Expr> {
        let expr = expr.clone().unalias_nested().data;
        replace(expr, |part| self.lookup(part.try_as_col()?))
    }

    pub fn resolve_all(&self, exprs: &[Expr]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.resolve(expr)).collect()
    }

    /// Reads from the key columns what `expr` would read from the outer row, as far as they have it.
    pub fn through_keys(&self, expr: Expr) -> Result<Expr> {
        if self.is_padded || self.keys.is_empty() {
            return Ok(expr);
        }
        replace(expr, |part| {
            let key = self.keys.iter().find(|key| key.outer == *part)?;
            Some(key.column.clone())
        })
    }

    pub fn key_columns(&self) -> Vec<Expr> {
        build::unique(self.keys.iter().map(|key| key.column.clone()).collect())
    }

    pub fn key_conditions(&self) -> Vec<Expr> {
        let condition =
            |key: &Key| equality(key.outer.clone(), key.column.clone(), key.is_null_safe);
        (self.keys.iter().map(condition))
            .chain(self.first_match.iter().cloned())
            .collect()
    }

    pub fn conditions(&self) -> Vec<Expr> {
        [self.key_conditions(), self.residual.clone()].concat()
    }

    pub fn is_correlated(&self) -> bool {
        !self.keys.is_empty() || !self.residual.is_empty() || !self.first_match.is_empty()
    }

    /// Computes `expr`, which reads no variable, into a new column.
    pub fn append(&mut self, expr: Expr, names: &Names) -> Result<Expr> {
        let (aliased, column) = names.alias(expr);
        self.plan = build::extend(take(&mut self.plan), vec![aliased])?;
        Ok(column)
    }

    /// Like [`Self::append`] for each of `exprs` that is not a column already.
    pub fn store(&mut self, exprs: Vec<Expr>, names: &Names) -> Result<Vec<Expr>> {
        let mut computed = Vec::new();
        let stored = exprs.into_iter().map(|expr| match expr {
            Expr::Column(_) => expr,
            _ => {
                let (aliased, column) = names.alias(expr);
                computed.push(aliased);
                column
            }
        });
        let columns = stored.collect();
        self.plan = build::extend(take(&mut self.plan), computed)?;
        Ok(columns)
    }

    /// Keeps the rows that pass `conditions`. Each becomes a filter, a key or a residual.
    pub fn restrict(&mut self, conditions: Vec<Expr>, names: &Names) -> Result<()> {
        if self.is_padded {
            self.residual.extend(conditions);
            return Ok(());
        }
        let mut filters = Vec::new();
        let mut residual = take(&mut self.residual);
        for condition in conditions {
            let condition = self.through_keys(condition)?;
            if !condition.contains_outer() {
                filters.push(condition);
            } else if let Some(mut key) = self.as_key(&condition)? {
                key.column = self.store(vec![key.column], names)?.remove(0);
                if !key.is_null_safe {
                    filters.push(key.column.clone().is_not_null());
                }
                self.keys.push(key);
            } else {
                residual.push(condition);
            }
        }
        // A later key may supply the variable of an earlier condition.
        for condition in residual {
            let condition = self.through_keys(condition)?;
            match condition.contains_outer() {
                true => self.residual.push(condition),
                false => filters.push(condition),
            }
        }
        self.plan = build::filter(take(&mut self.plan), filters)?;
        Ok(())
    }

    fn as_key(&self, condition: &Expr) -> Result<Option<Key>> {
        let Some((a, b, is_null_safe)) = as_equality(condition) else {
            return Ok(None);
        };
        let (outer, inner) = if a.contains_outer() { (a, b) } else { (b, a) };
        let schema = self.plan.schema();
        let is_key = !outer.any_column_refs()
            && inner.any_column_refs()
            && !inner.contains_outer()
            && outer.get_type(schema)? == inner.get_type(schema)?;
        Ok(is_key.then(|| Key {
            outer: outer.clone(),
            column: inner.clone(),
            is_null_safe,
        }))
    }

    /// Makes `exprs` NULL in the rows that an outer join adds in place of this side's. Returns them
    /// changed: only a plain column is NULL there by itself.
    pub fn null_when_unmatched(&mut self, exprs: Vec<Expr>, names: &Names) -> Result<Vec<Expr>> {
        let schema = self.plan.schema().clone();
        let is_plain = |expr: &Expr| expr.try_as_col().is_some_and(|it| schema.has_column(it));
        if exprs.iter().all(is_plain) {
            return Ok(exprs);
        }
        let is_matched = [self.append(datafusion::logical_expr::lit(true), names)?];
        let guarded = exprs.into_iter().map(|expr| match is_plain(&expr) {
            true => expr,
            false => build::only_if(&is_matched, expr),
        });
        Ok(guarded.collect())
    }

    /// The plan of an operator of the outermost query, with the names in `schema`.
    pub fn into_plan(self, schema: &DFSchema) -> Result<LogicalPlan> {
        let columns = self.columns.into_iter().zip(schema.iter());
        let named = columns.map(|(value, (table, field))| {
            if value == Expr::from((table, field)) {
                return value;
            }
            let metadata = Some(FieldMetadata::from(field.as_ref())).filter(|it| !it.is_empty());
            value.alias_qualified_with_metadata(table.cloned(), field.name(), metadata)
        });
        build::project(sorted(self.plan, self.order), named.collect())
    }
}

pub(super) fn sorted(input: LogicalPlan, order: Vec<SortExpr>) -> LogicalPlan {
    if order.is_empty() {
        return input;
    }
    LogicalPlan::Sort(Sort {
        expr: order,
        input: Arc::new(input),
        fetch: None,
    })
}
