//! `OPTIMIZE` and `VACUUM`.
//!
//! DataFusion parses both and plans neither. Each is planned as the `DELETE` of the same table and
//! `WHERE`, whose plan the bucket crate then turns into its own.

use std::sync::Arc;

use datafusion::common::{internal_err, not_impl_err};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, FromTable, TableFactor, VacuumStatement};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion_bucket_join::planning::Maintenance;

/// Makes `statement` a `DELETE` if it is one of these, whose plan must then pass through
/// [`instead_of_delete`].
pub fn as_delete(statement: &mut Statement) -> Result<Option<Maintenance>> {
    let Statement::Statement(statement) = statement else {
        return Ok(None);
    };
    let (maintenance, table, filter) = match statement.as_ref() {
        ast::Statement::OptimizeTable {
            name,
            predicate,
            on_cluster: None,
            partition: None,
            include_final: false,
            deduplicate: None,
            zorder: None,
            has_table_keyword: _,
        } => (Maintenance::Optimize, name.clone(), predicate.clone()),
        ast::Statement::Vacuum(VacuumStatement {
            table_name: Some(name),
            full: false,
            sort_only: false,
            delete_only: false,
            reindex: false,
            recluster: false,
            threshold: None,
            boost: false,
        }) => (Maintenance::Vacuum, name.clone(), None),
        ast::Statement::OptimizeTable { .. } => {
            return not_impl_err!(
                "OPTIMIZE takes only a table, and a WHERE on its partition columns"
            );
        }
        ast::Statement::Vacuum(_) => return not_impl_err!("VACUUM takes only a table: VACUUM t"),
        _ => return Ok(None),
    };
    let template = Parser::new(&GenericDialect).try_with_sql("DELETE FROM t");
    let Ok(ast::Statement::Delete(mut delete)) = template.and_then(|mut it| it.parse_statement())
    else {
        return internal_err!("DELETE does not parse");
    };
    if let FromTable::WithFromKeyword(from) = &mut delete.from
        && let TableFactor::Table { name, .. } = &mut from[0].relation
    {
        *name = table;
    }
    delete.selection = filter;
    **statement = ast::Statement::Delete(delete);
    Ok(Some(maintenance))
}

pub fn instead_of_delete(plan: LogicalPlan, maintenance: Maintenance) -> Result<LogicalPlan> {
    let inner = |plan| instead_of_delete(Arc::unwrap_or_clone(plan), maintenance).map(Arc::new);
    match plan {
        LogicalPlan::Dml(delete) => maintenance.plan(delete),
        LogicalPlan::Explain(mut explain) => {
            explain.plan = inner(explain.plan)?;
            Ok(LogicalPlan::Explain(explain))
        }
        LogicalPlan::Analyze(mut analyze) => {
            analyze.input = inner(analyze.input)?;
            Ok(LogicalPlan::Analyze(analyze))
        }
        other => internal_err!("a DELETE was planned as {}", other.display()),
    }
}
