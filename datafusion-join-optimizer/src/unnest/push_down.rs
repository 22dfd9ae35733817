//! Pushes a dependent join through each kind of operator.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, internal_datafusion_err, not_impl_err};
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::utils::{split_binary, split_conjunction};
use datafusion::logical_expr::{Distinct, Expr, Filter, LogicalPlan, Operator, Unnest};

use super::build::{self, any_part, columns_of, contains_subquery};
use super::flat::Flat;
use super::{Unnester, any_node, shared, simple};

/// A select-list expression with more nodes than this is computed at once. Smaller ones are written
/// out wherever they are used, which nested selects could otherwise double at each level.
const MAX_INLINED_NODES: usize = 64;

impl Unnester<'_> {
    /// The rows of `plan` for every outer row.
    pub(super) fn flatten(&self, plan: &LogicalPlan) -> Result<Flat> {
        match self.is_correlated(plan)? {
            true => self.push_down(plan),
            false => self.leaf(plan.clone()),
        }
    }

    pub(super) fn is_correlated(&self, plan: &LogicalPlan) -> Result<bool> {
        if self.domain.variables.is_empty() {
            return Ok(false);
        }
        let is_variable = |part: &Expr| self.domain.variables.contains(part);
        let work_table = self.domain.work_table.borrow();
        let work_table = work_table.as_ref().map(|(name, _)| name.as_str());
        any_node(plan, |node| {
            let mut exprs = node.expressions().into_iter();
            exprs.any(|expr| any_part(&expr, is_variable))
                || work_table.is_some() && shared::work_table_name(node).as_deref() == work_table
        })
    }

    /// An input that reads no variable. Inside a subquery its columns get new names, since the outer
    /// query may read the same table. So does one that a mark join's column would clash with.
    fn leaf(&self, plan: LogicalPlan) -> Result<Flat> {
        let plan = self.rewrite(plan)?.data;
        let (names, columns) = (plan.schema().columns(), columns_of(&plan));
        let must_rename = self.domain.is_subquery || names.iter().any(|it| it.name == "mark");
        let flat = if must_rename && !columns.is_empty() {
            let (aliased, columns) = self.names.alias_all(columns);
            Flat::new(build::project(plan, aliased)?, columns)
        } else {
            Flat::new(plan, columns)
        };
        Ok(Flat { names, ..flat })
    }

    #[recursive::recursive]
    pub(super) fn push_down(&self, plan: &LogicalPlan) -> Result<Flat> {
        let flat = match plan {
            LogicalPlan::Filter(filter) => self.filter_node(filter)?,
            LogicalPlan::Join(join) => self.join(join)?,
            LogicalPlan::Union(union) => self.union(union)?,
            LogicalPlan::Values(values) => self.values(values)?,
            LogicalPlan::RecursiveQuery(query) => self.recursive_query(query)?,
            LogicalPlan::TableScan(scan) if shared::work_table_name(plan).is_some() => {
                self.work_table(scan)?
            }
            LogicalPlan::Limit(limit) => self.limit_node(limit)?,
            _ => match plan.inputs()[..] {
                [input] => return self.unary(plan, self.flatten(input)?),
                _ => return unsupported(plan),
            },
        };
        let names = plan.schema().columns();
        Ok(Flat { names, ..flat })
    }

    /// Applies `plan`'s own operator to `input`.
    pub(super) fn unary(&self, plan: &LogicalPlan, mut input: Flat) -> Result<Flat> {
        match plan {
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Repartition(_) => {}
            LogicalPlan::Projection(select) => self.select(&mut input, &select.expr)?,
            LogicalPlan::Aggregate(aggregate) => input = self.aggregate(input, aggregate)?,
            LogicalPlan::Distinct(Distinct::All(_)) => input = self.distinct(input)?,
            LogicalPlan::Distinct(Distinct::On(on)) => self.distinct_on(&mut input, on)?,
            LogicalPlan::Window(window) => self.window(&mut input, window)?,
            LogicalPlan::Sort(sort) => self.sort(&mut input, sort)?,
            LogicalPlan::Unnest(unnest) => self.unnest(&mut input, unnest)?,
            _ => return unsupported(plan),
        }
        input.names = plan.schema().columns();
        Ok(input)
    }

    pub(super) fn select(&self, flat: &mut Flat, exprs: &[Expr]) -> Result<()> {
        let mut columns = self.evaluate_all(flat, exprs)?;
        let is_due = |expr: &&mut Expr| expr.is_volatile() || size(expr) > MAX_INLINED_NODES;
        let due: Vec<_> = columns.iter_mut().filter(is_due).collect();
        if !due.is_empty() {
            let exprs = self.localize(flat, due.iter().map(|it| (**it).clone()).collect())?;
            for (column, stored) in due.into_iter().zip(flat.store(exprs, self.names)?) {
                *column = stored;
            }
        }
        flat.columns = columns;
        Ok(())
    }

    fn filter_node(&self, filter: &Filter) -> Result<Flat> {
        let mut conditions = conjuncts(&filter.predicate);
        let mut flat = if self.is_correlated(&filter.input)? {
            self.push_down(&filter.input)?
        } else {
            // Directly above the joins of a FROM list, where DataFusion can push them down.
            let is_plain = |it: &mut Expr| match contains_subquery(it) {
                true => !self.domain.is_subquery && self.is_simple(it, filter),
                false => !it.contains_outer(),
            };
            let plain = conditions.extract_if(.., is_plain).collect();
            self.leaf(build::filter(filter.input.as_ref().clone(), plain)?)?
        };
        let conditions = flat.resolve_all(&conditions)?;
        self.filter(&mut flat, conditions)?;
        Ok(flat)
    }

    fn is_simple(&self, condition: &Expr, filter: &Filter) -> bool {
        let alone = build::filter(filter.input.as_ref().clone(), vec![condition.clone()]);
        let is_ours = alone.and_then(|it| simple::needs_unnesting(&it, self.options));
        matches!(is_ours, Ok(false))
    }

    /// Applies resolved `conditions`, those with a subquery last, so that fewer rows evaluate it.
    pub(super) fn filter(&self, flat: &mut Flat, conditions: Vec<Expr>) -> Result<()> {
        let (mut nested, plain): (Vec<_>, _) = conditions.into_iter().partition(contains_subquery);
        self.restrict(flat, plain)?;
        nested.sort_by_key(Expr::contains_scalar_subquery);
        for condition in nested {
            let rest = self.apply_condition(flat, condition)?;
            self.restrict(flat, rest.into_iter().collect())?;
        }
        Ok(())
    }

    fn restrict(&self, flat: &mut Flat, conditions: Vec<Expr>) -> Result<()> {
        // A pending condition may be evaluated in more than one place.
        let (volatile, stable): (Vec<_>, _) = conditions.into_iter().partition(Expr::is_volatile);
        flat.restrict(stable, self.names)?;
        if volatile.is_empty() {
            return Ok(());
        }
        let volatile = self.localize(flat, volatile)?;
        flat.restrict(volatile, self.names)
    }

    fn unnest(&self, flat: &mut Flat, unnest: &Unnest) -> Result<()> {
        let schema = unnest.input.schema();
        let indices = unnest
            .exec_columns
            .iter()
            .map(|it| schema.index_of_column(it));
        let indices = indices.collect::<Result<Vec<_>>>()?;
        let nested = indices.iter().map(|&i| flat.columns[i].clone()).collect();
        // Unnesting consumes its columns, so it gets copies.
        let (copies, columns) = self.names.alias_all(self.localize(flat, nested)?);
        let columns: Vec<Column> = columns.iter().flat_map(Expr::try_as_col).cloned().collect();
        let first_copy = flat.plan.schema().fields().len();
        let input = build::extend(std::mem::take(&mut flat.plan), copies)?;

        let mut options = unnest.options.clone();
        for level in &mut options.recursions {
            let index = schema.index_of_column(&level.input_column)?;
            if let Some(position) = indices.iter().position(|&i| i == index) {
                level.input_column = columns[position].clone();
                level.output_column = Column::new_unqualified(self.names.fresh("element"));
            }
        }
        let new = Unnest::try_new(Arc::new(input), columns, options)?;
        let mut outputs: Vec<_> = (new.dependency_indices.iter().copied())
            .zip(new.schema.iter().map(Expr::from))
            .collect();
        let columns = unnest.dependency_indices.iter().map(|index| {
            let Some(position) = indices.iter().position(|i| i == index) else {
                return Ok(flat.columns[*index].clone());
            };
            let next = outputs.iter().position(|it| it.0 == first_copy + position);
            let next = next.ok_or_else(|| internal_datafusion_err!("unnest lost a column"))?;
            Ok(outputs.remove(next).1)
        });
        flat.columns = columns.collect::<Result<_>>()?;
        flat.plan = LogicalPlan::Unnest(new);
        Ok(())
    }
}

