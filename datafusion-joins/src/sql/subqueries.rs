//! Respells the subqueries that DataFusion's SQL planner refuses, though unnesting can plan them.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, SchemaError, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Query,
    SelectItem, SetExpr, TableFactor, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion_join_optimizer::Syntax;

/// Turns `(a, b) IN (SELECT x, y ...)` into a comparison of two `struct` calls, since the planner
/// allows a subquery only one column. Unnesting compares such calls field by field.
pub fn pack_rows(node: &mut impl Syntax) -> Result<()> {
    let mut packed = Ok(());
    node.for_each_expr(&mut |expr| {
        if packed.is_ok() {
            packed = pack_row(expr);
        }
    });
    packed
}

fn pack_row(expr: &mut Expr) -> Result<()> {
    use BinaryOperator::{Eq, NotEq};
    let (row, query) = match expr {
        Expr::InSubquery { expr, subquery, .. } => (expr.as_mut(), subquery.as_mut()),
        Expr::AnyOp {
            left,
            compare_op: Eq,
            right,
            ..
        }
        | Expr::AllOp {
            left,
            compare_op: NotEq,
            right,
        } => match right.as_mut() {
            Expr::Subquery(query) => (left.as_mut(), query.as_mut()),
            _ => return Ok(()),
        },
        _ => return Ok(()),
    };
    let Expr::Tuple(fields) = row else {
        return Ok(());
    };
    match width(&query.body) {
        // The one column may itself be a row.
        Some(1) => return Ok(()),
        Some(width) if width != fields.len() => {
            return plan_err!(
                "a row of {} values is compared with a subquery of {width} columns",
                fields.len()
            );
        }
        _ => {}
    }
    let names: Vec<_> = (0..fields.len()).map(|i| format!("c{i}")).collect();
    let names = names.join(", ");
    let wrapper = format!("SELECT struct({names}) FROM (SELECT 1) AS __row ({names})");
    let mut wrapper = parse(&wrapper, |it| it.parse_query())?;
    if let SetExpr::Select(select) = wrapper.body.as_mut()
        && let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation
    {
        std::mem::swap(subquery.as_mut(), query);
    }
    *query = *wrapper;

    // Without the quotes this would parse as a struct literal, not as a call.
    let mut call = parse("\"struct\"(1)", |it| it.parse_expr())?;
    if let Expr::Function(function) = &mut call
        && let FunctionArguments::List(list) = &mut function.args
    {
        let args = fields.drain(..).map(FunctionArgExpr::Expr);
        list.args = args.map(FunctionArg::Unnamed).collect();
    }
    *row = call;
    Ok(())
}

/// The number of columns, where the syntax alone tells it.
fn width(mut body: &SetExpr) -> Option<usize> {
    loop {
        body = match body {
            SetExpr::Query(query) => &query.body,
            SetExpr::SetOperation { left, .. } => left,
            SetExpr::Values(values) => return Some(values.rows.first()?.content.len()),
            SetExpr::Select(select) => {
                let is_star = |item: &SelectItem| {
                    matches!(
                        item,
                        SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)
                    )
                };
                let items = &select.projection;
                return (!items.iter().any(is_star)).then_some(items.len());
            }
            _ => return None,
        };
    }
}

/// Whether planning failed because two expressions got the same name.
pub fn is_name_clash(error: &DataFusionError) -> bool {
    match error.find_root() {
        DataFusionError::Plan(message) => message.contains("unique expression names"),
        DataFusionError::SchemaError(error, _) => matches!(
            **error,
            SchemaError::AmbiguousReference { .. }
                | SchemaError::DuplicateUnqualifiedField { .. }
                | SchemaError::DuplicateQualifiedField { .. }
        ),
        _ => false,
    }
}

/// Whether `node` has a subquery in an expression.
pub fn has_any(node: &mut impl Syntax) -> bool {
    let mut is_found = false;
    node.for_each_expr(&mut |expr| is_found |= is_subquery(expr));
    is_found
}

/// The planner names every `EXISTS` alike, and every `IN`, and a scalar subquery after its column. So
/// it refuses two in one select list, or in two calls of one aggregate. This gives each a number that
/// shows in its name and leaves its value alone.
pub fn number(node: &mut impl Syntax) {
    node.walk(&mut Numbering::default());
}

#[derive(Default)]
struct Numbering {
    /// Equal subqueries get equal numbers, so that a select list still matches its `GROUP BY`.
    seen: Vec<Expr>,
}

impl VisitorMut for Numbering {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        let SetExpr::Select(select) = query.body.as_mut() else {
            return ControlFlow::Continue(());
        };
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) = item
                && is_subquery(expr)
            {
                let (alias, expr) = (Ident::with_quote('"', expr.to_string()), expr.clone());
                *item = SelectItem::ExprWithAlias { expr, alias };
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        // The subquery of `ANY` and `ALL` was taken for a scalar one on the way up.
        if let Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } = expr
            && let Expr::Case { conditions, .. } = right.as_ref()
            && let [only] = conditions.as_slice()
            && matches!(only.result, Expr::Subquery(_))
        {
            **right = only.result.clone();
        }
        if !is_subquery(expr) {
            return ControlFlow::Continue(());
        }
        let number = self
            .seen
            .iter()
            .position(|it| it == expr)
            .unwrap_or_else(|| {
                self.seen.push(expr.clone());
                self.seen.len() - 1
            });
        let numbered = format!("CASE WHEN {number} = {number} THEN NULL END");
        if let Ok(mut numbered) = parse(&numbered, |it| it.parse_expr()) {
            if let Expr::Case { conditions, .. } = &mut numbered {
                std::mem::swap(&mut conditions[0].result, expr);
            }
            *expr = numbered;
        }
        ControlFlow::Continue(())
    }
}

fn is_subquery(expr: &Expr) -> bool {
    match expr {
        Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } => is_subquery(right),
        _ => matches!(
            expr,
            Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. }
        ),
    }
}

/// Parses text of our own, which is shorter than spelling out its tree.
fn parse<T>(text: &str, rule: impl Fn(&mut Parser) -> Result<T, ParserError>) -> Result<T> {
    let mut parser = Parser::new(&GenericDialect).try_with_sql(text)?;
    Ok(rule(&mut parser)?)
}
