//! The plan node.

mod display;
mod dynamic_filter;
mod execution;
mod head_start;
mod inputs;
mod metrics;
mod mode;
mod pooled;
mod queue;

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_err, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, Partitioning, PhysicalExprRef};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{
    InvariantLevel, SchedulingType, check_default_invariants,
};
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder, PartitionMode};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{
    ChildStats, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements,
    PlanProperties, ReplaceChildrenOptions, StatisticsArgs,
};
use parking_lot::Mutex;

use execution::Execution;
pub(crate) use metrics::JoinMetrics;
pub use mode::{BucketPairing, JoinMode};
pub(crate) use queue::BatchQueue;

use crate::join::JoinSpec;
use crate::runtime_filter::Publication;

#[derive(Clone, Debug)]
enum Strategy {
    Shared,
    Partitioned,
    Bucketed(Arc<dyn BucketPairing>),
}

/// A hash join that keeps its build side in segments, and spills when memory is short.
///
/// The left input is the build side. Inputs, keys, join type, filter, projection, `fetch` and
/// dynamic filter all come from a stock [`HashJoinExec`], the *definition*, which is never executed.
pub struct SegmentedHashJoinExec {
    join: HashJoinExec,
    strategy: Strategy,
    /// Whether output follows the order of the probe rows. That costs a merge after a spill.
    keeps_order: bool,
    /// Whether a row leaves by the partition that its probe row came by.
    keeps_partition: bool,
    /// The keys that runtime filters beneath the probe input test.
    publications: Vec<Publication>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    /// The run that some partitions have yet to join.
    execution: Mutex<Option<Execution>>,
}

impl SegmentedHashJoinExec {
    /// Joins in [`JoinMode::Shared`], with any partitioning of either input.
    #[doc(hidden)]
    pub fn shared(join: &HashJoinExec) -> Result<Self> {
        Self::new(join.builder(), Strategy::Shared, true, true)
    }

    /// Joins in [`JoinMode::Partitioned`]. The inputs must be partitioned alike by the keys.
    #[doc(hidden)]
    pub fn partitioned(join: &HashJoinExec) -> Result<Self> {
        Self::new(join.builder(), Strategy::Partitioned, true, true)
    }

    /// Joins the inputs partition by partition, as `pairing` schedules them. The output has no
    /// declared partitioning or order, and no dynamic filter is published.
    #[doc(hidden)]
    pub fn bucketed(join: &HashJoinExec, pairing: Arc<dyn BucketPairing>) -> Result<Self> {
        Self::new(join.builder(), Strategy::Bucketed(pairing), false, true)
    }

    /// How the inputs are laid out.
    pub fn mode(&self) -> JoinMode {
        match &self.strategy {
            Strategy::Shared => JoinMode::Shared,
            Strategy::Partitioned => JoinMode::Partitioned,
            Strategy::Bucketed(pairing) => pairing.mode(),
        }
    }

    /// What this join computes, over this join's inputs.
    pub fn definition(&self) -> &HashJoinExec {
        &self.join
    }

    /// What [`Self::bucketed`] was given.
    #[doc(hidden)]
    pub fn pairing(&self) -> Option<&Arc<dyn BucketPairing>> {
        match &self.strategy {
            Strategy::Bucketed(pairing) => Some(pairing),
            _ => None,
        }
    }

    /// This join without the promises that nothing above it needs.
    #[doc(hidden)]
    pub fn promising_only(&self, order: bool, partition: bool) -> Result<Self> {
        let partition = self.keeps_partition && (partition || self.mode() != JoinMode::Shared);
        self.rebuilt(self.join.builder(), self.keeps_order && order, partition)
    }

    pub(crate) fn publishing(&self, publications: Vec<Publication>) -> Result<Self> {
        let copy = self.rebuilt(self.join.builder(), self.keeps_order, self.keeps_partition)?;
        Ok(Self {
            publications,
            ..copy
        })
    }

    fn rebuilt(&self, join: HashJoinExecBuilder, order: bool, partition: bool) -> Result<Self> {
        Ok(Self {
            publications: self.publications.clone(),
            ..Self::new(join, self.strategy.clone(), order, partition)?
        })
    }

    /// The arguments of [`Self::promising_only`] that give this join.
    #[doc(hidden)]
    pub fn promises(&self) -> (bool, bool) {
        (self.keeps_order, self.keeps_partition)
    }

    pub(crate) fn keeps_rows_in_place(&self) -> bool {
        self.keeps_order || self.keeps_partition
    }

