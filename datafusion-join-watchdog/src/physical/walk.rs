//! Judges each join of a physical plan.

use datafusion::common::JoinType;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode, SortMergeJoinExec};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_joins_common::Plan;
use datafusion_joins_common::estimate::{Estimator, JoinShape};
use datafusion_joins_common::node::{JoinRunner, NodeRegistry};

use super::collection::Collection;
use super::scans::Scans;
use crate::config::JoinWatchdogConfig;
use crate::describe::describe;
use crate::finding::Finding;
use crate::join::{Build, Join, Size, is_indexed};
use crate::policy::judge;

pub(super) fn has_join(plan: &Plan) -> bool {
    plan.exists(|node| Ok(JoinShape::of(node.as_ref()).is_some()))
        .unwrap_or(true)
}

/// Serves one plan, and what `JoinSelection` makes of it, which has the same leaves.
pub(super) struct Walk<'a> {
    config: &'a JoinWatchdogConfig,
    estimator: Estimator,
    scans: Scans,
    collection: Collection<'a>,
    runner: Option<JoinRunner>,
}

impl<'a> Walk<'a> {
    pub fn new(
        plan: &Plan,
        logical: Option<&LogicalPlan>,
        config: &'a JoinWatchdogConfig,
        options: &'a ConfigOptions,
    ) -> Self {
        let mut estimator = Estimator::new(options);
        Self {
            config,
            scans: Scans::matched(plan, logical, &mut estimator),
            estimator,
            collection: Collection::new(config, options),
            runner: NodeRegistry::runner(options),
        }
    }

    /// Whether any choice that `JoinSelection` may make for `plan` would give a finding.
    pub fn may_have_finding(&mut self, plan: &Plan) -> bool {
        joins(plan).any(|(node, spec, inputs, is_limited)| {
            let [left, right] = inputs.map(|input| self.estimator.guess(input));
            let mut sides = inputs.into_iter().zip([Size::of(&left), Size::of(&right)]);
            let depends_on_choice = if spec.keys.is_empty() {
                let threshold = self.config.broadcast_threshold as f64;
                spec.join_type != JoinType::Inner && sides.any(|(_, size)| size.passes(threshold))
            } else {
                sides.any(|(input, size)| self.collection.may_exceed_limit(input.as_ref(), size))
            };
            let join = Join {
                spec: &spec,
                inputs: [&left, &right],
                build: match node.downcast_ref::<HashJoinExec>() {
                    Some(join) if join.null_aware => Build::NullAware,
                    _ => Build::NotWhole,
                },
                is_indexed: false,
            };
            depends_on_choice || judge(&join, !is_limited, self.config).is_some()
        })
    }

    /// The findings in a plan that has been through `JoinSelection`.
    pub fn findings(&mut self, plan: &Plan) -> Vec<Finding> {
        let findings = joins(plan).filter_map(|(node, spec, inputs, is_limited)| {
            let [left, right] = inputs.map(|input| self.estimator.guess(input));
            let join = Join {
                spec: &spec,
                inputs: [&left, &right],
                build: match chosen_build(node, Size::of(&left), &self.collection) {
                    // Our operator holds every table alike, and spills it.
                    Build::Whole if self.runner.is_some() && !spec.keys.is_empty() => {
                        Build::NotWhole
                    }
                    build => build,
                },
                is_indexed: is_indexed(&spec, self.runner),
            };
            let verdict = judge(&join, !is_limited, self.config)?;
            let tables = inputs.map(|input| self.scans.tables_beneath(input));
            Some(describe(&join, &verdict, &tables, self.config))
        });
        findings.collect()
    }
}

fn chosen_build(node: &Plan, left: Size, collection: &Collection) -> Build {
    let is_whole = match node.downcast_ref::<HashJoinExec>() {
        Some(join) if join.null_aware => return Build::NullAware,
        Some(join) => {
            join.mode == PartitionMode::CollectLeft
                && collection.exceeds_limit(join.left().as_ref(), left)
        }
        None => !node.is::<SortMergeJoinExec>(),
    };
    if is_whole {
        Build::Whole
    } else {
        Build::NotWhole
    }
}

/// Each join with its inputs, and whether a limit cuts it short. From the bottom up and from left to right.
fn joins(plan: &Plan) -> impl Iterator<Item = (&Plan, JoinShape<'_>, [&Plan; 2], bool)> {
    let (mut pending, mut joins) = (vec![(plan, false)], Vec::new());
    while let Some((node, is_limited)) = pending.pop() {
        let (inputs, is_limited) = (node.children(), is_limited || node.fetch().is_some());
        if let [left, right] = inputs[..] {
            let spec = JoinShape::of(node.as_ref());
            joins.extend(spec.map(|spec| (node, spec, [left, right], is_limited)));
        }
        let streams = node.is::<ProjectionExec>()
            || node.is::<CoalescePartitionsExec>()
            || node.is::<GlobalLimitExec>()
            || node.is::<LocalLimitExec>();
        pending.extend(inputs.into_iter().map(|it| (it, is_limited && streams)));
    }
    joins.into_iter().rev()
}
