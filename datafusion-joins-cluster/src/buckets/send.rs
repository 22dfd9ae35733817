//! The sending end of a bucket shuffle.
//!
//! The engine shuffles by DataFusion's hash alone: a row goes to slot `hash % (tasks x partitions)`,
//! and each task reads `partitions` slots in a row. So each row gets a *label*, a number whose hash
//! falls in the slot that it must reach. All rows of a slot have one label, which compresses away.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{DataType, Field, SchemaBuilder, UInt32Type};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DataFusionError, Result, SharedResult, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExprRef};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput, Time,
};
use datafusion::physical_plan::repartition::BatchPartitioner;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::StreamExt;

use super::Routing;
use crate::Plan;

const LABEL: &str = "bucket_label";

/// Adds a last column that makes a hash exchange bring each row to the task of its bucket. Rows for
/// a bucket that the join does not need are dropped here, before the network.
#[derive(Debug)]
pub(crate) struct BucketSendExec {
    input: Plan,
    pub routing: Arc<Routing>,
    /// Of the stage that receives.
    pub tasks: usize,
    /// In each of those tasks.
    pub partitions: usize,
    /// One for each slot. DataFusion's hash may differ between builds, so they are found where it runs.
    labels: OnceLock<SharedResult<Vec<u32>>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl BucketSendExec {
    pub fn try_new(
        input: Plan,
        routing: Arc<Routing>,
        tasks: usize,
        partitions: usize,
    ) -> Result<Self> {
        if tasks == 0 || partitions == 0 {
            return internal_err!("a bucket shuffle has nowhere to send rows");
        }
        let mut schema = SchemaBuilder::from(input.schema().as_ref());
        schema.push(Field::new(LABEL, DataType::UInt32, false));
        Ok(Self {
            properties: Arc::new(PlanProperties::new(
                EquivalenceProperties::new(Arc::new(schema.finish())),
                Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
                input.pipeline_behavior(),
                input.boundedness(),
            )),
            input,
            routing,
            tasks,
            partitions,
            labels: OnceLock::new(),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    pub fn label(&self) -> PhysicalExprRef {
        Arc::new(Column::new(LABEL, self.input.schema().fields().len()))
    }

    /// This node beneath an exchange into `slots` partitions.
    pub fn for_slots(&self, slots: usize) -> Result<Self> {
        Self::try_new(
            self.input.clone(),
            self.routing.clone(),
            slots / self.partitions,
            self.partitions,
        )
    }
}

/// For each of `slots`, a number that a hash exchange sends there.
fn find_labels(slots: usize) -> Result<Vec<u32>> {
    // At one number in `slots` for each slot, running out would take a broken hash.
    const ROUNDS: usize = 64;
    let by_label: Vec<PhysicalExprRef> = vec![Arc::new(Column::new(LABEL, 0))];
    let mut exchange = BatchPartitioner::new_hash_partitioner(by_label, slots, Time::new())?;
    let mut labels = vec![None; slots];
    for round in 0..ROUNDS {
        let numbers = (round * 4 * slots..(round + 1) * 4 * slots).map(|number| number as u32);
        let numbers = RecordBatch::try_from_iter([(
            LABEL,
            Arc::new(UInt32Array::from_iter_values(numbers)) as _,
        )])?;
        exchange.partition(numbers, |slot, sent| {
            let first = sent.column(0).as_primitive::<UInt32Type>().values().first();
            labels[slot] = labels[slot].or(first.copied());
            Ok(())
        })?;
        if let Some(labels) = labels.iter().copied().collect() {
            return Ok(labels);
        }
    }
    internal_err!("DataFusion's hash leaves some of {slots} partitions empty")
}

impl DisplayAs for BucketSendExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let spec = &self.routing.route.spec;
        write!(
            f,
            "{}: hash={}, buckets={}, tasks={}",
            self.name(),
            spec.hash().name(),
            spec.count(),
            self.tasks
        )
    }
}

impl ExecutionPlan for BucketSendExec {
    fn name(&self) -> &'static str {
        "BucketSendExec"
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
        datafusion::physical_plan::apply_expression_roots(&self.routing.route.keys, visit)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        let [input] = take_function_args(self.name(), inputs)?;
        Ok(Arc::new(Self::try_new(
            input,
            self.routing.clone(),
            self.tasks,
            self.partitions,
        )?))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let labels = self
            .labels
            .get_or_init(|| find_labels(self.tasks * self.partitions).map_err(Arc::new));
        let labels = labels.as_ref().map_err(DataFusionError::from)?;
        // One slot of each task, so that a batch is cut into no more pieces than it must be.
        let labels: Vec<_> = labels
            .chunks(self.partitions)
            .map(|own| own[partition % own.len()])
            .collect();
        let (routing, schema) = (self.routing.clone(), self.schema());
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches = self.input.execute(partition, task)?.map(move |batch| {
            let (batch, _timer) = (batch?, metrics.elapsed_compute().timer());
            let (mut wanted, mut column) = (
                Vec::with_capacity(batch.num_rows()),
                Vec::with_capacity(batch.num_rows()),
            );
            for task in routing.tasks(&batch, labels.len())? {
                wanted.push(task.is_some());
                column.push(labels[task.unwrap_or(0)]);
            }
            let mut columns = batch.columns().to_vec();
            columns.push(Arc::new(UInt32Array::from(column)));
            let mut batch = RecordBatch::try_new(schema.clone(), columns)?;
            if wanted.contains(&false) {
                batch = filter_record_batch(&batch, &BooleanArray::from(wanted))?;
            }
            Ok(batch.record_output(&metrics))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}
