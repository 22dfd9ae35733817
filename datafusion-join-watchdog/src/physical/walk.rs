//! Estimates a physical plan from its leaves up, and judges each join on the way.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::JoinType;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode, PiecewiseMergeJoinExec,
    SortMergeJoinExec,
};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::StatisticsContext;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::UnnestExec;

use super::collection::Collection;
use super::scans::{Scans, from_statistics};
use crate::config::JoinWatchdogConfig;
use crate::estimate::Estimate;
use crate::finding::Finding;
use crate::policy::{Build, Join, judge};

pub(super) fn has_join(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.exists(|node| Ok(JoinNode::of(node.as_ref()).is_some()))
        .unwrap_or(true)
}

/// Whether any choice that `JoinSelection` may make for `plan` would give a finding.
pub(super) fn may_have_finding(
    plan: &Arc<dyn ExecutionPlan>,
    logical: Option<&LogicalPlan>,
    config: &JoinWatchdogConfig,
    options: &ConfigOptions,
) -> bool {
    let collection = Collection::new(config, options);
    let mut doubtful = false;
    for_each_join(plan, logical, &collection, |node, mut join| {
        let inputs = node.children();
        let mut sides = inputs.iter().zip([join.left, join.right]);
        doubtful |= if join.keys.is_empty() {
            let threshold = config.broadcast_threshold as f64;
            join.join_type != JoinType::Inner && sides.any(|(_, side)| side.passes(threshold))
        } else {
            sides.any(|(input, side)| collection.may_take_too_much(input.as_ref(), side))
        };
        if join.build == Build::Whole {
            join.build = Build::NotWhole;
        }
        doubtful = doubtful || judge(&join, config).is_some();
    });
    doubtful
}

/// The findings in a plan that has been through `JoinSelection`.
pub(super) fn findings(
    plan: &Arc<dyn ExecutionPlan>,
    logical: Option<&LogicalPlan>,
    config: &JoinWatchdogConfig,
    options: &ConfigOptions,
) -> Vec<Finding> {
    let collection = Collection::new(config, options);
    let mut findings = Vec::new();
    for_each_join(plan, logical, &collection, |node, mut join| {
        if let Some(hash_join) = node.downcast_ref::<HashJoinExec>()
            && join.build == Build::Whole
            && !collection.took_too_much(hash_join.left().as_ref(), join.left)
        {
            join.build = Build::NotWhole;
        }
        findings.extend(judge(&join, config));
    });
    findings
}

fn for_each_join(
    plan: &Arc<dyn ExecutionPlan>,
    logical: Option<&LogicalPlan>,
    collection: &Collection,
    mut visit: impl FnMut(&dyn ExecutionPlan, Join),
) {
    let mut walk = Walk {
        scans: Scans::of(logical),
        statistics: &collection.statistics,
        visit: &mut visit,
    };
    walk.estimate(plan.as_ref());
}

struct Walk<'a> {
    scans: Scans,
    statistics: &'a StatisticsContext,
    visit: &'a mut dyn FnMut(&dyn ExecutionPlan, Join),
}

impl Walk<'_> {
    fn estimate(&mut self, plan: &dyn ExecutionPlan) -> Estimate {
        let mut inputs = Vec::new();
        for child in plan.children() {
            inputs.push(self.estimate(child.as_ref()));
        }
        let output = if inputs.is_empty() {
            self.scans.estimate(plan, self.statistics)
        } else if let (Some(join), [left, right]) = (JoinNode::of(plan), inputs.as_slice()) {
            self.join(plan, &join, left, right)
        } else {
            operator(plan, inputs, self.statistics)
        };
        output.fitted_to(&plan.schema()).limit(0, plan.fetch())
    }

    fn join(
        &mut self,
        plan: &dyn ExecutionPlan,
        node: &JoinNode,
        left: &Estimate,
        right: &Estimate,
    ) -> Estimate {
        let join = Join {
            join_type: node.join_type,
            left,
            right,
            keys: node.keys,
            filter: node.filter.as_ref(),
            build: node.build,
        };
        let output = join.output();
        (self.visit)(plan, join);
        match node.projection {
            Some(indices) => output.select(indices),
            None => output,
        }
    }
}

/// Any node with inputs, other than a join.
fn operator(
    plan: &dyn ExecutionPlan,
    mut inputs: Vec<Estimate>,
    statistics: &StatisticsContext,
) -> Estimate {
    let schema = plan.schema();
    if plan.is::<UnionExec>() {
        return Estimate::union(inputs, &schema);
    }
    let input = inputs.swap_remove(0);
    if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        let kept = input.filter(Some(filter.predicate()));
        match filter.projection() {
            Some(indices) => kept.select(indices),
            None => kept,
        }
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        input.project(projection.expr().iter().map(|it| Some(&it.expr)), &schema)
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let keys = aggregate.group_expr().expr().iter();
        input
            .project(keys.map(|(key, _)| Some(key)), &schema)
            .distinct()
    } else if let Some(limit) = plan.downcast_ref::<GlobalLimitExec>() {
        input.limit(limit.skip(), limit.fetch())
    } else if plan.is::<UnnestExec>() {
        Estimate::of_rows(input.rows, &schema).reading(vec![input])
    } else if plan.fetch().is_some()
        || matches!(plan.cardinality_effect(), CardinalityEffect::Equal)
    {
        input
    } else {
        inputs.insert(0, input);
        from_statistics(plan, statistics)
            .unwrap_or_else(|| Estimate::of_rows(None, &schema))
            .reading(inputs)
    }
}

/// DataFusion's join operators, in common terms.
struct JoinNode<'a> {
    join_type: JoinType,
    keys: &'a [(PhysicalExprRef, PhysicalExprRef)],
    filter: Option<JoinFilter>,
    build: Build,
    projection: Option<&'a [usize]>,
}

impl<'a> JoinNode<'a> {
    fn of(plan: &'a dyn ExecutionPlan) -> Option<Self> {
        let product = Self {
            join_type: JoinType::Inner,
            keys: &[],
            filter: None,
            build: Build::Whole,
            projection: None,
        };
        if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            Some(Self {
                join_type: *join.join_type(),
                keys: join.on(),
                filter: join.filter().cloned(),
                build: match join.partition_mode() {
                    _ if join.null_aware => Build::NullAware,
                    PartitionMode::CollectLeft => Build::Whole,
                    _ => Build::NotWhole,
                },
                projection: join.projection.as_deref(),
            })
        } else if let Some(join) = plan.downcast_ref::<SortMergeJoinExec>() {
            Some(Self {
                join_type: join.join_type(),
                keys: join.on(),
                filter: join.filter().clone(),
                build: Build::NotWhole,
                ..product
            })
        } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            Some(Self {
                join_type: *join.join_type(),
                filter: join.filter().cloned(),
                projection: join.projection().as_deref(),
                ..product
            })
        } else if let Some(join) = plan.downcast_ref::<PiecewiseMergeJoinExec>() {
            let (left, right) = join.on.clone();
            // Only its text is used, so it needs no schema.
            let comparison = Arc::new(BinaryExpr::new(left, join.operator, right));
            let filter = JoinFilter::new(comparison, Vec::new(), Arc::new(Schema::empty()));
            Some(Self {
                join_type: join.join_type(),
                filter: Some(filter),
                ..product
            })
        } else {
            plan.is::<CrossJoinExec>().then_some(product)
        }
    }
}
