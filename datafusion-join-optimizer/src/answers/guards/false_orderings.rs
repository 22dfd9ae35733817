//! Keeps DataFusion from dropping a sort, or closing a group early, for an order that rows lack.
//!
//! Three kinds of node claim too much in their `EquivalenceProperties`:
//!
//! - An outer join keeps the constants of a side that it pads with NULLs (`EquivalenceGroup::join`).
//! - `ROLLUP`, `CUBE` and `GROUPING SETS` keep all that is known of a key that they set to NULL
//!   (`AggregateExec::compute_properties`).
//! - A join appends the build side's order to the probe side's, though that starts again with each
//!   probe row (`join_equivalence_properties`).
//!
//! Such columns pass through [`opaque`]. It stays in the plan, because `SortExec` consults its input's
//! properties once more when it runs.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::aggregates::{AggregateExec, PhysicalGroupBy};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::joins::{
    HashJoinExec, NestedLoopJoinExec, PiecewiseMergeJoinExec, SortMergeJoinExec,
    SymmetricHashJoinExec,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_joins_common::Plan;
use datafusion_joins_common::repair::sorted_for;
use datafusion_joins_common::rules::Step;

use super::columns_of;
use super::opaque::{OPAQUE, opaque};
use super::wrappers::register;

pub fn install_on(builder: &mut SessionStateBuilder) {
    register(builder, OPAQUE.clone());
    let step = Step::FalseOrderings;
    step.install(builder, step.physical_rule(hide_false_claims));
}

/// Returns `plan` as it is, unless a node acts on one of the false claims.
fn hide_false_claims(plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    // A join can also append to an order that its input gets later, such as a window's.
    let sorted = plan.clone().transform_up(|node| {
        let inputs = sorted_for(
            node.as_ref(),
            node.children().into_iter().cloned().collect(),
        )?;
        replace_children_if_necessary(node, inputs).map(Transformed::yes)
    })?;
    let hidden = sorted.data.clone().transform_up(|node| {
        let hidden = match node.downcast_ref::<AggregateExec>() {
            Some(aggregate) => hide_nulled_keys(aggregate, options)?,
            None => hide_columns(&node, &misdescribed_columns(&node), options)?,
        };
        Ok(hidden.map_or(Transformed::no(node), Transformed::yes))
    })?;
    let matters = hidden.transformed && assumptions(&hidden.data)? != assumptions(&sorted.data)?;
    Ok(if matters { hidden.data } else { plan })
}

