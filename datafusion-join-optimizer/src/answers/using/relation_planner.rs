//! The hook by which DataFusion's SQL planner asks us about each item of a `FROM`.

use std::cell::Cell;

use datafusion::common::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::sql::sqlparser::ast::{Expr, Ident, ObjectName, TableFactor};

use super::syntax::{is_taken_over, needs_our_planner, take_over_joins};
use super::{from_clause, repair, select};
use crate::reuse::mark_volatile_cte;

/// As a table's name, stands for the plan in `PLANNED`. As a hint, says that we have seen the table.
const MARK: &str = "__using_planned";

thread_local! {
    /// The planner takes only syntax, so a finished plan is passed to it on the side.
    static PLANNED: Cell<Option<LogicalPlan>> = const { Cell::new(None) };
}

#[derive(Debug)]
pub struct UsingJoins;

impl RelationPlanner for UsingJoins {
    fn plan_relation(
        &self,
        mut factor: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if matches!(&factor, TableFactor::Table { name, .. } if *name == stand_in_name())
            && let Some(plan) = PLANNED.take()
        {
            return Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
                plan, None,
            ))));
        }
        let (plan, alias) = match factor {
            TableFactor::Derived {
                subquery, alias, ..
            } if is_taken_over(&alias) => (select::plan(*subquery, context)?, None),
            TableFactor::NestedJoin {
                table_with_joins,
                alias: alias @ Some(_),
            } if needs_our_planner(&table_with_joins) => {
                let from = from_clause::plan(vec![*table_with_joins], context)?;
                (from.into_visible()?, alias)
            }
            // A view or CTE is repaired here, so that the query that reads it sees its true columns.
            TableFactor::Table {
                args: None,
                ref mut alias,
                ref mut with_hints,
                ..
            } => {
                let seen = Expr::Identifier(Ident::new(MARK));
                if with_hints.pop_if(|hint| *hint == seen).is_some() {
                    return Ok(RelationPlanning::Original(Box::new(factor)));
                }
                with_hints.push(seen);
                let alias = alias.take();
                let plan = context.plan(factor)?;
                let tables = context.context_provider();
                let repaired = |plan| Ok(repair(plan, tables.options())?.data);
                (mark_volatile_cte(plan, tables, repaired)?, alias)
            }
            _ => {
                take_over_joins(&mut factor);
                return Ok(RelationPlanning::Original(Box::new(factor)));
            }
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
            plan, alias,
        ))))
    }
}

/// Plans the syntax that `around` builds around a stand-in for `plan`, which must come first in it.
pub fn plan_around(
    plan: LogicalPlan,
    context: &mut dyn RelationPlannerContext,
    around: impl FnOnce(TableFactor) -> TableFactor,
) -> Result<LogicalPlan> {
    let syntax = around(TableFactor::Table {
        name: stand_in_name(),
        alias: None,
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    });
    PLANNED.set(Some(plan));
    let planned = context.plan(syntax);
    PLANNED.take();
    planned
}

fn stand_in_name() -> ObjectName {
    ObjectName::from(vec![Ident::new(MARK)])
}
