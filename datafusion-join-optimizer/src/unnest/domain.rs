//! The values that outer rows give a subquery's variables, and the joins to and from them.

use std::cell::{OnceCell, RefCell};
use std::mem::take;

use datafusion::common::{Column, JoinType, Result, internal_datafusion_err};
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery, lit};

use super::build::{self, columns_in, substitute};
use super::flat::{Flat, Key};
use super::{Unnester, shared, simple};

#[derive(Default)]
pub(super) struct Domain {
    /// False for the outermost query.
    pub is_subquery: bool,
    pub variables: Vec<Expr>,
    /// The column of `outer` that gives each variable its value.
    values: Vec<Expr>,
    outer: LogicalPlan,
    /// Conditions without which an outer row does not evaluate the subquery.
    guard: Vec<Expr>,
    /// The subquery can fail, so the domain must hold no value of a row that is filtered out.
    must_be_exact: bool,
    /// The outer rows themselves stand in for the domain, so nothing is joined back.
    pub is_inline: bool,
    /// The rows to take distinct values from, once they are needed.
    source: OnceCell<LogicalPlan>,
    /// What must replace `outer`, if running that twice could give other rows.
    replacement: RefCell<Option<LogicalPlan>>,
    /// The name of the recursive query that is being unnested, and its work table with the keys added.
    pub work_table: RefCell<Option<(String, Flat)>>,
}

impl Domain {
    /// A plan with the domain's rows, and its column for each variable.
    fn rows(&self, names: &build::Names) -> Result<(LogicalPlan, Vec<Expr>)> {
        if self.is_inline {
            return Ok((self.outer.clone(), self.values.clone()));
        }
        let source = match self.source.get() {
            Some(source) => source,
            None => {
                let source = self.find_source()?;
                self.source.get_or_init(|| source)
            }
        };
        let (aliased, columns) = names.alias_all(self.values.clone());
        let values = build::project(source.clone(), aliased)?;
        Ok((build::aggregate(values, columns.clone(), vec![])?, columns))
    }

    fn find_source(&self) -> Result<LogicalPlan> {
        let needed = columns_in(&self.values);
        let mut source = self.outer.clone();
        while let Some(input) = input_with_same_values(&source, &needed, self.must_be_exact) {
            source = input.clone();
        }
        if !shared::can_run_twice(&source)? {
            source = shared::run_once(self.outer.clone())?;
            self.replacement.replace(Some(source.clone()));
        }
        let is_available = |condition: &&Expr| {
            let has = |column: &&Column| source.schema().has_column(column);
            !condition.contains_outer() && condition.column_refs().iter().all(has)
        };
        let guard = self.guard.iter().filter(is_available).cloned().collect();
        build::filter(source, guard)
    }

    /// `expr` with each variable replaced by its column of the outer rows.
    pub fn for_outer_rows(&self, expr: Expr) -> Result<Expr> {
        substitute(expr, &self.variables, &self.values)
    }

    pub fn all_for_outer_rows(&self, exprs: Vec<Expr>) -> Result<Vec<Expr>> {
        exprs
            .into_iter()
            .map(|it| self.for_outer_rows(it))
            .collect()
    }

    /// Call this when the domain is no longer read, before anything is joined to `outer`.
    pub fn release(&self, outer: &mut Flat) {
        if let Some(plan) = self.replacement.take() {
            outer.plan = plan;
        }
    }
}

/// The input of `plan` that has all its values of `needed`. It spares a domain the joins of the
/// subqueries before, which would double the plan with each.
fn input_with_same_values<'a>(
    plan: &'a LogicalPlan,
    needed: &[Column],
    must_be_exact: bool,
) -> Option<&'a LogicalPlan> {
    let input = match plan {
        LogicalPlan::Projection(select) => {
            let is_kept = |column: &Column| select.expr.contains(&Expr::Column(column.clone()));
            needed.iter().all(is_kept).then_some(&select.input)?
        }
        LogicalPlan::Join(join) => match join.join_type {
            JoinType::Left | JoinType::LeftMark => &join.left,
            JoinType::LeftSemi | JoinType::LeftAnti if !must_be_exact => &join.left,
            _ => return None,
        },
        _ => return None,
    };
    let has_all = needed.iter().all(|it| input.schema().has_column(it));
    has_all.then_some(input)
}

