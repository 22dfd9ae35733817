//! Decides which query each outer reference belongs to.
//!
//! DataFusion records only a reference's name, and lists on a subquery only the references of its own
//! level. After [`bind`], two references are equal only if they read the same column of the same
//! query, `outer_ref_columns` lists all that a subquery reads from outside, and the right input of a
//! join is a `Subquery` exactly if it reads the left.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchemaRef, ExprSchema, Result, Spans, plan_err};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Sort, Subquery};
use datafusion_joins_common::cast::is_lossless;

use super::build::{columns_of, project, subquery_of_mut};
use super::outer_aliases::is_unbound;

pub(super) fn bind(plan: LogicalPlan) -> Result<LogicalPlan> {
    Binder::default().plan(plan)
}

/// The columns that one operator offers to the subqueries in it.
struct Scope {
    id: usize,
    schemas: Vec<DFSchemaRef>,
    /// The left input of a join whose right input is not marked as lateral. DataFusion leaves the mark
    /// out if only a subquery inside reads the left, so such a scope is tried after all others.
    is_last_resort: bool,
    /// The references from inside to this scope or beyond.
    free: Vec<Expr>,
    is_read: bool,
}

#[derive(Default)]
struct Binder {
    scopes: Vec<Scope>,
    next_id: usize,
}

impl Binder {
    #[recursive::recursive]
    fn plan(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let plan = match plan {
            LogicalPlan::Subquery(lateral) => {
                return self.plan(Arc::unwrap_or_clone(lateral.subquery));
            }
            LogicalPlan::Join(join) => self.join(join)?,
            plan => plan
                .map_children(|input| self.plan(input).map(Transformed::yes))
                .data()?,
        };
        let mut schemas: Vec<_> = plan.inputs().iter().map(|it| it.schema().clone()).collect();
        match &plan {
            LogicalPlan::Sort(sort) => {
                if let LogicalPlan::Projection(select) = sort.input.as_ref() {
                    schemas.push(select.input.schema().clone());
                }
            }
            // MERGE also offers its target's columns. DataFusion plans its subqueries.
            LogicalPlan::Dml(_) | LogicalPlan::TableScan(_) => return Ok(plan),
            LogicalPlan::Unnest(_) => return Ok(plan),
            _ => {}
        }
        let mut read = Vec::new();
        let plan = plan.map_expressions(|expr| {
            let expr = expr.transform_down(|part| self.check_cast(part))?.data;
            expr.transform_up(|part| self.expr(part, &schemas, &mut read))
        })?;
        match plan.data {
            LogicalPlan::Sort(sort) => select_for_sort(sort, read),
            plan => Ok(plan),
        }
    }

    fn join(&mut self, mut join: Join) -> Result<LogicalPlan> {
        join.left = Arc::new(self.plan(Arc::unwrap_or_clone(join.left))?);
        let is_last_resort = !is_marked_lateral(&join.right);
        let schemas = vec![join.left.schema().clone()];
        let (right, scope) = self.within(schemas, is_last_resort, join.right)?;
        join.right = match scope.is_read {
            false => right,
            true => Arc::new(LogicalPlan::Subquery(Subquery {
                subquery: right,
                outer_ref_columns: scope.free,
                spans: Spans::new(),
            })),
        };
        Ok(LogicalPlan::Join(join))
    }

    /// Binds one node of an expression, and adds to `read` what a subquery reads of `schemas`.
    fn expr(
        &mut self,
        mut expr: Expr,
        schemas: &[DFSchemaRef],
        read: &mut Vec<Column>,
    ) -> Result<Transformed<Expr>> {
        if let Expr::OuterReferenceColumn(_, column) = &expr {
            return match self.reference(column) {
                Some(variable) => Ok(Transformed::yes(variable)),
                None if is_unbound(&expr) => plan_err!(
                    "{column} is neither a field of a struct nor a column of an outer query"
                ),
                None => plan_err!(
                    "a subquery reads {column}, which the outer query does not have at that point: \
                     after GROUP BY or DISTINCT, a subquery can read only the grouped columns"
                ),
            };
        }
        let Some(subquery) = subquery_of_mut(&mut expr) else {
            return Ok(Transformed::no(expr));
        };
        let (plan, scope) = self.within(schemas.to_vec(), false, subquery.subquery.clone())?;
        read.extend(scope.free.iter().filter_map(|variable| match variable {
            Expr::OuterReferenceColumn(field, column) if *field.name() == scope.id.to_string() => {
                Some(column.clone())
            }
            _ => None,
        }));
        subquery.subquery = plan;
        subquery.outer_ref_columns = scope.free;
        Ok(Transformed::yes(expr))
    }

