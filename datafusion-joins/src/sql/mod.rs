//! The entry point for SQL that DataFusion's planner has no hook for.
//!
//! Each rewrite of the syntax tree has a module here, and a line in [`statement_to_plan`].

mod depth;
mod maintenance;
mod modify;
mod semi_joins;
mod subqueries;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast;
use datafusion_join_optimizer::{
    defer_prepared_subqueries, is_installed, repair_using_joins, take_over_using_joins,
};

/// [`SessionContext::sql`], with all that needs the statement's syntax.
///
/// That is every shape of `USING` and `NATURAL` join, `ASOF JOIN`, `SEMI JOIN` and `ANTI JOIN`, `UPDATE ... FROM`, `DELETE ... USING`,
/// `(a, b) IN (SELECT ...)`, `OPTIMIZE` and `VACUUM`.
/// On a context without [`install`](crate::install), it is plain `ctx.sql`.
///
/// ```
/// use datafusion::prelude::SessionContext;
///
/// # #[tokio::main]
/// # async fn main() -> datafusion::error::Result<()> {
/// let ctx = SessionContext::new();
/// datafusion_joins::install(&ctx);
///
/// let sql = "SELECT * FROM range(3) a FULL JOIN range(2, 5) b USING (value) WHERE value IN (0, 4)";
/// assert_eq!(datafusion_joins::sql(&ctx, sql).await?.count().await?, 2);
/// # Ok(())
/// # }
/// ```
pub async fn sql(ctx: &SessionContext, sql: &str) -> Result<DataFrame> {
    let state = ctx.state();
    let statement = state.sql_to_statement(sql, &state.config_options().sql_parser.dialect)?;
    let plan = statement_to_plan(&state, statement).await?;
    ctx.execute_logical_plan(plan).await
}

/// [`SessionState::statement_to_plan`] as [`sql`] does it, for applications that look at a statement
/// or its plan before they run it, as with `SQLOptions::verify_plan`.
pub async fn statement_to_plan(
    state: &SessionState,
    mut statement: Statement,
) -> Result<LogicalPlan> {
    if !is_installed(state) {
        return state.statement_to_plan(statement).await;
    }
    let view_text = view_text(&statement);
    let maintenance = maintenance::as_delete(explained(&mut statement))?;
    let (mut deletes, mut names_may_clash) = (false, false);
    match explained(&mut statement) {
        Statement::Statement(statement) => {
            let statement = &mut **statement;
            depth::check(statement)?;
            semi_joins::add_left(statement);
            deletes = modify::join_other_tables(statement);
            names_may_clash = subqueries::has_any(statement);
            subqueries::pack_rows(statement)?;
            take_over_using_joins(statement);
        }
        Statement::CopyTo(copy) => {
            if let CopyToSource::Query(query) = &mut copy.source {
                let query = &mut **query;
                depth::check(query)?;
                semi_joins::add_left(query);
                names_may_clash = subqueries::has_any(query);
                subqueries::pack_rows(query)?;
                take_over_using_joins(query);
            }
        }
        _ => {}
    }
    let mut plan = match names_may_clash {
        true => plan_or_number_subqueries(state, statement).await?,
        false => state.statement_to_plan(statement).await?,
    };
    if deletes {
        plan = modify::back_to_delete(plan)?;
    }
    if let Some(maintenance) = maintenance {
        plan = maintenance::instead_of_delete(plan, maintenance)?;
    }
    if let LogicalPlan::Ddl(DdlStatement::CreateView(view)) = &mut plan {
        view.definition = view_text;
    }
    // The analyzer would do this later. An ambiguous name is better reported now.
    defer_prepared_subqueries(repair_using_joins(plan, state.config_options())?.data)
}

/// Numbering changes the names of columns, so only a statement that would be refused gets it.
async fn plan_or_number_subqueries(
    state: &SessionState,
    mut statement: Statement,
) -> Result<LogicalPlan> {
    let clash = match state.statement_to_plan(statement.clone()).await {
        Err(error) if subqueries::is_name_clash(&error) => error,
        planned => return planned,
    };
    match explained(&mut statement) {
        Statement::Statement(statement) => subqueries::number(&mut **statement),
        Statement::CopyTo(copy) => {
            if let CopyToSource::Query(query) = &mut copy.source {
                subqueries::number(&mut **query);
            }
        }
        _ => {}
    }
    state.statement_to_plan(statement).await.or(Err(clash))
}

fn explained(mut statement: &mut Statement) -> &mut Statement {
    while let Statement::Explain(explain) = statement {
        statement = &mut explain.statement;
    }
    statement
}

/// A view keeps the text that its author wrote, not our rewrite of it.
fn view_text(statement: &Statement) -> Option<String> {
    let is_view = matches!(statement, Statement::Statement(it)
        if matches!(**it, ast::Statement::CreateView(_)));
    is_view.then(|| statement.to_string())
}
