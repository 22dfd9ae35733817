//! Finishes an aggregate that outgrows its memory on DataFusion's own, which spills.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext, TryEmitter};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::{PackedAggregate, Run};
use crate::join::Batches;

/// Merges the `states` so far with those of the rest of the input.
pub(super) async fn finish_on_stock(
    aggregate: Arc<PackedAggregate>,
    states: impl Iterator<Item = RecordBatch> + Send + 'static,
    run: Run,
    mut out: TryEmitter<RecordBatch, DataFusionError>,
) -> Result<()> {
    let (node, schema) = (aggregate.node.clone(), aggregate.states.clone());
    // Collected, so that their buffers go with the last of them.
    let states: Vec<_> = states.map(Ok).collect();
    let rest = run
        .input
        .map(move |batch| aggregate.merge_neighbours(&batch?));
    let input = States {
        schema: schema.clone(),
        batches: Mutex::new(Some(stream::iter(states).chain(rest).boxed())),
    };
    let input = StreamingTableExec::try_new(schema, vec![Arc::new(input)], None, [], false, None)?;
    let stock = AggregateExec::try_new(
        AggregateMode::Final,
        node.group_expr().as_final(),
        node.aggr_expr().to_vec(),
        vec![None; node.aggr_expr().len()],
        Arc::new(input),
        node.input_schema(),
    )?;
    let mut batches = stock.execute(0, run.task)?;
    let metrics = stock.metrics().unwrap_or_default();
    for metric in metrics
        .iter()
        .filter(|it| it.value().name().starts_with("spill"))
    {
        run.metrics.register(metric.clone());
    }
    while let Some(batch) = batches.try_next().await? {
        out.emit(RecordBatch::try_new(
            node.schema(),
            batch.columns().to_vec(),
        )?)
        .await;
    }
    Ok(())
}

struct States {
    schema: SchemaRef,
    batches: Mutex<Option<Batches>>,
}

impl fmt::Debug for States {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("States")
    }
}

impl PartitionStream for States {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = stream::iter(self.batches.lock().take()).flatten();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}