impl Unnester<'_> {
    /// The unnester for a subquery that is evaluated for each row of `outer` that passes `guard`.
    pub(super) fn enter(
        &self,
        outer: &mut Flat,
        subquery: &Subquery,
        guard: &[Expr],
        can_fail: bool,
    ) -> Result<Self> {
        let must_be_exact = can_fail || simple::has_row_check(&subquery.subquery)?;
        self.unpad(outer)?;
        if must_be_exact && outer.is_correlated() {
            self.join_domain(outer)?;
        }
        let variables = subquery.outer_ref_columns.clone();
        let values = variables.iter().map(|it| self.value_of(it, outer));
        let values = values.collect::<Result<_>>()?;
        let values = self.localize(outer, values)?;
        let values = outer.store(values, self.names)?;
        Ok(self.with_domain(Domain {
            is_subquery: true,
            variables,
            values,
            outer: outer.plan.clone(),
            guard: guard.to_vec(),
            must_be_exact,
            ..Domain::default()
        }))
    }

    /// What a variable of a subquery means in the operator that holds the subquery.
    pub(super) fn value_of(&self, variable: &Expr, input: &Flat) -> Result<Expr> {
        let value = match variable {
            _ if self.domain.variables.contains(variable) => Some(variable.clone()),
            Expr::OuterReferenceColumn(_, column) => input.lookup(column),
            _ => None,
        };
        value.ok_or_else(|| internal_datafusion_err!("no query supplies {variable}"))
    }

    /// Settles every condition of `flat` by a join with the domain.
    pub(super) fn join_domain(&self, flat: &mut Flat) -> Result<()> {
        if flat.has_domain || self.domain.variables.is_empty() && !flat.is_padded {
            return Ok(());
        }
        let variables = &self.domain.variables;
        let (domain, columns) = self.domain.rows(self.names)?;
        let on_domain = |conditions: Vec<Expr>| -> Result<Vec<Expr>> {
            let on_domain = |condition| substitute(condition, variables, &columns);
            conditions.into_iter().map(on_domain).collect()
        };
        let keys = on_domain(flat.key_conditions())?;
        let residual = on_domain(take(&mut flat.residual))?;
        let rows = take(&mut flat.plan);
        flat.plan = if simple::is_unit(&rows) {
            build::filter(domain, residual)?
        } else if flat.is_padded {
            build::filter(build::join(domain, rows, JoinType::Left, keys)?, residual)?
        } else {
            build::join(domain, rows, JoinType::Inner, [keys, residual].concat())?
        };
        let keys = variables.iter().zip(columns).map(|(variable, column)| Key {
            outer: variable.clone(),
            column,
            is_null_safe: true,
        });
        flat.keys = keys.collect();
        flat.first_match.clear();
        flat.is_padded = false;
        flat.has_domain = true;
        Ok(())
    }

    /// Makes real the rows that `flat` only implies for its empty groups.
    pub(super) fn unpad(&self, flat: &mut Flat) -> Result<()> {
        match flat.is_padded {
            true => self.join_domain(flat),
            false => Ok(()),
        }
    }

    /// Rewrites `exprs` to read no variable, joining the domain if the keys do not suffice.
    pub(super) fn localize(&self, flat: &mut Flat, exprs: Vec<Expr>) -> Result<Vec<Expr>> {
        self.unpad(flat)?;
        let through_keys = |flat: &Flat| -> Result<Vec<Expr>> {
            let exprs = exprs.iter().cloned();
            exprs.map(|expr| flat.through_keys(expr)).collect()
        };
        let local = through_keys(flat)?;
        if !local.iter().any(Expr::contains_outer) {
            return Ok(local);
        }
        self.join_domain(flat)?;
        through_keys(flat)
    }

    /// Like [`Self::localize`], and leaves no condition but keys. Grouping by the key columns then
    /// keeps the rows of different outer rows apart.
    pub(super) fn partition(&self, flat: &mut Flat, exprs: Vec<Expr>) -> Result<Vec<Expr>> {
        self.unpad(flat)?;
        if flat.residual.iter().any(Expr::any_column_refs) {
            self.join_domain(flat)?;
        }
        let exprs = self.localize(flat, exprs)?;
        // A condition on the outer row alone picks all rows or none.
        for outer in take(&mut flat.residual) {
            let column = flat.append(lit(true), self.names)?;
            flat.keys.push(Key {
                outer,
                column,
                is_null_safe: false,
            });
        }
        Ok(exprs)
    }
}
