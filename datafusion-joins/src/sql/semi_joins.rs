//! `SEMI JOIN` and `ANTI JOIN`, which DataFusion takes only with `LEFT` or `RIGHT`.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    JoinOperator, Select, TableFactor, TableWithJoins, VisitorMut,
};
use datafusion_join_optimizer::Syntax;

/// Makes each of them a left join, as Spark and DuckDB do.
pub(super) fn add_left(syntax: &mut impl Syntax) {
    syntax.walk(&mut AddLeft);
}

struct AddLeft;

impl VisitorMut for AddLeft {
    type Break = Infallible;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        select.from.iter_mut().for_each(in_joins);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::NestedJoin {
            table_with_joins, ..
        } = factor
        {
            in_joins(table_with_joins);
        }
        ControlFlow::Continue(())
    }
}

fn in_joins(tables: &mut TableWithJoins) {
    for join in &mut tables.joins {
        join.join_operator = match &join.join_operator {
            JoinOperator::Semi(condition) => JoinOperator::LeftSemi(condition.clone()),
            JoinOperator::Anti(condition) => JoinOperator::LeftAnti(condition.clone()),
            _ => continue,
        };
    }
}
