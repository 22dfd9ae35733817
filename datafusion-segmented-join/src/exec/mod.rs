//! The plan node, and one run of it.
//!
//! In `Shared` mode all partitions go through the first state together, and whichever is polled drives
//! it. In the other modes each partition goes through every state alone, once for each input partition
//! that it joins.
//!
//! ```text
//!            +---------------+   memory is short: the largest hash partitions
//! start ---> | collect build | ------------------------------> go to disk
//!            +---------------+                                     :
//!                    | index what is in memory,                    :
//!                    | and publish filters                         :
//!                    v                                             :
//!            +---------------+   rows of spilled partitions        :
//!            |     probe     | ------------------------------> go to disk
//!            +---------------+                                     :
//!                    | the probe input ends                        :
//!                    v                                             v
//!            +---------------+   something spilled     +------------------------+
//!            | emit build    | ----------------------> | join each spilled pair |
//!            | rows, if any  |                         | from `start` again, or |
//!            +---------------+                         | in blocks if too large |
//!                    |                                 +------------------------+
//!                    v                                             |
//!                  done <------------------------------------------+
//! ```
//!
//! For example, in `a LEFT JOIN b` with keys `1, 2, 2` in `a` and `2, 3` in `b`, the probe finds two
//! build rows for `2`, emits both pairs and marks those rows as visited. It finds none for `3`. When
//! `b` ends, the row with key `1` is not marked, and is emitted with NULLs.

mod display;
mod dynamic_filter;
mod early_build;
mod execution;
mod inputs;
mod mode;
mod node_properties;
mod pooled;

use std::fmt;
use std::sync::{Arc, OnceLock};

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
use datafusion_joins_common::node::{JoinGuard, equal_keys, follows_probe};
use parking_lot::Mutex;

pub(crate) use dynamic_filter::has_plain_order;
pub(crate) use early_build::leaf_rows;
use execution::Execution;
pub use mode::{BucketPairing, Guarantees, JoinIndex, JoinMode};

use crate::condition::Search;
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
/// A join without equal keys has the constant key `true = true` there.
pub struct SegmentedHashJoinExec {
    join: HashJoinExec,
    strategy: Strategy,
    guarantees: Guarantees,
    /// The keys that runtime filters beneath the probe input test.
    publications: Vec<Publication>,
    guard: OnceLock<Arc<dyn JoinGuard>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    /// The run that some partitions have yet to join.
    execution: Mutex<Option<Execution>>,
}

impl SegmentedHashJoinExec {
    /// Joins in [`JoinMode::Shared`], with any partitioning of either input.
    pub fn shared(join: &HashJoinExec) -> Result<Self> {
        Self::new(join.builder(), Strategy::Shared, Guarantees::ALL)
    }

    /// Joins in [`JoinMode::Partitioned`]. The inputs must be partitioned alike by the keys.
    pub fn partitioned(join: &HashJoinExec) -> Result<Self> {
        Self::new(join.builder(), Strategy::Partitioned, Guarantees::ALL)
    }

    /// Joins the inputs partition by partition, as `pairing` schedules them. The output has no
    /// declared partitioning or order, and no dynamic filter is published.
    pub fn bucketed(join: &HashJoinExec, pairing: Arc<dyn BucketPairing>) -> Result<Self> {
        let guarantees = Guarantees {
            order: false,
            partitioning: true,
        };
        Self::new(join.builder(), Strategy::Bucketed(pairing), guarantees)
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

    /// How a probe row finds its build rows. Where each key turns out to have few rows, a range or
    /// `OR` join tests them all instead.
    pub fn index(&self) -> JoinIndex {
        match self.search() {
            Some(search) if search.first_match.is_some() => JoinIndex::AsOf,
            Some(search) if search.as_range().is_some() => JoinIndex::Range,
            Some(search) if search.branches.len() > 1 => JoinIndex::Or,
            None if equal_keys(&self.join).is_empty() => JoinIndex::NestedLoop,
            _ => JoinIndex::Hash,
        }
    }

    pub(crate) fn search(&self) -> Option<Search> {
        let filter = self.join.filter().filter(|_| !self.join.null_aware)?;
        Search::of(filter, !equal_keys(&self.join).is_empty()).ok()?
    }

    /// What [`Self::bucketed`] was given.
    pub fn pairing(&self) -> Option<&Arc<dyn BucketPairing>> {
        match &self.strategy {
            Strategy::Bucketed(pairing) => Some(pairing),
            _ => None,
        }
    }

    /// What this join's output keeps of its probe input's layout.
    pub fn output_guarantees(&self) -> Guarantees {
        self.guarantees
    }

    /// This join with only those of its guarantees that are `wanted`. Outside [`JoinMode::Shared`],
    /// rows always keep their partitions.
    pub fn with_output_guarantees(&self, wanted: Guarantees) -> Result<Self> {
        let is_shared = self.mode() == JoinMode::Shared;
        let guarantees = Guarantees {
            order: self.guarantees.order && wanted.order,
            partitioning: self.guarantees.partitioning && (wanted.partitioning || !is_shared),
        };
        self.rebuilt(self.join.builder(), guarantees)
    }

    pub(crate) fn publishing(&self, publications: Vec<Publication>) -> Result<Self> {
        Ok(Self {
            publications,
            ..self.rebuilt(self.join.builder(), self.guarantees)?
        })
    }

    fn rebuilt(&self, join: HashJoinExecBuilder, guarantees: Guarantees) -> Result<Self> {
        Ok(Self {
            publications: self.publications.clone(),
            guard: self.guard.clone(),
            ..Self::new(join, self.strategy.clone(), guarantees)?
        })
    }

    fn keeps_rows_in_place(&self) -> bool {
        self.guarantees != Guarantees::NONE
    }

    fn with_definition(&self, join: HashJoinExecBuilder) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(self.rebuilt(join, self.guarantees)?))
    }

    fn new(join: HashJoinExecBuilder, strategy: Strategy, wanted: Guarantees) -> Result<Self> {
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
        let follows_probe = follows_probe(join.join_type);
        let mut node = Self {
            guarantees: Guarantees {
                // DataFusion planned a nested loop, which has no order.
                order: wanted.order && follows_probe && !equal_keys(&join).is_empty(),
                partitioning: wanted.partitioning && (follows_probe || !is_shared),
            },
            publications: Vec::new(),
            guard: OnceLock::new(),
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
        if !self.guarantees.order {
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
        vec![false, self.guarantees.order]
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
