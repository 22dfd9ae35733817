//! `UNION ALL`, `VALUES` and recursive queries: every branch carries the same keys.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::{DFSchema, Result, internal_err, not_impl_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{
    EmptyRelation, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, RecursiveQuery, TableScan,
    Union, Values,
};

use super::build::{self, columns_of};
use super::flat::{Flat, Key};
use super::{Unnester, any_node, shared};

impl Unnester<'_> {
    pub(super) fn union(&self, union: &Union) -> Result<Flat> {
        let parts = union.inputs.iter().map(|input| self.flatten(input));
        self.concatenate(parts.collect::<Result<_>>()?)
    }

    pub(super) fn values(&self, values: &Values) -> Result<Flat> {
        let rows = values.values.iter().map(|row| {
            let mut flat = self.unit();
            self.select(&mut flat, row)?;
            for (value, field) in flat.columns.iter_mut().zip(values.schema.fields()) {
                *value = value
                    .clone()
                    .cast_to(field.data_type(), flat.plan.schema())?;
            }
            Ok(flat)
        });
        self.concatenate(rows.collect::<Result<_>>()?)
    }

    /// One row without columns.
    pub(super) fn unit(&self) -> Flat {
        let plan = LogicalPlan::EmptyRelation(EmptyRelation {
            produce_one_row: true,
            schema: Arc::new(DFSchema::empty()),
        });
        Flat::new(plan, Vec::new())
    }

    /// The rows of all `parts`, which have the same types.
    pub(super) fn concatenate(&self, mut parts: Vec<Flat>) -> Result<Flat> {
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        for part in &mut parts {
            part.columns = self.partition(part, part.columns.clone())?;
        }
        let has_same_keys = |part: &Flat| {
            let is_shared = |key: &Key| parts[0].keys.iter().any(|it| it.outer == key.outer);
            part.keys.len() == parts[0].keys.len() && part.keys.iter().all(is_shared)
        };
        if !parts.iter().all(has_same_keys) {
            for part in &mut parts {
                self.join_domain(part)?;
            }
        }
        let mut union = self.layout_like(&parts[0]);
        union.has_domain = parts.iter().all(|part| part.has_domain);
        let inputs = parts
            .into_iter()
            .map(|it| arrange(it, &union).map(Arc::new));
        let inputs = inputs.collect::<Result<_>>()?;
        union.plan = LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?);
        Ok(union)
    }

    /// New names for the columns and keys of `model`. The plan is left to the caller.
    fn layout_like(&self, model: &Flat) -> Flat {
        let fresh = |expr: &Expr| self.names.alias(expr.clone()).1;
        let keys = model.keys.iter().map(|key| Key {
            outer: key.outer.clone(),
            column: fresh(&key.column),
            is_null_safe: true,
        });
        Flat {
            columns: model.columns.iter().map(fresh).collect(),
            keys: keys.collect(),
            has_domain: model.has_domain,
            ..Flat::default()
        }
    }

    /// The work table gains a column for each variable, so one recursion serves all outer rows.
    pub(super) fn recursive_query(&self, query: &RecursiveQuery) -> Result<Flat> {
        let term = |plan: &LogicalPlan| -> Result<Flat> {
            let mut term = self.flatten(plan)?;
            self.join_domain(&mut term)?;
            let columns = term.columns.clone();
            term.columns = self.localize(&mut term, columns)?;
            Ok(term)
        };
        let start = term(&query.static_term)?;
        let mut all = self.layout_like(&start);
        let mut work_table = self.layout_like(&start);
        let start = arrange(start, &all)?;

        let names = [work_table.columns.clone(), work_table.key_columns()].concat();
        let fields = names.iter().zip(start.schema().fields());
        let fields =
            fields.map(|(name, it)| Field::new(name_of(name), it.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let source = provider_as_source(Arc::new(CteWorkTable::new(&query.name, schema)));
        let scan = LogicalPlanBuilder::scan(self.names.fresh("work"), source, None)?.build()?;
        let unqualified = columns_of(&scan).into_iter().zip(&names);
        let unqualified = unqualified.map(|(column, name)| column.alias(name_of(name)));
        work_table.plan = build::project(scan.clone(), unqualified.collect())?;

        let enclosing = (self.domain.work_table).replace(Some((query.name.clone(), work_table)));
        let step = term(&query.recursive_term);
        self.domain.work_table.replace(enclosing);
        let step = arrange(step?, &all)?;
        let is_old_scan = |node: &LogicalPlan| {
            shared::work_table_name(node).as_ref() == Some(&query.name) && *node != scan
        };
        if any_node(&step, is_old_scan)? {
            return not_impl_err!(
                "the recursive query {} reads outer columns, and so cannot read itself in a subquery",
                query.name
            );
        }
        let (start, step) = (Arc::new(start), Arc::new(step));
        let query = RecursiveQuery::try_new(query.name.clone(), start, step, query.is_distinct)?;
        all.plan = LogicalPlan::RecursiveQuery(query);
        Ok(all)
    }

    pub(super) fn work_table(&self, scan: &TableScan) -> Result<Flat> {
        let Some((_, mut table)) = self.domain.work_table.borrow().clone() else {
            return internal_err!("{} is read outside its recursive query", scan.table_name);
        };
        if let Some(projection) = &scan.projection {
            table.columns = projection
                .iter()
                .map(|&i| table.columns[i].clone())
                .collect();
        }
        Ok(table)
    }
}

/// The plan of `part` with exactly the columns and keys of `layout`.
fn arrange(part: Flat, layout: &Flat) -> Result<LogicalPlan> {
    let mut values = part.columns.clone();
    for key in &layout.keys {
        values.push(part.through_keys(key.outer.clone())?);
    }
    let names = [layout.columns.clone(), layout.key_columns()].concat();
    let named = values.into_iter().zip(names);
    let named = named.map(|(value, name)| value.alias(name_of(&name)));
    build::project(part.plan, named.collect())
}

fn name_of(column: &Expr) -> String {
    column.qualified_name().1
}
