//! Corrects the `USING` joins of a plan whose syntax we never saw.
//!
//! DataFusion has resolved `k`, `a.k`, `*` and `a.*` to the same column by then, but each leaves its
//! own trace: see [`scope::Scope::is_unqualified`]. Where the traces allow two likely readings with
//! different rows, the statement is refused. docs/differences.md lists what is left.
//!
//! A repaired join says `ON`, so that nothing is repaired twice.

mod positions;
mod references;
mod scope;
mod sort;
mod wildcard;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;

use super::REMEDY;
use positions::Parent;
use scope::{Scope, is_using};

/// Gives the `USING` and `NATURAL` joins of `plan` their merged keys. The order of its columns
/// changes where that of `*` was wrong.
pub fn repair(plan: LogicalPlan, options: &ConfigOptions) -> Result<Transformed<LogicalPlan>> {
    repair_node(plan, Parent::Other, options)
}

#[recursive::recursive]
fn repair_node(
    node: LogicalPlan,
    parent: Parent,
    options: &ConfigOptions,
) -> Result<Transformed<LogicalPlan>> {
    // A node reads its scope from the joins beneath it, so those are repaired after it.
    sort::check(&node)?;
    let scope = Scope::seen_by(&node)?;
    let needs_spans =
        !scope.keys.is_empty() && !matches!(&node, LogicalPlan::Join(it) if is_using(it));
    let before = (needs_spans && !options.sql_parser.collect_spans).then(|| node.expressions());
    let node = references::resolve(node, &scope)?;
    if before.is_some_and(|before| before != node.data.expressions()) {
        return plan_err!(
            "This USING or NATURAL join needs datafusion.sql_parser.collect_spans = true. {REMEDY}"
        );
    }

    let as_parent = Parent::of(&node.data);
    let old_inputs: Vec<_> = (node.data.inputs().iter())
        .map(|it| it.schema().clone())
        .collect();
    let is_set_operation = positions::is_set_operation(&node.data);
    let node = node
        .transform_data(|node| node.map_subqueries(|it| repair_node(it, Parent::Other, options)))?
        .transform_data(|node| node.map_children(|it| repair_node(it, as_parent, options)))?;
    if !node.transformed {
        return Ok(node);
    }
    let node = positions::follow_inputs(node.data, &old_inputs, parent, is_set_operation)?;
    Ok(Transformed::yes(match node.recompute_schema()? {
        LogicalPlan::Subquery(mut it) => {
            // An outer reference may have become a merged key.
            it.outer_ref_columns = it.subquery.all_out_ref_exprs();
            LogicalPlan::Subquery(it)
        }
        other => other,
    }))
}
