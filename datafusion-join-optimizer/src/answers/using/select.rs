//! Plans a `SELECT` whose `FROM` merges keys. Its other clauses are left to DataFusion.

use std::collections::{HashMap, HashSet};
use std::mem::take;

use datafusion::common::{Column, Result, TableReference, internal_err, not_impl_err, plan_err};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, GroupByExpr, Ident, LimitClause, OrderByKind, Query, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, TableFactor, Value, WildcardAdditionalOptions,
};

use super::from_clause::{self, Joined, column_name};
use super::hidden_keys::{column_of, redirect_references, revealed};
use super::relation_planner::plan_around;
use super::renamed;
use super::syntax::{alone, derived};

pub fn plan(mut query: Query, context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
    let SetExpr::Select(select) = &mut *query.body else {
        return internal_err!("Expected a SELECT, and found {query}");
    };
    let from = from_clause::plan(take(&mut select.from), context)?;
    redirect_references(&mut **select, from.schema(), context);
    redirect_references(&mut query.order_by, from.schema(), context);
    let mut items = Vec::new();
    for item in take(&mut select.projection) {
        items.extend(expand(item, &from, context)?);
    }
    let names = Names {
        from: &from,
        context,
    };
    if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|it| &mut it.kind) {
        for key in keys {
            names.prefer_output_column(&mut key.expr, &items);
        }
    }
    if let GroupByExpr::Expressions(groups, _) = &mut select.group_by {
        names.group_by_coalesced(groups);
    }
    let repeated = names.alias_repeated(&mut items);
    select.projection = items;
    if query.order_by.is_some() {
        // DataFusion drops the sort of a derived table that has no `LIMIT`.
        query.limit_clause.get_or_insert(LimitClause::LimitOffset {
            limit: Some(Expr::value(Value::Null)),
            offset: None,
            limit_by: Vec::new(),
        });
    }
    let plan = plan_around(from.plan, context, |relation| reading(query, relation))?;
    with_true_names(plan, &repeated)
}

fn reading(mut query: Query, relation: TableFactor) -> TableFactor {
    if let SetExpr::Select(select) = &mut *query.body {
        select.from = vec![alone(relation)];
    }
    derived(query, None)
}

/// Spells out the columns of a wildcard.
fn expand(
    item: SelectItem,
    from: &Joined,
    context: &dyn RelationPlannerContext,
) -> Result<Vec<SelectItem>> {
    let (columns, options) = match item {
        SelectItem::Wildcard(options) => (from.visible.clone(), options),
        SelectItem::QualifiedWildcard(
            SelectItemQualifiedWildcardKind::ObjectName(name),
            options,
        ) => {
            let table = context.object_name_to_table_reference(name)?;
            let mut columns = from.schema().columns();
            columns.retain(|it| {
                it.relation
                    .as_ref()
                    .is_some_and(|it| it.resolved_eq(&table))
            });
            if columns.is_empty() {
                return plan_err!("Invalid qualifier {table}");
            }
            (columns, options)
        }
        other => return Ok(vec![other]),
    };
    let mut changes = changes_of(options, context)?;
    let names: Vec<_> = columns.iter().map(|it| revealed(&it.name)).collect();
    if let Some(unknown) = changes.keys().find(|name| !names.contains(name)) {
        return plan_err!("* has no column {unknown} to exclude or replace");
    }
    let items = columns.iter().zip(names).filter_map(|(column, name)| {
        Some(match changes.get_mut(&name) {
            None => SelectItem::UnnamedExpr(spelled(column)),
            Some(value) => SelectItem::ExprWithAlias {
                expr: value.take()?,
                alias: quoted(name),
            },
        })
    });
    Ok(items.collect())
}

/// The columns that a wildcard replaces, with their values, or excludes.
fn changes_of(
    options: WildcardAdditionalOptions,
    context: &dyn RelationPlannerContext,
) -> Result<HashMap<String, Option<Expr>>> {
    if options.opt_rename.is_some() || options.opt_alias.is_some() || options.opt_ilike.is_some() {
        return not_impl_err!("* with RENAME, AS or ILIKE is not supported");
    }
    let mut changes = HashMap::new();
    for item in options.opt_replace.into_iter().flat_map(|it| it.items) {
        changes.insert(context.normalize_ident(item.column_name), Some(item.expr));
    }
    let excluded = match options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => vec![name],
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => Vec::new(),
    };
    for name in &excluded {
        changes.insert(column_name(name, context)?, None);
    }
    if let Some(except) = options.opt_except {
        for name in [except.first_element]
            .into_iter()
            .chain(except.additional_elements)
        {
            changes.insert(context.normalize_ident(name), None);
        }
    }
    Ok(changes)
}

