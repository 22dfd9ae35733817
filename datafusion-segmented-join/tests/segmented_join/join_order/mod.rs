//! The rewrites that choose the order of joins and their build sides.

mod buckets;
mod property;
mod rewrites;
mod samples;
mod tables;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::prelude::SessionContext;
use datafusion_segmented_join::SegmentedHashJoinExec;

use crate::session::{Plan, execute};

const REWRITES: [&str; 5] = [
    "reorder_joins",
    "move_semi_joins",
    "choose_build_side",
    "stream_not_in",
    "aggregate_early",
];

async fn use_only(ctx: &SessionContext, rewrites: &[&str]) {
    for rewrite in REWRITES {
        let is_on = rewrites.contains(&rewrite);
        execute(ctx, &format!("SET segmented_join.{rewrite} = {is_on}")).await;
    }
}

/// Each join's type and first build key, inputs before their join.
fn joins(plan: &Plan) -> Vec<String> {
    let mut joins = Vec::new();
    let visit = plan.apply(|node| {
        if let Some(join) = node.downcast_ref::<SegmentedHashJoinExec>() {
            let (join, key) = (join.definition(), join.definition().on[0].0.to_string());
            let name = key.split('@').next().unwrap();
            joins.insert(0, format!("{} {name}", join.join_type));
        }
        Ok(TreeNodeRecursion::Continue)
    });
    visit.unwrap();
    joins
}
