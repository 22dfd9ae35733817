//! Applies the model to a physical plan.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::JoinType;
use datafusion::config::ConfigOptions;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PiecewiseMergeJoinExec, SortMergeJoinExec,
};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, StatisticsArgs, StatisticsContext,
};

use super::join::JoinShape;
use super::{Estimate, FileSamples};
use crate::Plan;
use crate::node::{NodeRegistry, RowFlow};

/// Estimates the nodes of physical plans, each once. Keep one for as long as a rule runs.
///
/// The figures leave out runtime filters.
pub struct Estimator {
    nodes: NodeRegistry,
    /// By address. It holds each node, so that no other gets the same.
    known: HashMap<*const (), (Plan, Rc<Estimate>)>,
    statistics: StatisticsContext,
    samples: Option<FileSamples>,
}

impl Estimator {
    /// For plans of the session that has these options.
    pub fn new(options: &ConfigOptions) -> Self {
        Self {
            nodes: NodeRegistry::of(options).clone(),
            known: HashMap::new(),
            statistics: StatisticsContext::new(),
            samples: options.extensions.get().cloned(),
        }
    }

    /// The estimate, if it is good enough to change a plan for: if it rests on row counts.
    pub fn of(&mut self, plan: &Plan) -> Option<Rc<Estimate>> {
        Some(self.guess(plan)).filter(|estimate| estimate.has_row_counts)
    }

    /// [`Self::of`] for both inputs of `join`.
    pub fn of_inputs(&mut self, join: &dyn ExecutionPlan) -> Option<[Rc<Estimate>; 2]> {
        let [left, right] = join.children().try_into().ok()?;
        Some([self.of(left)?, self.of(right)?])
    }

    /// The estimate, whatever it rests on.
    #[recursive::recursive]
    pub fn guess(&mut self, plan: &Plan) -> Rc<Estimate> {
        if let Some((_, estimate)) = self.known.get(&Arc::as_ptr(plan).cast::<()>()) {
            return estimate.clone();
        }
        let inputs = plan.children().into_iter().map(|input| self.guess(input));
        let inputs: Vec<_> = inputs.collect();
        let mut estimate = self.of_known_node(plan, &inputs).unwrap_or_else(|| {
            let mut estimate = self.as_reported(plan);
            let scanned: f64 = inputs.iter().map(|input| input.scanned_rows).sum();
            estimate.scanned_rows = scanned.max(estimate.rows);
            estimate
        });
        estimate.has_row_counts &=
            inputs.iter().all(|it| it.has_row_counts) && !plan.boundedness().is_unbounded();
        self.assume(plan, estimate)
    }

    /// Takes `estimate` for `plan`. Call it before anything above `plan` is estimated.
    pub fn assume(&mut self, plan: &Plan, estimate: Estimate) -> Rc<Estimate> {
        let estimate = Rc::new(estimate.fitted_to(&plan.schema()).limit(0, plan.fetch()));
        let entry = (plan.clone(), estimate.clone());
        self.known.insert(Arc::as_ptr(plan).cast(), entry);
        estimate
    }

