//! Makes `DELETE` and `UPDATE` change the rows that they name.
//!
//! A table is given only filters on its own columns. DataFusion collects those from the optimized
//! plan and ignores the rest of it: subqueries, joins, a `LIMIT`, and a `WHERE` found to be false.
//! The table then changes too many rows, often all.
//!
//! Such a statement runs in two steps here. Its plan runs as a query, into a [`sink`]. The sink then
//! gives the table one filter, which knows the [`matches`] by their values.

mod matches;
mod sink;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, TableReference, not_impl_err};
use datafusion::datasource::{MemTable, provider_as_source, source_as_provider};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{
    DmlStatement, Expr, JoinType, LogicalPlan, LogicalPlanBuilder, WriteOp, ident, lit,
};

use sink::{Change, NewValue, Target};

/// Rewrites a `DELETE` or `UPDATE` that filters on its table cannot express.
pub fn find_rows_first(statement: DmlStatement) -> Result<Transformed<LogicalPlan>> {
    if !modifies_rows(&statement) || !statement.input.exists(needs_a_query)? {
        return Ok(Transformed::no(LogicalPlan::Dml(statement)));
    }
    let (table, name) = (
        source_as_provider(&statement.target)?,
        &statement.table_name,
    );
    let (rows, assigned) = match (&statement.op, &*statement.input) {
        (WriteOp::Update, LogicalPlan::Projection(it)) => (&it.input, it.expr.as_slice()),
        (WriteOp::Update, _) => return not_impl_err!("UPDATE of {name} has no list of new values"),
        _ => (&statement.input, [].as_slice()),
    };
    let schema = table.schema();
    let mut columns = rows.schema().columns();
    columns.truncate(schema.fields().len());
    let names = schema.fields().iter().map(|it| it.name().as_str());
    if !names.eq(columns.iter().map(Column::name)) || pads_its_first_table(rows) {
        return not_impl_err!("Only the left table of an inner or left join can be changed");
    }
    let counts_copies = tells_copies_apart(rows)?;
    // Another table may test a row twice, once to choose its files and once to rewrite them.
    if counts_copies && !table.is::<MemTable>() {
        return not_impl_err!(
            "{name} is not a memory table, so the rows to change cannot depend on a LIMIT, \
             or on a volatile function beside a subquery or join"
        );
    }

    let mut selected: Vec<Expr> = columns.iter().cloned().map(Expr::Column).collect();
    let mut assignments = Vec::new();
    for (column, value) in columns.iter().zip(assigned) {
        let value = value.clone().unalias();
        if value.try_as_col() == Some(column) {
            continue;
        }
        let value = if is_for_the_table(&value, &columns)? {
            NewValue::Computed(without_qualifiers(value)?)
        } else {
            selected.push(value);
            NewValue::Selected(selected.len() - 1)
        };
        assignments.push((column.name.clone(), value));
    }
    let selected = selected.into_iter().enumerate();
    let query = LogicalPlanBuilder::from(Arc::clone(rows))
        .project(selected.map(|(index, value)| value.alias(format!("column{index}"))))?
        .build()?;
    let (change, label) = match statement.op {
        WriteOp::Update => (
            Change::Update(assignments),
            format!("rows of {name} to update"),
        ),
        _ => (Change::Delete, format!("rows of {name} to delete")),
    };
    let target = Target {
        table,
        change,
        counts_copies,
        query_schema: Arc::clone(query.schema().inner()),
    };
    Ok(Transformed::yes(LogicalPlan::Dml(DmlStatement::new(
        TableReference::bare(label),
        provider_as_source(Arc::new(target)),
        WriteOp::Insert(InsertOp::Append),
        Arc::new(query),
    ))))
}

/// Answers a statement whose `WHERE` the optimizer found to be false. No filter is left of that, and
/// a table takes no filter to mean every row.
pub fn skip_if_no_row_matches(statement: DmlStatement) -> Result<Transformed<LogicalPlan>> {
    let is_empty = |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::EmptyRelation(_)));
    if !modifies_rows(&statement) || !statement.input.exists(is_empty)? {
        return Ok(Transformed::no(LogicalPlan::Dml(statement)));
    }
    let count = lit(0_u64).alias(statement.output_schema.field(0).name());
    let answer = LogicalPlanBuilder::empty(true).project([count])?;
    answer.build().map(Transformed::yes)
}

pub fn modifies_rows(statement: &DmlStatement) -> bool {
    matches!(statement.op, WriteOp::Delete | WriteOp::Update)
}

fn needs_a_query(node: &LogicalPlan) -> Result<bool> {
    match node {
        LogicalPlan::Filter(_) | LogicalPlan::Projection(_) => {
            let found = node.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop))?;
            Ok(found == TreeNodeRecursion::Stop)
        }
        LogicalPlan::TableScan(scan) => Ok(scan.fetch.is_some()),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::EmptyRelation(_) => Ok(false),
        _ => Ok(true),
    }
}

/// Whether a row of NULLs can stand where the first table has none.
fn pads_its_first_table(mut node: &LogicalPlan) -> bool {
    loop {
        if matches!(node, LogicalPlan::Join(join)
            if matches!(join.join_type, JoinType::Right | JoinType::Full))
        {
            return true;
        }
        match node.inputs().first() {
            Some(input) => node = input,
            None => return false,
        }
    }
}

/// Whether `rows` may keep one of two equal rows of the table and not the other.
fn tells_copies_apart(rows: &LogicalPlan) -> Result<bool> {
    let is_volatile = |node: &LogicalPlan| match node.expressions().iter().any(Expr::is_volatile) {
        true => Ok(TreeNodeRecursion::Stop),
        false => Ok(TreeNodeRecursion::Continue),
    };
    Ok(matches!(rows, LogicalPlan::Limit(_))
        || rows.apply_with_subqueries(is_volatile)? == TreeNodeRecursion::Stop)
}

/// Whether the table should compute `value`, so that equal rows get a `uuid()` each.
fn is_for_the_table(value: &Expr, columns: &[Column]) -> Result<bool> {
    let needs_the_query = value.exists(|expr| {
        Ok(match expr {
            Expr::Column(column) => !columns.contains(column),
            Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_) => true,
            Expr::SetComparison(_) | Expr::Placeholder(_) => true,
            _ => false,
        })
    })?;
    Ok(value.is_volatile() && !needs_the_query)
}

fn without_qualifiers(value: Expr) -> Result<Expr> {
    let bare = value.transform(|expr| match expr {
        Expr::Column(column) => Ok(Transformed::yes(ident(column.name))),
        other => Ok(Transformed::no(other)),
    });
    Ok(bare?.data)
}
