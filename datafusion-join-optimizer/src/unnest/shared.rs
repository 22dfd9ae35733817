//! Runs once an input that the unnested plan reads twice, if two runs could differ.

use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, Result, not_impl_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan, WindowFrameUnits};

use super::any_node;
use super::build::any_part;
use crate::reuse::{SharedTable, Sharing};

/// A plan with more operators than this is not copied, or nested subqueries could double the whole
/// plan at each level.
const MAX_COPIED_OPERATORS: usize = 100;

/// `plan` in a form whose copies all have the same rows.
pub(super) fn for_rereading(plan: LogicalPlan) -> Result<LogicalPlan> {
    match can_run_twice(&plan)? {
        true => Ok(plan),
        false => run_once(plan),
    }
}

pub(super) fn can_run_twice(plan: &LogicalPlan) -> Result<bool> {
    let mut operators = 0;
    let has_obstacle = any_node(plan, |node| {
        operators += 1;
        operators > MAX_COPIED_OPERATORS || !is_deterministic(node)
    })?;
    Ok(!has_obstacle)
}

fn is_deterministic(node: &LogicalPlan) -> bool {
    let exprs = node.expressions();
    let schema = node.inputs().first().map(|input| input.schema().clone());
    // Sums of floats, `first_value` and the like depend on the order in which rows arrive.
    let ignores_order = |function: &str, args: &[Expr], schema: &DFSchema| match function {
        "count" | "min" | "max" | "bool_and" | "bool_or" | "bit_and" | "bit_or" => true,
        "sum" | "avg" => args.iter().all(|arg| {
            // The average of integers is a sum of floats, but of whole ones.
            let arg = match arg {
                Expr::Cast(cast) if function == "avg" => &cast.expr,
                _ => arg,
            };
            (arg.get_type(schema)).is_ok_and(|it| it.is_integer() || it.is_decimal())
        }),
        _ => false,
    };
    let varies = |part: &Expr| match (part, &schema) {
        (Expr::AggregateFunction(call), Some(schema)) => {
            !ignores_order(call.func.name(), &call.params.args, schema)
        }
        (Expr::WindowFunction(call), Some(schema)) => {
            let frame = &call.params.window_frame;
            let treats_ties_alike = frame.units != WindowFrameUnits::Rows
                || frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
            !(matches!(call.fun.name(), "rank" | "dense_rank")
                || treats_ties_alike && ignores_order(call.fun.name(), &call.params.args, schema))
        }
        _ => part.is_volatile_node(),
    };
    let picks_rows = match node {
        LogicalPlan::Sort(sort) => sort.fetch.is_some(),
        LogicalPlan::TableScan(scan) => scan.fetch.is_some() || work_table_name(node).is_some(),
        LogicalPlan::Limit(_)
        | LogicalPlan::Distinct(Distinct::On(_))
        | LogicalPlan::Extension(_) => true,
        _ => false,
    };
    !picks_rows && !exprs.iter().any(|expr| any_part(expr, varies))
}

/// The name of the recursive query whose work table `node` scans.
pub fn work_table_name(node: &LogicalPlan) -> Option<String> {
    let LogicalPlan::TableScan(scan) = node else {
        return None;
    };
    let provider = source_as_provider(&scan.source).ok()?;
    Some(provider.downcast_ref::<CteWorkTable>()?.name().to_string())
}

/// A scan that has the columns of `plan`, and whose copies share one run of it.
pub(super) fn run_once(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.apply_with_subqueries(|node| match (node, work_table_name(node)) {
        (LogicalPlan::RecursiveQuery(_), _) => Ok(TreeNodeRecursion::Jump),
        (_, Some(name)) => not_impl_err!(
            "this subquery would read the recursive query {name} twice in one step: \
             correlate it by equalities alone, or write it as a join"
        ),
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    let original = plan.schema().clone();
    SharedTable::new(plan, Sharing::Always)?.read_as(&original)
}
