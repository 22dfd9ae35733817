//! Keeps a filter from being pushed down to the wrong one of two columns of one name.
//!
//! DataFusion's `FilterRemapper` finds a filter's columns in each input by name. Above a self join,
//! or a join of two tables that both have an `id`, a dynamic filter can then prune the wrong table
//! and lose rows. A semi join also offers the filters on its keys to its other input, where that name
//! may belong to a column that is no key.

use std::collections::{HashMap, HashSet};

use datafusion::common::{JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion_joins_common::Plan;
use datafusion_joins_common::rules::Physical;

use super::barrier::optimize_with_barriers;
use super::wrappers::guard_physical;

pub fn install_on(builder: &mut SessionStateBuilder) {
    guard_physical(builder, FilterPushdown::new(), push_down);
    guard_physical(builder, FilterPushdown::new_post_optimization(), push_down);
}

fn push_down(rule: &Physical, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    optimize_with_barriers(rule, plan, options, unambiguous_columns)
}

/// The columns of `node` that their names identify, unless that is all of them.
fn unambiguous_columns(node: &Plan) -> Option<HashSet<usize>> {
    let schema = node.schema();
    let mut columns = HashMap::with_capacity(schema.fields().len());
    for (index, field) in schema.fields().iter().enumerate() {
        let column = columns.entry(field.name().as_str());
        column.and_modify(|it| *it = None).or_insert(Some(index));
    }
    if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        columns.retain(|name, _| !is_misleading_key(join, name));
    }
    let open: HashSet<_> = columns.into_values().flatten().collect();
    (open.len() < schema.fields().len()).then_some(open)
}

/// Whether `name` is a key of a semi join, and in the other input a column that it is not joined to.
fn is_misleading_key(join: &HashJoinExec, name: &str) -> bool {
    let (kept, other) = match join.join_type {
        JoinType::LeftSemi => (0, &join.right),
        JoinType::RightSemi => (1, &join.left),
        _ => return false,
    };
    let is_named = |key: &PhysicalExprRef| {
        (key.downcast_ref::<Column>()).is_some_and(|column| column.name() == name)
    };
    let pairs = || (join.on.iter()).map(|(left, right)| [is_named(left), is_named(right)]);
    other.schema().index_of(name).is_ok()
        && pairs().any(|pair| pair[kept])
        && pairs().all(|pair| pair != [true; 2])
}
