//! Keeps the pushdown of struct fields from losing a computed column, or failing the query.
//!
//! DataFusion's `split_and_push_projection` drops a projection when its input ends up with the same
//! set of bare column names. That loses `-ms AS ms`, and the order of the columns, by which a union
//! pairs its inputs. Elsewhere the pushdown gives a schema one name twice, and fails. It only saves
//! time, so it is left out in all these cases.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::optimizer::OptimizerConfig;
use datafusion::optimizer::extract_leaf_expressions::{
    ExtractLeafExpressions, PushDownLeafProjections,
};
use datafusion_joins_common::rules::Logical;

use super::wrappers::{Rewritten, guard_logical};

pub fn install_on(builder: &mut SessionStateBuilder) {
    guard_logical(builder, ExtractLeafExpressions::new(), push_down);
    guard_logical(builder, PushDownLeafProjections::new(), push_down);
}

fn push_down(rule: &Logical, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    let pushed = match rule.rewrite(plan.clone(), config) {
        Ok(pushed) if pushed.transformed && !has_risky_node(&plan)? => pushed,
        _ => return Ok(Transformed::no(plan)),
    };
    if pushed.data.schema().columns() == plan.schema().columns() {
        return Ok(pushed);
    }
    let columns = plan.schema().iter().map(Expr::from).collect();
    Ok(match Projection::try_new(columns, pushed.data.into()) {
        Ok(restored) => Transformed::yes(LogicalPlan::Projection(restored)),
        Err(_) => Transformed::no(plan),
    })
}

fn has_risky_node(plan: &LogicalPlan) -> Result<bool> {
    let search = plan.apply_with_subqueries(|node| {
        let is_risky = match node {
            LogicalPlan::Projection(projection) => reuses_a_name(projection),
            LogicalPlan::Union(union) => {
                (union.schema.fields().iter()).any(|field| field.data_type().is_nested())
            }
            _ => false,
        };
        Ok(match is_risky {
            true => TreeNodeRecursion::Stop,
            false => TreeNodeRecursion::Continue,
        })
    });
    Ok(search? == TreeNodeRecursion::Stop)
}

/// Whether `projection` gives an expression the name of one of its input's columns.
fn reuses_a_name(projection: &Projection) -> bool {
    let input = projection.input.schema();
    let mut items = projection.expr.iter().zip(projection.schema.fields());
    items.any(|(expr, field)| {
        !matches!(expr, Expr::Column(_)) && input.has_column_with_unqualified_name(field.name())
    })
}