/// Splits `predicate` at `AND`, and takes out of an `OR` what all its branches require.
pub(super) fn conjuncts(predicate: &Expr) -> Vec<Expr> {
    let factor = |condition: &Expr| {
        let branches = split_binary(condition, Operator::Or).into_iter();
        let branches: Vec<_> = branches.map(split_conjunction).collect();
        let is_common = |part: &&Expr| branches.iter().all(|branch| branch.contains(part));
        let common: Vec<_> = branches[0].iter().copied().filter(is_common).collect();
        if branches.len() == 1 || common.is_empty() || condition.is_volatile() {
            return vec![condition.clone()];
        }
        let rests = branches.iter().map(|branch| {
            let rest = branch.iter().copied().filter(|part| !common.contains(part));
            conjunction(rest.cloned())
        });
        // A branch with nothing left makes the rest of the `OR` true.
        let rest = rests.collect::<Option<Vec<_>>>().and_then(disjunction);
        common.into_iter().cloned().chain(rest).collect()
    };
    let conditions = split_conjunction(predicate);
    conditions.into_iter().flat_map(factor).collect()
}

fn size(expr: &Expr) -> usize {
    let mut nodes = 0;
    let _ = expr.apply(|_| {
        nodes += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    nodes
}

fn unsupported<T>(plan: &LogicalPlan) -> Result<T> {
    let operator = match plan {
        LogicalPlan::Extension(extension) => extension.node.name().to_string(),
        LogicalPlan::TableScan(scan) => format!("the scan of {}", scan.table_name),
        _ => "this kind of statement".to_string(),
    };
    not_impl_err!("a subquery cannot read the outer query's columns in or beneath {operator}")
}
