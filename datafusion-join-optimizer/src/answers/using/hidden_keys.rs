//! The keys that a merged column hides. Only a name with its table, as `b.k`, still reaches one.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::{Column, DFSchema, TableReference};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, Expr, Ident, Query, Select, SetExpr, TableFactor, VisitorMut,
};

use crate::Syntax;

use super::syntax::for_each_factor;

const SUFFIX: &str = "#using";

pub fn hidden(key: &Column) -> Column {
    Column::new(key.relation.clone(), format!("{}{SUFFIX}", key.name))
}

/// The name of a column or expression as the query spelled it.
pub fn revealed(name: &str) -> String {
    name.replace(SUFFIX, "")
}

/// Points each `b.k` in `syntax` at the hidden key, where `schema` has one for it.
pub fn redirect_references(
    syntax: &mut impl Syntax,
    schema: &DFSchema,
    context: &dyn RelationPlannerContext,
) {
    let scopes = Vec::new();
    syntax.walk(&mut Redirect {
        schema,
        context,
        scopes,
    });
}

/// The column that these parts of a name spell.
pub fn column_of(parts: &[String]) -> Option<Column> {
    let (name, table) = parts.split_last()?;
    let table = match table {
        [] => None,
        [table] => Some(TableReference::bare(&**table)),
        [schema, table] => Some(TableReference::partial(&**schema, &**table)),
        [catalog, schema, table] => Some(TableReference::full(&**catalog, &**schema, &**table)),
        _ => return None,
    };
    Some(Column::new(table, name))
}

struct Redirect<'a> {
    schema: &'a DFSchema,
    context: &'a dyn RelationPlannerContext,
    scopes: Vec<Scope>,
}

/// What lies between `schema` and the visitor.
enum Scope {
    /// A subquery's own tables, which shadow ours.
    Tables(Vec<String>),
    /// A derived table that is not lateral, and so cannot see the tables beside it.
    Derived,
}

impl Redirect<'_> {
    fn redirect(&self, mut parts: Vec<&mut Ident>) {
        let normalize = |part: &&mut Ident| self.context.normalize_ident((**part).clone());
        let names: Vec<_> = parts.iter().map(normalize).collect();
        // Parts after the column's name are fields of a struct.
        for last in 1..names.len() {
            if let Some(key) = column_of(&names[..=last]).as_ref().map(hidden)
                && self.schema.is_column_from_schema(&key)
                && !self.is_shadowed(&names[last - 1])
            {
                *parts[last] = Ident::with_quote_and_span('"', parts[last].span, key.name);
                return;
            }
        }
    }

    fn is_shadowed(&self, table: &String) -> bool {
        let mut is_out_of_sight = false;
        for scope in self.scopes.iter().rev() {
            match scope {
                Scope::Tables(names) if !is_out_of_sight && names.contains(table) => return true,
                Scope::Tables(_) => is_out_of_sight = false,
                Scope::Derived => is_out_of_sight = true,
            }
        }
        false
    }

    fn tables_of(&self, select: &Select) -> Scope {
        let mut names = Vec::new();
        for from in &select.from {
            for_each_factor(from, &mut |factor| {
                names.extend(table_name(factor).cloned())
            });
        }
        let normalize = |name| self.context.normalize_ident(name);
        Scope::Tables(names.into_iter().map(normalize).collect())
    }
}

fn table_name(factor: &TableFactor) -> Option<&Ident> {
    match factor {
        TableFactor::Table {
            name, alias: None, ..
        } => name.0.last()?.as_ident(),
        TableFactor::Table { alias, .. }
        | TableFactor::Derived { alias, .. }
        | TableFactor::NestedJoin { alias, .. }
        | TableFactor::Function { alias, .. }
        | TableFactor::UNNEST { alias, .. } => alias.as_ref().map(|it| &it.name),
        _ => None,
    }
}

fn is_derived(factor: &TableFactor) -> bool {
    matches!(factor, TableFactor::Derived { lateral: false, .. })
}

impl VisitorMut for Redirect<'_> {
    type Break = Infallible;

    // A query's `ORDER BY` is outside its `SELECT` in the syntax tree, and sees its tables.
    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        self.scopes.push(match &*query.body {
            SetExpr::Select(select) => self.tables_of(select),
            _ => Scope::Tables(Vec::new()),
        });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        self.scopes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        let tables = self.tables_of(select);
        if let Some(scope) = self.scopes.last_mut() {
            *scope = tables;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Infallible> {
        if is_derived(factor) {
            self.scopes.push(Scope::Derived);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Infallible> {
        if is_derived(factor) {
            self.scopes.pop();
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        match expr {
            Expr::CompoundIdentifier(parts) => self.redirect(parts.iter_mut().collect()),
            Expr::CompoundFieldAccess { root, access_chain } => {
                let dotted = access_chain.iter_mut().map_while(|access| match access {
                    AccessExpr::Dot(Expr::Identifier(part)) => Some(part),
                    _ => None,
                });
                if let Expr::Identifier(first) = &mut **root {
                    self.redirect([first].into_iter().chain(dotted).collect());
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
