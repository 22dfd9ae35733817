//! A `GROUP BY` on packed keys, with DataFusion's accumulators.
//!
//! | Mode | When hashing reduces too little | When memory is short |
//! |---|---|---|
//! | Partial | Merges only neighbours from then on, which is all that clustered keys need | Puts out its states, and starts again |
//! | Final or single | | Hands its states and the rest of its input to DataFusion's aggregate, which spills |

mod groups;
mod slots;
mod spill;
mod strings;
mod table;

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::filter;
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{TryEmitter, async_try_stream};
use datafusion::functions_aggregate::{average, count, min_max, stddev, sum};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateInputMode, AggregateMode, AggregateOutputMode, aggregate_expressions,
    evaluate_many,
};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, InputOrderMode};
use futures::{StreamExt, TryStreamExt};

use super::Run;
use crate::join::Batches;
use crate::memory::pool_limit;
use crate::table::evaluate;
use crate::tasks::cooperate;
use groups::Layout;
use slots::Slots;
use table::Table;

/// How many rows ahead a lookup starts to load its slot, and then what the slot points to.
const FAR_AHEAD: usize = 32;
const NEAR_AHEAD: usize = 16;
/// Handing over holds the states twice for a moment, so the partitions take only this part of the limit.
const SHARE_OF_LIMIT: usize = 4;

type Accumulators = Vec<Box<dyn GroupsAccumulator>>;

#[derive(Debug)]
pub struct PackedAggregate {
    node: AggregateExec,
    layout: Arc<Layout>,
    arguments: Vec<Vec<PhysicalExprRef>>,
    /// The keys, and then the states of the functions.
    states: SchemaRef,
    partition_rows: f64,
}

impl PackedAggregate {
    pub fn new(node: &AggregateExec, input_rows: f64) -> Result<Option<Self>> {
        let (keys, schema) = (node.group_expr(), node.schema());
        let is_plain = keys.is_single()
            && *node.mode() != AggregateMode::PartialReduce
            && *node.input_order_mode() == InputOrderMode::Linear
            && node.limit_options().is_none()
            && !node.input().boundedness().is_unbounded()
            && node.aggr_expr().iter().all(|it| is_supported(it));
        let mut fields = schema.fields()[..keys.expr().len()].to_vec();
        let Some(layout) = Layout::of(&fields).filter(|_| is_plain) else {
            return Ok(None);
        };
        for function in node.aggr_expr() {
            fields.extend(function.state_fields()?);
        }
        Ok(Some(Self {
            layout: Arc::new(layout),
            arguments: aggregate_expressions(node.aggr_expr(), node.mode(), keys.expr().len())?,
            states: match node.mode().output_mode() {
                AggregateOutputMode::Partial => schema,
                AggregateOutputMode::Final => Arc::new(Schema::new(fields)),
            },
            partition_rows: input_rows
                / node.input().output_partitioning().partition_count() as f64,
            node: node.clone(),
        }))
    }

    pub(super) fn run(self: Arc<Self>, run: Run) -> Batches {
        async_try_stream(move |out| self.aggregate(run, out)).boxed()
    }

    async fn aggregate(
        self: Arc<Self>,
        mut run: Run,
        mut out: TryEmitter<RecordBatch, DataFusionError>,
    ) -> Result<()> {
        let is_partial = *self.node.mode() == AggregateMode::Partial;
        let (task, time) = (run.task.clone(), run.time.clone());
        let options = &task.session_config().options().execution;
        let batch_rows = task.session_config().batch_size().max(1);
        let partitions = self.node.properties().partitioning.partition_count();
        let most_bytes =
            pool_limit(&task).map_or(usize::MAX, |it| it / SHARE_OF_LIMIT / partitions);
        let consumer = MemoryConsumer::new("PackedAggregate").with_can_spill(true);
        let memory = consumer.register(task.memory_pool());

        let mut table = Table::new(&self)?;
        let mut next_check = options.skip_partial_aggregation_probe_rows_threshold;
        while let Some(batch) = run.input.try_next().await? {
            let timer = time.timer();
            table.add(&self, &batch)?;
            let bytes = table.bytes();
            let fits = bytes <= most_bytes
                && table.groups.len() < Slots::MAX_LEN
                && memory.try_resize(bytes).is_ok();
            let mut is_worth_it = true;
            if is_partial && table.runs >= next_check {
                next_check = 2 * table.runs;
                let share = options.skip_partial_aggregation_probe_ratio_threshold;
                is_worth_it = table.reduces(self.partition_rows, share);
            }
            if fits && is_worth_it {
                timer.done();
                cooperate().await;
                continue;
            }
            let states = std::mem::replace(&mut table, Table::new(&self)?).into_states(&self)?;
            timer.done();
            if !is_partial {
                drop(memory);
                return spill::finish_on_stock(self, slices(states, batch_rows), run, out).await;
            }
            for batch in slices(states, batch_rows) {
                out.emit(batch).await;
            }
            memory.free();
            while !is_worth_it && let Some(batch) = run.input.try_next().await? {
                let timer = time.timer();
                let states = self.merge_neighbours(&batch)?;
                timer.done();
                out.emit(states).await;
            }
            if !is_worth_it {
                return Ok(());
            }
        }
        drop(run);
        let timer = time.timer();
        let rows = match is_partial {
            true => table.into_states(&self)?,
            false => table.into_results(&self)?,
        };
        timer.done();
        memory.shrink(memory.size().saturating_sub(rows.get_array_memory_size()));
        for batch in slices(rows, batch_rows) {
            out.emit(batch).await;
            cooperate().await;
        }
        Ok(())
    }

