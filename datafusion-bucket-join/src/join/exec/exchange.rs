//! Routes one input of a join to the buckets of the other.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DataFusionError, Result, Statistics, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{EvaluationType, SchedulingType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, RecordOutput, SpillMetrics,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    PlanProperties, ReplaceChildrenOptions, StatisticsArgs,
};
use datafusion_joins_common::Plan;
use datafusion_joins_common::in_parallel;
use datafusion_joins_common::node::{NodeProperties, Reliance};
use datafusion_segmented_join::scatter::{Pile, Scatter};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::{BucketRoute, rearranged};
use crate::join::layout::Placement;

/// Any partition that is polled drives this, so none waits for another.
type Routing = Shared<BoxFuture<'static, Result<Arc<Mutex<Vec<Pile>>>, Arc<DataFusionError>>>>;

/// Routes one input of a bucket shuffle join to the buckets of the other.
///
/// The join reads its partitions one after another, so the whole input is routed first. It is held
/// in the memory pool, and spills when that is a quarter full. Rows for a bucket that the join does not
/// need are dropped.
#[derive(Debug)]
pub struct BucketExchangeExec {
    input: Plan,
    route: Arc<BucketRoute>,
    placement: Arc<Placement>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    /// The run that some partitions have yet to join.
    run: Mutex<Option<Run>>,
}

#[derive(Debug)]
struct Run {
    routing: Routing,
    started: Vec<bool>,
    waiting: usize,
    baseline: BaselineMetrics,
}

impl BucketExchangeExec {
    /// Sends each row of `input` to the partition that `placement` gives its bucket.
    pub fn try_new(input: Plan, route: BucketRoute, placement: Placement) -> Result<Self> {
        if placement.count() != route.spec.count() {
            return internal_err!(
                "{} cannot be placed as {} buckets",
                route.spec,
                placement.count()
            );
        }
        let properties = rearranged(input.properties(), placement.partitions())
            .with_evaluation_type(EvaluationType::Eager)
            .with_scheduling_type(SchedulingType::Cooperative);
        Ok(Self {
            input,
            route: Arc::new(route),
            placement: Arc::new(placement),
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
            run: Mutex::new(None),
        })
    }

    /// How a row's bucket is found.
    pub fn route(&self) -> &BucketRoute {
        &self.route
    }

    /// The partition of each bucket.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    fn over(&self, children: Vec<Plan>) -> Result<Plan> {
        let [input] = take_function_args(self.name(), children)?;
        Ok(Arc::new(Self::try_new(
            input,
            self.route().clone(),
            self.placement().clone(),
        )?))
    }

    fn start(&self, task: &Arc<TaskContext>) -> Run {
        let inputs = 0..self.input.output_partitioning().partition_count();
        let routers: Vec<_> = inputs
            .map(|input| self.route_input(input, task.clone()))
            .collect();
        let routing = async move {
            let mut routed = in_parallel(routers).await?.into_iter();
            let mut piles = routed.next().unwrap_or_default();
            for more in routed {
                piles
                    .iter_mut()
                    .zip(more)
                    .for_each(|(pile, more)| pile.append(more));
            }
            Result::<_>::Ok(Arc::new(Mutex::new(piles)))
        };
        Run {
            routing: routing.map_err(Arc::new).boxed().shared(),
            started: vec![false; self.placement.partitions()],
            waiting: self.placement.partitions(),
            baseline: BaselineMetrics::new(&self.metrics, 0),
        }
    }

    fn route_input(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> impl Future<Output = Result<Vec<Pile>>> + use<> {
        let (input, route, placement) = (
            self.input.clone(),
            self.route.clone(),
            self.placement.clone(),
        );
        let time = MetricBuilder::new(&self.metrics).elapsed_compute(partition);
        let dropped = MetricBuilder::new(&self.metrics).counter("dropped_rows", partition);
        let spills = SpillMetrics::new(&self.metrics, partition);
        async move {
            let tasks = input.output_partitioning().partition_count();
            let mut scatter = Scatter::new(
                "BucketExchange",
                task.clone(),
                placement.partitions(),
                tasks,
                spills,
            );
            let mut batches = make_cooperative(input.execute(partition, task)?);
            while let Some(batch) = batches.try_next().await? {
                let _timer = time.timer();
                let mut places = route.buckets(&batch)?;
                places
                    .iter_mut()
                    .for_each(|place| *place = placement.partition_of(*place));
                let unwanted = places
                    .iter()
                    .filter(|&&place| place == Placement::NOWHERE)
                    .count();
                dropped.add(unwanted);
                if unwanted < places.len() {
                    scatter.push(&batch, &places)?;
                }
            }
            let _timer = time.timer();
            scatter.finish()
        }
    }
}

// Not a plain exchange: it drops the rows of buckets that have no partition.
impl NodeProperties for BucketExchangeExec {
    fn partitioning_reliance(&self, _: usize) -> Reliance {
        Reliance::Never
    }

    fn order_reliance(&self, _: usize) -> Reliance {
        Reliance::Never
    }
}

impl DisplayAs for BucketExchangeExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (hash, count) = (self.route.spec.hash().name(), self.route.spec.count());
        let keys = self
            .route
            .keys
            .iter()
            .map(|key| fmt_sql(key.as_ref()).to_string());
        let keys = keys.collect::<Vec<_>>().join(", ");
        match format {
            DisplayFormatType::TreeRender => {
                writeln!(f, "hash={hash}\nbuckets={count}\nkey={keys}")
            }
            _ => write!(
                f,
                "{}: hash={hash}, buckets={count}, key=[{keys}]",
                self.name()
            ),
        }
    }
}

impl ExecutionPlan for BucketExchangeExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        datafusion::physical_plan::apply_expression_roots(&self.route.keys, visit)
    }

    fn replace_children(
        self: Arc<Self>,
        children: Vec<Plan>,
        _: ReplaceChildrenOptions,
    ) -> Result<Plan> {
        self.over(children)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        self.over(children)
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if partition >= self.placement.partitions() {
            return internal_err!("a bucket exchange has no partition {partition}");
        }
        let mut current = self.run.lock();
        let run = current.take().filter(|run| !run.started[partition]);
        let mut run = run.unwrap_or_else(|| self.start(&task));
        run.started[partition] = true;
        run.waiting -= 1;
        let (routing, output) = (run.routing.clone(), run.baseline.clone());
        *current = (run.waiting > 0).then_some(run);

        let pile = routing
            .map_err(DataFusionError::Shared)
            .map_ok(move |piles| {
                let pile = piles.lock().get_mut(partition).map(std::mem::take);
                pile.unwrap_or_default().read()
            });
        let batches = stream::once(pile)
            .try_flatten()
            .map_ok(move |batch| batch.record_output(&output));
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches.boxed(),
        ))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(None)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::new(match args.partition() {
            None => inputs[0].as_ref().clone().to_inexact(),
            Some(_) => Statistics::new_unknown(&self.schema()),
        }))
    }
}
