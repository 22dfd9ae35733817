//! `UPDATE ... FROM` and `DELETE ... USING`.
//!
//! DataFusion refuses both, but plans `UPDATE t CROSS JOIN other SET ...`, which the optimizer crate
//! knows how to run. So both are written that way.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, WriteOp};
use datafusion::sql::sqlparser::ast::{
    Delete, FromTable, Join, JoinConstraint, JoinOperator, Statement, TableFactor, TableWithJoins,
    Update, UpdateTableFromKind, visit_statements_mut,
};

/// Joins the other tables of a statement to its target. Returns whether a `DELETE` became an `UPDATE`,
/// whose plan must then pass through [`back_to_delete`].
pub fn join_other_tables(statement: &mut Statement) -> bool {
    let mut deletes = false;
    let ControlFlow::Continue(()) = visit_statements_mut(statement, |statement| {
        if let Statement::Delete(delete) = statement
            && let Some(update) = as_update(delete)
        {
            (*statement, deletes) = (Statement::Update(update), true);
        }
        if let Statement::Update(update) = statement
            && let Some(UpdateTableFromKind::BeforeSet(from) | UpdateTableFromKind::AfterSet(from)) =
                update.from.take()
        {
            update.table.joins.extend(from.into_iter().map(cross_join));
        }
        ControlFlow::<Infallible>::Continue(())
    });
    deletes
}

pub fn back_to_delete(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_down(|node| match node {
        LogicalPlan::Dml(mut statement) if statement.op == WriteOp::Update => {
            statement.op = WriteOp::Delete;
            Ok(Transformed::yes(LogicalPlan::Dml(statement)))
        }
        other => Ok(Transformed::no(other)),
    })
    .data()
}

/// An `UPDATE` of the same rows that sets nothing, if `delete` has `USING`, or an alias, which
/// DataFusion ignores. What else it refuses in a `DELETE` is left for it to refuse.
fn as_update(delete: &Delete) -> Option<Update> {
    let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
    let [table] = from.as_slice() else {
        return None;
    };
    let has_alias = matches!(table.relation, TableFactor::Table { alias: Some(_), .. });
    let is_plain = table.joins.is_empty()
        && delete.tables.is_empty()
        && delete.order_by.is_empty()
        && delete.optimizer_hints.is_empty()
        && (delete.limit.is_none() && delete.returning.is_none() && delete.output.is_none());
    (is_plain && (has_alias || delete.using.is_some())).then(|| Update {
        update_token: delete.delete_token.clone(),
        optimizer_hints: Vec::new(),
        table: table.clone(),
        assignments: Vec::new(),
        from: delete.using.clone().map(UpdateTableFromKind::AfterSet),
        selection: delete.selection.clone(),
        returning: None,
        output: None,
        or: None,
        order_by: Vec::new(),
        limit: None,
    })
}

fn cross_join(from: TableWithJoins) -> Join {
    let relation = if from.joins.is_empty() {
        from.relation
    } else {
        TableFactor::NestedJoin {
            table_with_joins: Box::new(from),
            alias: None,
        }
    };
    Join {
        relation,
        global: false,
        join_operator: JoinOperator::CrossJoin(JoinConstraint::None),
    }
}