    fn keys_of(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let keys = self.node.group_expr().expr().iter();
        keys.map(|(key, _)| evaluate(key, batch)).collect()
    }

    fn accumulators(&self) -> Result<Accumulators> {
        let functions = self.node.aggr_expr().iter();
        functions.map(|it| it.create_groups_accumulator()).collect()
    }

    /// The arguments of each function, and the verdicts of its `FILTER`.
    fn inputs_of(&self, batch: &RecordBatch) -> Result<Vec<(Vec<ArrayRef>, Option<BooleanArray>)>> {
        let inputs = evaluate_many(&self.arguments, batch)?.into_iter();
        let inputs = inputs
            .zip(self.node.filter_expr())
            .map(|(arguments, test)| {
                let test = test.as_ref().filter(|_| self.reads_rows());
                let verdicts = test.map(|test| evaluate(test, batch)).transpose()?;
                Ok((arguments, verdicts.map(|it| it.as_boolean().clone())))
            });
        inputs.collect()
    }

    fn reads_rows(&self) -> bool {
        self.node.mode().input_mode() == AggregateInputMode::Raw
    }

    fn update(
        &self,
        accumulators: &mut Accumulators,
        batch: &RecordBatch,
        numbers: &[usize],
        groups: usize,
    ) -> Result<()> {
        for (accumulator, (values, test)) in accumulators.iter_mut().zip(self.inputs_of(batch)?) {
            match self.reads_rows() {
                true => accumulator.update_batch(&values, numbers, test.as_ref(), groups)?,
                false => accumulator.merge_batch(&values, numbers, groups)?,
            }
        }
        Ok(())
    }

    /// A state for each run of equal keys in `batch`.
    fn merge_neighbours(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        if rows == 0 {
            return Ok(RecordBatch::new_empty(self.states.clone()));
        } else if !self.reads_rows() {
            return Ok(RecordBatch::try_new(
                self.states.clone(),
                batch.columns().to_vec(),
            )?);
        }
        let (mut columns, mut accumulators) = (self.keys_of(batch)?, self.accumulators()?);
        let mut changes = BooleanBuffer::new_unset(rows - 1);
        for key in &columns {
            changes =
                &changes | distinct(&key.slice(0, rows - 1), &key.slice(1, rows - 1))?.values();
        }
        let runs = 1 + changes.count_set_bits();
        if 4 * runs > 3 * rows {
            for (accumulator, (values, test)) in accumulators.iter().zip(self.inputs_of(batch)?) {
                columns.extend(accumulator.convert_to_state(&values, test.as_ref())?);
            }
            return Ok(RecordBatch::try_new(self.states.clone(), columns)?);
        }
        let (mut numbers, mut number) = (Vec::with_capacity(rows), 0);
        numbers.push(0);
        numbers.extend(changes.iter().map(|is_new| {
            number += usize::from(is_new);
            number
        }));
        self.update(&mut accumulators, batch, &numbers, runs)?;
        let mut starts = BooleanBufferBuilder::new(rows);
        starts.append(true);
        starts.append_buffer(&changes);
        let starts = BooleanArray::new(starts.finish(), None);
        let keys = columns.iter().map(|key| filter(key, &starts));
        self.states_of(keys.collect::<Result<_, _>>()?, accumulators)
    }

    fn states_of(
        &self,
        mut columns: Vec<ArrayRef>,
        accumulators: Accumulators,
    ) -> Result<RecordBatch> {
        for mut accumulator in accumulators {
            columns.extend(accumulator.state(EmitTo::All)?);
        }
        Ok(RecordBatch::try_new(self.states.clone(), columns)?)
    }
}

/// These have small states, and accumulators that know their size at once.
fn is_supported(function: &AggregateFunctionExpr) -> bool {
    let kind = function.fun().inner();
    let is_known = kind.is::<sum::Sum>()
        || kind.is::<count::Count>()
        || kind.is::<average::Avg>()
        || kind.is::<min_max::Min>()
        || kind.is::<min_max::Max>()
        || kind.is::<stddev::Stddev>();
    is_known
        && !function.is_distinct()
        && function.order_bys().is_empty()
        && !function.field().data_type().is_nested()
        && function.groups_accumulator_supported()
}

fn slices(batch: RecordBatch, rows: usize) -> impl Iterator<Item = RecordBatch> {
    let starts = (0..batch.num_rows()).step_by(rows);
    starts.map(move |start| batch.slice(start, rows.min(batch.num_rows() - start)))
}
