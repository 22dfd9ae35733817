//! Keeps DataFusion from taking for a key what is none.
//!
//! By a schema's functional dependencies, its rules drop joins, `DISTINCT`, and keys of sorts and
//! groups. Three kinds of node claim dependencies that do not hold:
//!
//! - A scan takes a `UNIQUE` column for a key, though many rows may be NULL in it
//!   (`FunctionalDependencies::new_from_constraints`).
//! - `Unnest::try_new` keeps its input's keys, though it repeats rows.
//! - An aggregate takes its input's key for its own, though it groups by more columns
//!   (`aggregate_functional_dependencies`).
//!
//! Any rule that rebuilds such a node brings the claim back, so each rule that reads them is guarded.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{
    DFSchema, Dependency, FunctionalDependence, FunctionalDependencies, Result,
    get_target_functional_dependencies,
};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan, TableScan, Unnest};
use datafusion::optimizer::OptimizerConfig;
use datafusion::optimizer::eliminate_duplicated_expr::EliminateDuplicatedExpr;
use datafusion::optimizer::eliminate_join::EliminateJoin;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::replace_distinct_aggregate::ReplaceDistinctWithAggregate;
use datafusion_joins_common::rules::Logical;

use super::wrappers::{Rewritten, guard_logical};

type Replacement = fn(&FunctionalDependence) -> Option<FunctionalDependence>;

pub fn install_on(builder: &mut SessionStateBuilder) {
    guard_logical(builder, ReplaceDistinctWithAggregate::new(), on_node);
    guard_logical(builder, EliminateDuplicatedExpr::new(), on_node);
    guard_logical(builder, EliminateJoin::new(), on_plan);
    guard_logical(builder, OptimizeProjections::new(), |rule, plan, config| {
        // The next pass begins with `implicit_group_keys`, which must find no false claim.
        on_plan(rule, plan, config)?.transform_data(correct)
    });
}

fn on_plan(rule: &Logical, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    correct(plan)?.transform_data(|plan| rule.rewrite(plan, config))
}

/// These rules see one node. Correcting its input would hide from [`correct`] that its ancestors are
/// wrong too, so the node is left its keys instead.
fn on_node(rule: &Logical, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    match plan {
        LogicalPlan::Sort(ref sort) if has_false_claims(&sort.input)? => Ok(Transformed::no(plan)),
        LogicalPlan::Distinct(Distinct::All(input)) if has_false_claims(&input)? => {
            let keys = input.schema().iter().map(Expr::from).collect();
            let groups = Aggregate::try_new(input, keys, Vec::new())?;
            Ok(Transformed::yes(LogicalPlan::Aggregate(groups)))
        }
        _ => rule.rewrite(plan, config),
    }
}

fn has_false_claims(plan: &LogicalPlan) -> Result<bool> {
    let claimed = plan.schema().functional_dependencies();
    Ok(!claimed.is_empty()
        && correct(plan.clone())?
            .data
            .schema()
            .functional_dependencies()
            != claimed)
}

/// `plan` with only true dependencies in all its schemas.
fn correct(plan: LogicalPlan) -> Rewritten {
    correct_with(plan, |_| None)
}

/// [`correct`], with what `of_unique` returns in place of the claim of each nullable `UNIQUE` key.
#[recursive::recursive]
pub fn correct_with(plan: LogicalPlan, of_unique: Replacement) -> Rewritten {
    let inputs = plan.map_children(|input| correct_with(input, of_unique))?;
    let mut is_changed = inputs.transformed;
    let claims = |plan: &LogicalPlan| !plan.schema().functional_dependencies().is_empty();
    let plan = match is_changed && claims(&inputs.data) {
        true => inputs.data.recompute_schema()?,
        false => inputs.data,
    };
    let subqueries = plan.map_subqueries(|subquery| correct_with(subquery, of_unique))?;
    is_changed |= subqueries.transformed;
    let mut plan = subqueries.data;
    let corrected = match &mut plan {
        LogicalPlan::TableScan(scan) => {
            Some((of_scan(scan, of_unique), &mut scan.projected_schema))
        }
        LogicalPlan::Unnest(unnest) => Some((of_unnest(unnest), &mut unnest.schema)),
        LogicalPlan::Aggregate(node) => Some((of_aggregate(node), &mut node.schema)),
        _ => None,
    };
    if let Some((dependencies, schema)) = corrected
        && dependencies != *schema.functional_dependencies()
    {
        *schema = Arc::new(DFSchema::clone(schema).with_functional_dependencies(dependencies)?);
        is_changed = true;
    }
    Ok(Transformed::new_transformed(plan, is_changed))
}

fn of_scan(scan: &TableScan, of_unique: Replacement) -> FunctionalDependencies {
    let schema = &scan.projected_schema;
    let holds = |it: &FunctionalDependence| {
        !it.nullable || (it.source_indices.iter()).all(|&index| !schema.field(index).is_nullable())
    };
    let claimed = schema.functional_dependencies().iter();
    let kept = claimed.filter_map(|it| {
        if holds(it) {
            Some(it.clone())
        } else {
            of_unique(it)
        }
    });
    FunctionalDependencies::new(kept.collect())
}

/// A key of the input still determines the columns that are passed on, but no longer the row.
fn of_unnest(unnest: &Unnest) -> FunctionalDependencies {
    let is_unnested = |index| {
        unnest.struct_type_columns.contains(&index)
            || unnest.list_type_columns.iter().any(|list| list.0 == index)
    };
    let sources = unnest.dependency_indices.iter();
    let sources = sources.map(|&index| {
        if is_unnested(index) {
            usize::MAX
        } else {
            index
        }
    });
    let sources: Vec<_> = sources.collect();
    let input = unnest.input.schema().functional_dependencies().clone();
    (input.with_dependency(Dependency::Multi))
        .project_functional_dependencies(&sources, sources.len())
}

/// Some of the group keys identify a group only if they determine all the others.
fn of_aggregate(aggregate: &Aggregate) -> FunctionalDependencies {
    let (schema, input) = (&aggregate.schema, aggregate.input.schema());
    let claimed = schema.functional_dependencies();
    if claimed.is_empty() {
        return claimed.clone();
    }
    let keys = schema.fields().len() - aggregate.aggr_expr.len();
    let (names, input_names) = (schema.field_names(), input.field_names());
    let identifies_group = |it: &&FunctionalDependence| {
        let sources = it.source_indices.iter();
        let mut known: Vec<_> = sources.map(|&index| names[index].clone()).collect();
        let targets = get_target_functional_dependencies(input, &known).unwrap_or_default();
        known.extend(targets.iter().map(|&index| input_names[index].clone()));
        names[..keys].iter().all(|key| known.contains(key))
    };
    let mut kept: Vec<_> = claimed.iter().filter(identifies_group).cloned().collect();
    if kept.is_empty() {
        let is_nullable = schema.fields()[..keys].iter().any(|it| it.is_nullable());
        let (sources, targets) = ((0..keys).collect(), (0..names.len()).collect());
        let all_keys = FunctionalDependence::new(sources, targets, is_nullable);
        kept.push(all_keys.with_mode(Dependency::Single));
    }
    FunctionalDependencies::new(kept)
}
