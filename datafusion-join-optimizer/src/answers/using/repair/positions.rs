//! Keeps the nodes above a repaired `*` right, where they took its columns by position.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchemaRef, Result, plan_err};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Projection, Union, WriteOp,
};

use crate::answers::set_operations;
use crate::answers::using::REMEDY;

/// What reads a node's rows, as far as that shows how the node was built.
#[derive(Clone, Copy, PartialEq)]
pub enum Parent {
    Insert,
    /// A table alias or a definition, either of which may list names for the columns.
    Naming,
    Other,
}

impl Parent {
    pub fn of(node: &LogicalPlan) -> Self {
        match node {
            LogicalPlan::Dml(it) if matches!(it.op, WriteOp::Insert(_)) => Self::Insert,
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Ddl(_) => Self::Naming,
            _ => Self::Other,
        }
    }
}

pub fn is_set_operation(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Join(join) if set_operations::is_set_operation(join))
}

/// Adapts `node` to inputs whose columns may have moved since they were `old_inputs`.
pub fn follow_inputs(
    mut node: LogicalPlan,
    old_inputs: &[DFSchemaRef],
    parent: Parent,
    is_set_operation: bool,
) -> Result<LogicalPlan> {
    let old: Vec<_> = old_inputs.iter().map(|it| it.columns()).collect();
    let new: Vec<_> = node
        .inputs()
        .iter()
        .map(|it| it.schema().columns())
        .collect();
    if old == new {
        return Ok(node);
    }
    let keeps_width = old.iter().map(Vec::len).eq(new.iter().map(Vec::len));
    let refuse = || plan_err!("DataFusion misplaced the columns of * over this join. {REMEDY}");
    // Inputs that were lined up by name were written for the order that the `DataFrame` showed.
    let pairs_by_position = is_set_operation || matches!(node, LogicalPlan::Union(_));
    let was_lined_up = pairs_by_position && have_same_names(&old) && !has_borrowed_names(&node);
    if was_lined_up && keeps_width && !have_same_names(&new) {
        return plan_err!(
            "* lists the keys of this join first, so its columns do not line up with those of the \
             other query. List the columns in place of *"
        );
    }
    match &mut node {
        LogicalPlan::Sort(sort) => {
            let first = sort.expr.first().and_then(|it| it.expr.try_as_col());
            if first == old[0].first() && first != new[0].first() {
                return plan_err!(
                    "ORDER BY may mean column 1 of * or {} over this join. {REMEDY}",
                    old[0][0]
                );
            }
        }
        LogicalPlan::Projection(it) if drops_sort_keys(it, &old[0]) => {
            let kept = new[0].iter().cloned().map(Expr::Column);
            it.expr = kept.filter(|column| it.expr.contains(column)).collect();
        }
        // A CTE or view has given another name to a key that `*` listed twice.
        LogicalPlan::Projection(it) if !keeps_width && renames_a_repeat(it, &old[0]) => {
            it.expr = new[0].iter().cloned().map(Expr::Column).collect();
        }
        LogicalPlan::Projection(it) if renames_by_position(it, &old[0], parent) => {
            if !keeps_width {
                return refuse();
            }
            it.expr = follow_positions(it, &old[0], &new[0], parent == Parent::Insert)?;
        }
        LogicalPlan::Union(_) | LogicalPlan::Join(_) | LogicalPlan::Dml(_) if !keeps_width => {
            return refuse();
        }
        LogicalPlan::Union(it) => *it = Union::try_new_with_loose_types(it.inputs.clone())?,
        LogicalPlan::Join(join) if is_set_operation => {
            let pairs = new[0].iter().cloned().zip(new[1].iter().cloned());
            join.on = pairs
                .map(|(left, right)| (left.into(), right.into()))
                .collect();
        }
        // `DataFrame::write_table` matched the columns that its caller saw.
        LogicalPlan::Dml(it) => {
            let columns = old[0].iter().cloned().map(Expr::Column);
            let rows = LogicalPlanBuilder::from(Arc::clone(&it.input)).project(columns)?;
            it.input = Arc::new(rows.build()?);
        }
        LogicalPlan::RecursiveQuery(_) => return refuse(),
        _ => {}
    }
    Ok(node)
}

fn have_same_names(inputs: &[Vec<Column>]) -> bool {
    let names = |input: usize| inputs[input].iter().map(Column::name);
    (1..inputs.len()).all(|input| names(input).eq(names(0)))
}

/// Whether a later input has computed columns. The SQL planner gives those the first input's names.
fn has_borrowed_names(set_operation: &LogicalPlan) -> bool {
    set_operation.inputs()[1..].iter().any(|&input| {
        let mut beneath = std::iter::successors(Some(input), |it| it.inputs().first().copied());
        let list = beneath.find(|it| matches!(it, LogicalPlan::Projection(_)));
        list.is_some_and(|it| {
            it.expressions()
                .iter()
                .any(|it| matches!(it, Expr::Alias(_)))
        })
    })
}

/// Whether `projection` only removes the columns that were added for an `ORDER BY`.
fn drops_sort_keys(projection: &Projection, input: &[Column]) -> bool {
    let kept = projection.expr.iter().map(Expr::try_as_col);
    matches!(*projection.input, LogicalPlan::Sort(_))
        && kept.eq(input.iter().map(Some).take(projection.expr.len()))
}

fn renames_a_repeat(projection: &Projection, input: &[Column]) -> bool {
    let is_kept = |(expr, column): (&Expr, &Column)| match expr {
        Expr::Alias(alias) => {
            alias.expr.try_as_col() == Some(column)
                && alias.name.starts_with(&format!("{}:", column.name))
        }
        other => other.try_as_col() == Some(column),
    };
    projection.expr.len() == input.len() && projection.expr.iter().zip(input).all(is_kept)
}

/// Whether `projection` comes from `INSERT`, or from a list of column names as in `t(a, b)`, and not
/// from `DataFrame::select`. `CREATE TABLE t (a INT) AS` runs without its parent, and casts each column.
fn renames_by_position(projection: &Projection, input: &[Column], parent: Parent) -> bool {
    let exprs = &projection.expr;
    let values = || exprs.iter().map(|it| it.clone().unalias());
    let sources = values().map(|it| it.get_as_join_column().cloned());
    let is_list = parent == Parent::Naming || values().all(|it| matches!(it, Expr::Cast(_)));
    exprs.iter().all(|it| matches!(it, Expr::Alias(_)))
        && (parent == Parent::Insert || is_list && sources.eq(input.iter().cloned().map(Some)))
}

fn follow_positions(
    projection: &Projection,
    old: &[Column],
    new: &[Column],
    is_inserted: bool,
) -> Result<Vec<Expr>> {
    let follow = |expr: Expr| {
        let position = old.iter().position(|it| Some(it) == expr.try_as_col());
        Ok(match position {
            Some(position) => Transformed::yes(Expr::Column(new[position].clone())),
            None => Transformed::no(expr),
        })
    };
    let mut exprs = Vec::new();
    for (expr, (table, field)) in projection.expr.iter().zip(projection.schema.iter()) {
        let mut value = expr.clone().unalias().transform_up(follow)?.data;
        if is_inserted {
            value = value.cast_to(field.data_type(), projection.input.schema())?;
        }
        exprs.push(value.alias_qualified(table.cloned(), field.name()));
    }
    Ok(exprs)
}