/// For the keys of each node that sorts, groups or requires an order: how many are in order already,
/// how many are constant, and how many differ from each other.
fn assumptions(plan: &Plan) -> Result<Vec<[usize; 3]>> {
    let mut assumptions = Vec::new();
    plan.apply(|node| {
        for (input, required) in node.children().iter().zip(node.required_input_ordering()) {
            let required = required.into_iter().flat_map(|it| it.into_single());
            let mut keys: Vec<_> = required.map(|key| key.expr).collect();
            if let Some(sort) = node.downcast_ref::<SortExec>() {
                keys.extend(sort.expr().iter().map(|key| key.expr.clone()));
            } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
                keys.extend(aggregate.group_expr().input_exprs());
            }
            if keys.is_empty() {
                continue;
            }
            let known = input.equivalence_properties();
            let normal = |key: &PhysicalExprRef| known.eq_group().normalize_expr(key.clone());
            assumptions.push([
                known.find_longest_permutation(&keys)?.1.len(),
                (keys.iter().filter_map(|key| known.is_expr_constant(key))).count(),
                keys.iter().map(normal).collect::<HashSet<_>>().len(),
            ]);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(assumptions)
}

/// The output columns of a join whose constancy or order it claims falsely.
fn misdescribed_columns(node: &Plan) -> HashSet<usize> {
    let Some((join_type, sides)) = join_columns(node.as_ref()) else {
        return HashSet::new();
    };
    let known = node.equivalence_properties();
    let reads = |expr: &PhysicalExprRef, side| {
        (collect_columns(expr).iter()).any(|column| sides[column.index()] == side)
    };
    let is_padded = |expr: &PhysicalExprRef| {
        matches!(join_type, JoinType::Left | JoinType::Full) && reads(expr, JoinSide::Right)
            || matches!(join_type, JoinType::Right | JoinType::Full) && reads(expr, JoinSide::Left)
    };
    let constants = known.constants().into_iter().map(|constant| constant.expr);
    let mut suspects: Vec<_> = constants.filter(is_padded).collect();

    let held_side = match node.maintains_input_order()[0] {
        true => JoinSide::Right,
        false => JoinSide::Left,
    };
    let group = known.eq_group();
    for ordering in known.oeq_class().iter() {
        let repeats_earlier = |position: usize| {
            let key = &ordering[position].expr;
            (ordering[..position].iter()).any(|earlier| group.exprs_equal(&earlier.expr, key))
        };
        let appended = (1..ordering.len())
            .find(|&it| reads(&ordering[it].expr, held_side) && !repeats_earlier(it));
        if let Some(key) = appended.map(|position| &ordering[position].expr) {
            let class = group.get_equivalence_class(key).into_iter();
            suspects.extend(class.flat_map(|it| it.iter()).chain([key]).cloned());
        }
    }
    let columns = suspects.iter().flat_map(collect_columns);
    columns.map(|column| column.index()).collect()
}

/// The type of a join, and the side that each of its columns comes from.
fn join_columns(node: &dyn ExecutionPlan) -> Option<(JoinType, Vec<JoinSide>)> {
    let (join_type, projection) = if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        (join.join_type, join.projection.as_deref())
    } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        (*join.join_type(), join.projection().as_deref())
    } else if let Some(join) = node.downcast_ref::<SortMergeJoinExec>() {
        (join.join_type(), None)
    } else if let Some(join) = node.downcast_ref::<PiecewiseMergeJoinExec>() {
        (join.join_type(), None)
    } else {
        (
            *node.downcast_ref::<SymmetricHashJoinExec>()?.join_type(),
            None,
        )
    };
    let inputs = node.children();
    let (_, columns) = build_join_schema(&inputs[0].schema(), &inputs[1].schema(), &join_type);
    let sides = match projection {
        Some(kept) => kept.iter().map(|&index| columns[index].side).collect(),
        None => columns.iter().map(|column| column.side).collect(),
    };
    Some((join_type, sides))
}

fn hide_columns(
    node: &Plan,
    hidden: &HashSet<usize>,
    options: &ConfigOptions,
) -> Result<Option<Plan>> {
    if hidden.is_empty() {
        return Ok(None);
    }
    let schema = node.schema();
    let mut columns = columns_of(node);
    for &index in hidden {
        columns[index].0 = opaque(columns[index].0.clone(), index, &schema, options)?;
    }
    Ok(Some(Arc::new(ProjectionExec::try_new(
        columns,
        node.clone(),
    )?)))
}

fn hide_nulled_keys(aggregate: &AggregateExec, options: &ConfigOptions) -> Result<Option<Plan>> {
    let (groups, input) = (aggregate.group_expr(), aggregate.input());
    let mut keys = groups.expr().to_vec();
    for (index, (key, _)) in keys.iter_mut().enumerate() {
        if groups.groups().iter().any(|is_null| is_null[index]) {
            *key = opaque(key.clone(), index, &input.schema(), options)?;
        }
    }
    if keys == groups.expr() {
        return Ok(None);
    }
    let (nulls, sets) = (groups.null_expr().to_vec(), groups.groups().to_vec());
    let hidden = AggregateExec::try_new(
        *aggregate.mode(),
        PhysicalGroupBy::new(keys, nulls, sets, groups.has_grouping_set()),
        aggregate.aggr_expr().to_vec(),
        aggregate.filter_expr().to_vec(),
        input.clone(),
        aggregate.input_schema(),
    )?;
    Ok(Some(Arc::new(hidden)))
}