    fn with_definition(&self, join: HashJoinExecBuilder) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(self.rebuilt(
            join,
            self.keeps_order,
            self.keeps_partition,
        )?))
    }

    fn new(
        join: HashJoinExecBuilder,
        strategy: Strategy,
        order: bool,
        partition: bool,
    ) -> Result<Self> {
        let is_shared = matches!(strategy, Strategy::Shared);
        let stock_mode = if is_shared {
            PartitionMode::CollectLeft
        } else {
            PartitionMode::Partitioned
        };
        let join = join
            .with_partition_mode(stock_mode)
            .recompute_properties()
            .build()?;
        let inputs =
            [join.left(), join.right()].map(|input| input.output_partitioning().partition_count());
        if !is_shared && join.null_aware && inputs != [1, 1] {
            return plan_err!(
                "a null-aware anti join needs all its rows in one table: use the Shared mode"
            );
        }
        let follows_probe = JoinSpec::follows_probe(join.join_type);
        let mut node = Self {
            keeps_order: order && follows_probe,
            keeps_partition: partition && (follows_probe || !is_shared),
            publications: Vec::new(),
            properties: join.properties().clone(),
            join,
            strategy,
            metrics: ExecutionPlanMetricsSet::new(),
            execution: Mutex::new(None),
        };
        node.properties = Arc::new(node.true_properties()?);
        Ok(node)
    }

    /// The stock join's properties, less those that this join does not keep.
    fn true_properties(&self) -> Result<PlanProperties> {
        let mut stock = self.join.properties().clone();
        let builds = self.join.left().output_partitioning().partition_count();
        if self.mode() == JoinMode::Shared && builds > 1 {
            // What holds within each build partition does not hold for the one table.
            let left = Arc::new(CoalescePartitionsExec::new(self.join.left().clone()));
            let join = self
                .join
                .builder()
                .with_new_children(vec![left, self.join.right().clone()])?;
            stock = join.recompute_properties().build()?.properties().clone();
        }
        let mut equivalences = stock.eq_properties.clone();
        let mut partitioning = stock.partitioning.clone();
        if !self.keeps_order {
            equivalences.clear_orderings();
        }
        let partitions = self
            .pairing()
            .map_or(partitioning.partition_count(), |pairing| {
                pairing.schedule().len()
            });
        if self.pairing().is_some() || partitions > 1 && !self.keeps_rows_in_place() {
            equivalences.clear_per_partition_constants();
            partitioning = Partitioning::UnknownPartitioning(partitions);
        }
        let properties = PlanProperties::new(
            equivalences,
            partitioning,
            stock.emission_type,
            stock.boundedness,
        );
        Ok(properties.with_scheduling_type(SchedulingType::Cooperative))
    }

    fn check_partition_counts(&self) -> Result<()> {
        let [left, right] = [self.join.left(), self.join.right()]
            .map(|input| input.output_partitioning().partition_count());
        let scheduled = self
            .pairing()
            .into_iter()
            .flat_map(|pairing| pairing.schedule().iter().flatten());
        if self.mode() != JoinMode::Shared
            && (left != right || scheduled.max().is_some_and(|&last| last >= left))
        {
            return internal_err!(
                "a {:?} join cannot pair inputs of {left} and {right} partitions",
                self.mode()
            );
        }
        Ok(())
    }
}

impl fmt::Debug for SegmentedHashJoinExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct(self.name())
            .field("strategy", &self.strategy)
            .field("join", &self.join)
            .finish_non_exhaustive()
    }
}

impl ExecutionPlan for SegmentedHashJoinExec {
    fn name(&self) -> &'static str {
        "SegmentedHashJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.join.children()
    }

    fn check_invariants(&self, level: InvariantLevel) -> Result<()> {
        check_default_invariants(self, level)?;
        if matches!(level, InvariantLevel::Executable) {
            self.check_partition_counts()?;
            self.pairing()
                .map_or(Ok(()), |pairing| pairing.check(&self.join))?;
        }
        Ok(())
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        match self.strategy {
            Strategy::Partitioned => self.join.input_distribution_requirements(),
            _ => InputDistributionRequirements::new(vec![Distribution::UnspecifiedDistribution; 2]),
        }
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![self.pairing().is_none(); 2]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![false, self.keeps_order]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.join.apply_expressions(visit)
    }

    fn dynamic_expressions_produced(&self) -> Vec<PhysicalExprRef> {
        self.join.dynamic_expressions_produced()
    }

    fn replace_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
        _: ReplaceChildrenOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.with_definition(self.join.builder().with_new_children(children)?)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.with_definition(self.join.builder().with_new_children(children)?)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        self.with_definition(self.join.builder().reset_state())
    }

    fn fetch(&self) -> Option<usize> {
        self.join.fetch()
    }

    fn with_fetch(&self, fetch: Option<usize>) -> Option<Arc<dyn ExecutionPlan>> {
        self.with_definition(self.join.builder().with_fetch(fetch))
            .ok()
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.check_partition_counts()?;
        let partitions = self.properties.partitioning.partition_count();
        if partition >= partitions {
            return internal_err!("a join of {partitions} partitions has no partition {partition}");
        }
        let mut current = self.execution.lock();
        let mut execution = match current.take() {
            Some(execution) if !execution.has_started(partition) => execution,
            _ => Execution::new(self, task)?,
        };
        let stream = execution.stream(partition);
        *current = (!execution.is_handed_out()).then_some(execution);
        Ok(stream)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.join
            .child_stats_requests(partition.filter(|_| self.pairing().is_none()))
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let statistics = self.join.statistics_from_inputs(inputs, args)?;
        if args.partition().is_none() || self.pairing().is_none() && self.keeps_rows_in_place() {
            return Ok(statistics);
        }
        let mut share = Arc::unwrap_or_clone(statistics).to_inexact();
        let partitions = self.pairing().map_or(1, |pairing| pairing.schedule().len());
        share.num_rows = share.num_rows.map(|rows| rows / partitions);
        share.total_byte_size = share.total_byte_size.map(|bytes| bytes / partitions);
        Ok(Arc::new(share))
    }
}