    fn of_known_node(&mut self, plan: &Plan, inputs: &[Rc<Estimate>]) -> Option<Estimate> {
        let (node, schema) = (plan.as_ref(), plan.schema());
        if let Some(wrapped) = self.nodes.wrapped_plan(node) {
            return Some(Estimate::clone(&self.guess(&wrapped)));
        }
        let Some(input) = inputs.first() else {
            return leaf(node);
        };
        let join = self.nodes.as_hash_join(node).map(JoinShape::from);
        Some(if let Some(join) = join.or_else(|| JoinShape::of(node)) {
            join.matches([input, inputs.get(1)?]).output()
        } else if let Some(filter) = node.downcast_ref::<FilterExec>() {
            (input.filter(Some(filter.predicate()))).select(filter.projection().as_deref())
        } else if self.nodes.row_flow(node) == RowFlow::RowWise {
            input.project(self.nodes.input_exprs(node)?.iter().map(Some), &schema)
        } else if let Some(keys) = node.downcast_ref().map(AggregateExec::group_expr) {
            (input.project(keys.expr().iter().map(|it| Some(&it.0)), &schema))
                .grouped(keys.groups())
        } else if let Some(limit) = node.downcast_ref::<GlobalLimitExec>() {
            Estimate::clone(input).limit(limit.skip(), None)
        } else if node.is::<UnionExec>() {
            Estimate::union(inputs)?
        } else if node.is::<UnnestExec>() {
            input.unnested(&schema)
        } else {
            // Sorts, exchanges, windows and their like.
            let keeps_rows = node.fetch().is_some()
                || self.nodes.row_flow(node).keeps_rows()
                || matches!(node.cardinality_effect(), CardinalityEffect::Equal);
            let keeps_columns = (schema.fields()).starts_with(plan.children()[0].schema().fields());
            (keeps_rows && keeps_columns).then(|| Estimate::clone(input))?
        })
    }

    /// What a scan, or a node that is not known here, says of itself.
    fn as_reported(&self, plan: &Plan) -> Estimate {
        let stats = (self.statistics).compute(plan.as_ref(), &StatisticsArgs::new());
        let schema = plan.schema();
        let files = file_scan(plan);
        let reported = stats.ok();
        let reported = reported.and_then(|it| Estimate::of_statistics(&it, &schema));
        let mut estimate = reported
            .or_else(|| Some(Estimate::of_files(files?, &schema)))
            .unwrap_or_else(|| Estimate::of_rows(None, &schema));
        if let Some((samples, files)) = self.samples.as_ref().zip(files) {
            samples.refine(&mut estimate, files, &schema);
        }
        estimate
    }
}

pub(super) fn file_scan(plan: &Plan) -> Option<&FileScanConfig> {
    let source = plan.downcast_ref::<DataSourceExec>()?.data_source();
    source.downcast_ref()
}

/// A leaf that can be measured better than it reports.
fn leaf(node: &dyn ExecutionPlan) -> Option<Estimate> {
    if let Some([series]) = node
        .downcast_ref()
        .map(|it: &LazyMemoryExec| &it.generators()[..])
    {
        return Estimate::of_series(&*series.read(), &node.schema());
    }
    let source = node.downcast_ref::<DataSourceExec>()?.data_source();
    let memory = source.downcast_ref::<MemorySourceConfig>()?;
    let (batches, projection) = (memory.partitions().iter().flatten(), memory.projection());
    Some(Estimate::of_batches(
        batches,
        projection.as_deref(),
        &node.schema(),
    ))
}

impl<'a> JoinShape<'a> {
    /// What `node` asks for, if it is one of DataFusion's joins.
    pub fn of(node: &'a dyn ExecutionPlan) -> Option<Self> {
        let (join_type, keys, filter, projection): (_, &[_], _, _) =
            if let Some(join) = node.downcast_ref::<HashJoinExec>() {
                return Some(join.into());
            } else if let Some(join) = node.downcast_ref::<SortMergeJoinExec>() {
                (join.join_type(), join.on(), join.filter().clone(), None)
            } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
                (
                    *join.join_type(),
                    &[],
                    join.filter().cloned(),
                    join.projection().as_deref(),
                )
            } else if let Some(join) = node.downcast_ref::<PiecewiseMergeJoinExec>() {
                let (left, right) = join.on.clone();
                // The operands are over different inputs, so the filter maps no column to either.
                let comparison = Arc::new(BinaryExpr::new(left, join.operator, right));
                let filter = JoinFilter::new(comparison, Vec::new(), Arc::new(Schema::empty()));
                (join.join_type(), &[], Some(filter), None)
            } else if node.is::<CrossJoinExec>() {
                (JoinType::Inner, &[], None, None)
            } else {
                return None;
            };
        Some(Self {
            join_type,
            keys,
            filter,
            projection,
        })
    }
}
