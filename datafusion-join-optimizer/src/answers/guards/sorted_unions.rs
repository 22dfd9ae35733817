//! Sorts again where DataFusion has lost track of an order that a node requires.
//!
//! DataFusion sorts each input of a union and expects the union to be sorted. `calculate_union`
//! disagrees when one input is in order only because a column is constant, or equal to another. The
//! query then fails in `SanityCheckPlan`.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::union::UnionExec;
use datafusion_joins_common::Plan;
use datafusion_joins_common::repair::sorted_for;
use datafusion_joins_common::rules::Step;

pub fn install_on(builder: &mut SessionStateBuilder) {
    let step = Step::SortedUnions;
    step.install(builder, step.physical_rule(restore_sorts));
}

fn restore_sorts(plan: Plan, _: &ConfigOptions) -> Result<Plan> {
    if !plan.exists(|node| Ok(node.is::<UnionExec>()))? {
        return Ok(plan);
    }
    let sorted = plan.transform_up(|node| {
        let inputs = node.children().into_iter().cloned().collect();
        let inputs = sorted_for(node.as_ref(), inputs)?;
        replace_children_if_necessary(node, inputs).map(Transformed::yes)
    });
    Ok(sorted?.data)
}
