//! Removes the group keys that the query neither wrote nor reads.
//!
//! DataFusion's `add_group_by_exprs_from_dependencies` adds to `GROUP BY k` every column that `k` is
//! claimed to determine, and relies on `OptimizeProjections` to remove them by the same claim. Once
//! `functional_dependencies` has withdrawn a false claim, they would stay and split the groups.
//! Only a source position tells a written key from an added one, so the parser is asked to keep them.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, get_target_functional_dependencies};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_joins_common::rules::{Logical, Step};

use super::wrappers::Rewritten;

pub fn install_on(builder: &mut SessionStateBuilder) {
    let config = builder.config().get_or_insert_default();
    config.options_mut().sql_parser.collect_spans = true;
    Step::ImplicitGroupKeys.install::<Logical>(builder, Arc::new(ImplicitGroupKeys));
}

#[derive(Debug)]
struct ImplicitGroupKeys;

impl OptimizerRule for ImplicitGroupKeys {
    fn name(&self) -> &str {
        Step::ImplicitGroupKeys.name()
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Rewritten {
        rewrite(plan, None)
    }
}

pub fn without_implicit_group_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(rewrite(plan, None)?.data)
}

/// `read` names the columns of `plan` that its ancestors read. `None` stands for all.
#[recursive::recursive]
fn rewrite(plan: LogicalPlan, read: Option<HashSet<String>>) -> Rewritten {
    let mut read_beneath = match &plan {
        LogicalPlan::Projection(_) => Some(HashSet::new()),
        LogicalPlan::Filter(_) | LogicalPlan::Window(_) | LogicalPlan::Sort(_) => read.clone(),
        _ => None,
    };
    if let Some(names) = &mut read_beneath {
        plan.apply_expressions(|expr| {
            expr.apply(|node| {
                names.extend(columns_read(node).map(|column| column.name.clone()));
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
    }
    let mut rewritten = (plan.map_subqueries(|subquery| rewrite(subquery, None))?)
        .transform_sibling(|plan| plan.map_children(|it| rewrite(it, read_beneath.clone())))?;
    if let (LogicalPlan::Aggregate(aggregate), Some(read)) = (&mut rewritten.data, &read) {
        rewritten.transformed |= remove_unread_keys(aggregate, read);
    }
    match rewritten.transformed {
        true => rewritten.map_data(LogicalPlan::recompute_schema),
        false => Ok(rewritten),
    }
}

/// The column that `node` is, or those that it reads as a correlated subquery.
fn columns_read(node: &Expr) -> impl Iterator<Item = &Column> {
    let read = match node {
        Expr::ScalarSubquery(subquery) => subquery.outer_ref_columns.as_slice(),
        Expr::Exists(it) => &it.subquery.outer_ref_columns,
        Expr::InSubquery(it) => &it.subquery.outer_ref_columns,
        Expr::SetComparison(it) => &it.subquery.outer_ref_columns,
        other => std::slice::from_ref(other),
    };
    read.iter().filter_map(|it| match it {
        Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => Some(column),
        _ => None,
    })
}

fn remove_unread_keys(aggregate: &mut Aggregate, read: &HashSet<String>) -> bool {
    let (input, keys) = (aggregate.input.schema(), &mut aggregate.group_expr);
    let is_written = |key: &Expr| key.spans().is_some_and(|spans| spans.first().is_some());
    // An aggregate that has neither functions nor written keys was a `DISTINCT`.
    if input.functional_dependencies().is_empty()
        || aggregate.aggr_expr.is_empty() && !keys.iter().any(is_written)
    {
        return false;
    }
    let (count, mut earlier) = (keys.len(), Vec::new());
    keys.retain(|key| {
        let is_unread = |column: &&Column| !is_written(key) && !read.contains(&column.name);
        let is_added = key.try_as_col().filter(is_unread).is_some_and(|column| {
            let determined = get_target_functional_dependencies(input, &earlier);
            (determined.zip(input.maybe_index_of_column(column)))
                .is_some_and(|(determined, index)| determined.contains(&index))
        });
        if !is_added {
            earlier.push(key.schema_name().to_string());
        }
        !is_added
    });
    keys.len() < count
}