fn spelled(column: &Column) -> Expr {
    let Some(table) = &column.relation else {
        return Expr::Identifier(quoted(column.name.clone()));
    };
    let parts = table.to_vec().into_iter().chain([column.name.clone()]);
    Expr::CompoundIdentifier(parts.map(quoted).collect())
}

fn quoted(name: String) -> Ident {
    Ident::with_quote('"', name)
}

struct Names<'a> {
    from: &'a Joined,
    context: &'a dyn RelationPlannerContext,
}

impl Names<'_> {
    /// The one column of the `FROM` that `expr` names.
    fn column(&self, expr: &Expr) -> Option<Column> {
        let parts = match expr {
            Expr::Identifier(name) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(parts) => parts.as_slice(),
            _ => return None,
        };
        let normalize = |part: &Ident| self.context.normalize_ident(part.clone());
        let column = column_of(&parts.iter().map(normalize).collect::<Vec<_>>())?;
        let found = self.from.schema().qualified_field_from_column(&column);
        found.ok().map(Column::from)
    }

    /// In `SELECT b.k ... ORDER BY k`, the output column comes before the merged key.
    fn prefer_output_column(&self, key: &mut Expr, items: &[SelectItem]) {
        let Expr::Identifier(name) = &*key else {
            return;
        };
        let name = self.context.normalize_ident(name.clone());
        let mut outputs = items.iter().filter_map(|item| match item {
            SelectItem::UnnamedExpr(expr) => {
                self.column(expr).filter(|it| revealed(&it.name) == name)
            }
            _ => None,
        });
        if let (Some(only), None) = (outputs.next(), outputs.next()) {
            *key = spelled(&only);
        }
    }

    /// `GROUP BY a.k, b.k` determines the key of their full join, which may then be selected.
    fn group_by_coalesced(&self, groups: &mut Vec<Expr>) {
        let columns = groups.iter().filter_map(|it| self.column(it));
        let mut grouped: Vec<_> = columns
            .map(|it| Column::new(it.relation, revealed(&it.name)))
            .collect();
        for (key, sources) in &self.from.coalesced {
            if sources.iter().all(|it| grouped.contains(it)) && !grouped.contains(key) {
                grouped.push(key.clone());
                groups.extend(self.from.visible.contains(key).then(|| spelled(key)));
            }
        }
    }

    /// DataFusion refuses to select one thing twice, as `k, a.k` does. Returns the true name behind
    /// each alias of a column.
    fn alias_repeated(&self, items: &mut [SelectItem]) -> HashMap<String, Column> {
        let (mut seen, mut repeated) = (HashSet::new(), HashMap::new());
        for (index, item) in items.iter_mut().enumerate() {
            let SelectItem::UnnamedExpr(expr) = &*item else {
                continue;
            };
            let column = self.column(expr);
            let text = column
                .as_ref()
                .map_or_else(|| expr.to_string(), Column::flat_name);
            let alias = format!("{text}:{index}");
            if !seen.insert(text) {
                repeated.extend(column.map(|column| (alias.clone(), column)));
                let (expr, alias) = (expr.clone(), quoted(alias));
                *item = SelectItem::ExprWithAlias { expr, alias };
            }
        }
        repeated
    }
}

/// Takes hidden names and our aliases out of the result. Equal names differ by their tables.
fn with_true_names(plan: LogicalPlan, repeated: &HashMap<String, Column>) -> Result<LogicalPlan> {
    let columns = plan.schema().columns();
    let mut outputs: Vec<Column> = Vec::new();
    for (index, column) in columns.iter().enumerate() {
        let source = repeated.get(&column.name).unwrap_or(column);
        let mut output = Column::new(source.relation.clone(), revealed(&source.name));
        let is_bare_namesake = |it: &Column| it.relation.is_none() && it.name == output.name;
        if output != *column && columns.iter().any(is_bare_namesake) {
            output = Column::new_unqualified(format!("{}:{index}", output.name));
        } else if outputs.contains(&output) {
            output.relation = Some(TableReference::bare(format!("column{index}")));
        }
        outputs.push(output);
    }
    if outputs == columns {
        return Ok(plan);
    }
    let exprs = columns
        .into_iter()
        .zip(outputs)
        .map(|(from, to)| renamed(from, to));
    LogicalPlanBuilder::from(plan).project(exprs)?.build()
}
