//! Compares a DECIMAL with a float as floats, as PostgreSQL and DuckDB do.
//!
//! DataFusion's `decimal_coercion` casts the float to a decimal. That fails for NaN, the infinities
//! and large values, and makes tiny values equal to zero. A float constant is left to DataFusion,
//! because that is how it reads a literal such as `0.06`.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, Union};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use datafusion_joins_common::cast::value_type;
use datafusion_joins_common::rules::{Analyzer, Step};

use super::wrappers::Rewritten;

pub fn install_on(builder: &mut SessionStateBuilder) {
    Step::DecimalFloatKeys.install::<Analyzer>(builder, Arc::new(DecimalFloatKeys));
}

#[derive(Debug)]
struct DecimalFloatKeys;

impl AnalyzerRule for DecimalFloatKeys {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut are_types_stale = false;
        let rewritten = plan.transform_up_with_subqueries(|node| match node {
            // Until it is coerced, a union has the types of its first input.
            LogicalPlan::Union(union) if hides_floats(&union) => {
                are_types_stale = true;
                TypeCoercionRewriter::coerce_union(union).map(Transformed::yes)
            }
            _ if are_types_stale => Ok(Transformed::yes(
                rewrite_node(node)?.data.recompute_schema()?,
            )),
            _ => rewrite_node(node),
        });
        Ok(rewritten?.data)
    }

    fn name(&self) -> &str {
        Step::DecimalFloatKeys.name()
    }
}

fn hides_floats(union: &Union) -> bool {
    union.inputs.iter().any(|input| {
        let mut columns = input.schema().fields().iter().zip(union.schema.fields());
        columns
            .any(|(own, shown)| own.data_type().is_floating() && !shown.data_type().is_floating())
    })
}

fn rewrite_node(mut plan: LogicalPlan) -> Rewritten {
    let mut is_changed = false;
    if let LogicalPlan::Join(join) = &mut plan {
        let (left, right) = (join.left.schema().as_ref(), join.right.schema().as_ref());
        for (left_key, right_key) in &mut join.on {
            is_changed |= cast_decimals(vec![(left_key, left), (right_key, right)])?;
        }
    }
    let (input, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
    let mut rewritten = plan.map_expressions(|expr| rewrite_expr(expr, &input, &names))?;
    rewritten.transformed |= is_changed;
    Ok(rewritten)
}

fn rewrite_expr(expr: Expr, input: &DFSchema, names: &NamePreserver) -> Result<Transformed<Expr>> {
    if let Expr::GroupingSet(_) = expr {
        return expr.map_children(|key| rewrite_expr(key, input, names));
    }
    let name = names.save(&expr);
    let rewritten = expr.transform_up(|mut node| {
        let is_changed = rewrite_comparison(&mut node, input)?;
        Ok(Transformed::new_transformed(node, is_changed))
    })?;
    Ok(rewritten.update_data(|expr| name.restore(expr)))
}

fn rewrite_comparison(expr: &mut Expr, input: &DFSchema) -> Result<bool> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let over_input = |operands: Vec<&mut Expr>| {
        cast_decimals(operands.into_iter().map(|it| (it, input)).collect())
    };
    match expr {
        Expr::BinaryExpr(test) => match test.op {
            Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom => {
                over_input(vec![&mut test.left, &mut test.right])
            }
            _ => Ok(false),
        },
        Expr::Between(test) => over_input(vec![&mut test.expr, &mut test.low, &mut test.high]),
        Expr::InList(test) => over_input(test.list.iter_mut().chain([&mut *test.expr]).collect()),
        Expr::InSubquery(InSubquery { expr, subquery, .. })
        | Expr::SetComparison(SetComparison { expr, subquery, .. }) => {
            let mut values = Expr::ScalarSubquery(subquery.clone());
            let is_changed = over_input(vec![expr, &mut values])?;
            if let Expr::ScalarSubquery(cast) = values {
                *subquery = cast;
            }
            Ok(is_changed)
        }
        _ => Ok(false),
    }
}

/// Casts the decimals among `operands` to the widest float among them that is not a constant.
fn cast_decimals(operands: Vec<(&mut Expr, &DFSchema)>) -> Result<bool> {
    let floats = (operands.iter()).filter(|(operand, _)| varies(operand));
    let floats = floats.filter_map(|(operand, input)| type_of(operand, input));
    let floats = floats.filter(DataType::is_floating);
    let float = match floats.filter_map(|it| it.primitive_width()).max() {
        None => return Ok(false),
        Some(8) => DataType::Float64,
        Some(_) => DataType::Float32,
    };
    let mut is_changed = false;
    for (operand, input) in operands {
        if type_of(operand, input).is_some_and(|it| it.is_decimal()) {
            *operand = std::mem::take(operand).cast_to(&float, input)?;
            is_changed = true;
        }
    }
    Ok(is_changed)
}

/// `None` for an expression that has no type yet, which `TypeCoercion` will mend or report.
fn type_of(operand: &Expr, input: &DFSchema) -> Option<DataType> {
    Some(value_type(&operand.get_type(input).ok()?).clone())
}

fn varies(operand: &Expr) -> bool {
    use Expr::{Column, OuterReferenceColumn, ScalarSubquery};
    let reads_rows = |it: &Expr| {
        Ok(matches!(
            it,
            Column(_) | OuterReferenceColumn(..) | ScalarSubquery(_)
        ))
    };
    operand.exists(reads_rows).unwrap_or(false)
}