    fn within(
        &mut self,
        schemas: Vec<DFSchemaRef>,
        is_last_resort: bool,
        plan: Arc<LogicalPlan>,
    ) -> Result<(Arc<LogicalPlan>, Scope)> {
        self.next_id += 1;
        self.scopes.push(Scope {
            id: self.next_id,
            schemas,
            is_last_resort,
            free: Vec::new(),
            is_read: false,
        });
        let plan = self.plan(Arc::unwrap_or_clone(plan))?;
        let scope = self.scopes.remove(self.scopes.len() - 1);
        Ok((Arc::new(plan), scope))
    }

    /// The reference to `column` in the nearest scope that has it. Nothing reads the name of a
    /// reference's field, so that holds the scope's id.
    fn reference(&mut self, column: &Column) -> Option<Expr> {
        let find = |is_last_resort: bool| {
            let scopes = self.scopes.iter().enumerate().rev();
            let mut scopes = scopes.filter(|(_, scope)| scope.is_last_resort == is_last_resort);
            scopes.find_map(|(depth, scope)| {
                let mut schemas = scope.schemas.iter();
                let field = schemas.find_map(|schema| schema.field_from_column(column).ok())?;
                let field = field.as_ref().clone().with_name(scope.id.to_string());
                Some((depth, field))
            })
        };
        let (depth, field) = find(false).or_else(|| find(true))?;
        let variable = Expr::OuterReferenceColumn(Arc::new(field), column.clone());
        self.scopes[depth].is_read = true;
        for scope in &mut self.scopes[depth..] {
            if !scope.free.contains(&variable) {
                scope.free.push(variable.clone());
            }
        }
        Some(variable)
    }

    /// `CREATE VIEW` coerces a reference that has no type yet to that of the other operand.
    fn check_cast(&mut self, expr: Expr) -> Result<Transformed<Expr>> {
        if let Expr::Cast(cast) = &expr
            && let Expr::OuterReferenceColumn(_, column) = cast.expr.as_ref()
            && is_unbound(&cast.expr)
            && let Some(Expr::OuterReferenceColumn(field, _)) = self.reference(column)
            && !is_lossless(field.data_type(), cast.field.data_type())
        {
            return plan_err!(
                "{column} starts with the name of a column of the subquery: \
                 give the outer table another alias"
            );
        }
        Ok(Transformed::no(expr))
    }
}

#[recursive::recursive]
fn is_marked_lateral(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Subquery(_) => true,
        LogicalPlan::SubqueryAlias(alias) => is_marked_lateral(&alias.input),
        LogicalPlan::Join(join) => is_marked_lateral(&join.left) || is_marked_lateral(&join.right),
        _ => false,
    }
}

/// Carries through the select list the columns that only a subquery in `ORDER BY` reads.
fn select_for_sort(mut sort: Sort, mut read: Vec<Column>) -> Result<LogicalPlan> {
    read.retain(|column| sort.input.schema().field_from_column(column).is_err());
    read.sort();
    read.dedup();
    let (LogicalPlan::Projection(select), false) = (sort.input.as_ref(), read.is_empty()) else {
        return Ok(LogicalPlan::Sort(sort));
    };
    let output = columns_of(&sort.input);
    let mut wider = select.expr.clone();
    wider.extend(read.into_iter().map(Expr::Column));
    sort.input = Arc::new(project(select.input.as_ref().clone(), wider)?);
    project(LogicalPlan::Sort(sort), output)
}
