//! A filter that tests the cheap terms of its predicate first, and the others only on what is left.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::async_try_stream;
use datafusion::physical_expr::expressions::{Column, LikeExpr};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_join_optimizer::join_order::is_safe_to_speculate;
use futures::{StreamExt, TryStreamExt};

use super::Run;
use crate::join::{Batches, Coalescer, Limits};
use crate::table::is_true;
use crate::tasks::cooperate;

/// Rows wait for a full batch through at most this many input batches, for the sake of a `LIMIT`.
const MAX_WAITING_BATCHES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Numbers,
    Strings,
    Patterns,
    /// These keep their written order, and meet only the rows that have passed so far.
    MayFail,
}

#[derive(Debug)]
struct Term {
    stage: Stage,
    /// The input's columns that `test` is over.
    columns: Vec<usize>,
    test: PhysicalExprRef,
}

#[derive(Debug)]
pub struct StagedFilter {
    terms: Vec<Term>,
    projection: Option<Vec<usize>>,
}

impl StagedFilter {
    pub fn new(node: &FilterExec) -> Result<Option<Self>> {
        let input = node.input();
        if node.fetch().is_some()
            || input.boundedness().is_unbounded()
            || is_volatile(node.predicate())
        {
            return Ok(None);
        }
        let terms = split_conjunction(node.predicate()).into_iter();
        let mut terms: Vec<_> =
            (terms.map(|it| Term::new(it, &input.schema()))).collect::<Result<_>>()?;
        terms.sort_by_key(|term| term.stage);
        let projection = node.projection().as_deref().map(<[_]>::to_vec);
        Ok(Some(Self { terms, projection }))
    }

    pub(super) fn run(self: Arc<Self>, mut run: Run) -> Batches {
        let batches = async_try_stream(move |mut out| async move {
            let mut coalescer = Coalescer::new(Limits::for_batches(&run.task));
            for number in 1.. {
                let batch = run.input.try_next().await?;
                let timer = run.time.timer();
                let mut ready = match &batch {
                    Some(batch) => coalescer.push(self.apply(batch)?)?,
                    None => Vec::new(),
                };
                if batch.is_none() || number % MAX_WAITING_BATCHES == 0 {
                    ready.extend(coalescer.flush()?);
                }
                timer.done();
                for batch in ready {
                    out.emit(batch).await;
                }
                if batch.is_none() {
                    break;
                }
                cooperate().await;
            }
            Ok(())
        });
        batches.boxed()
    }

    fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut passing = BooleanBuffer::new_set(batch.num_rows());
        for term in &self.terms {
            passing = term.narrow(passing, batch)?;
        }
        let projected = self.projection.as_ref().map(|it| batch.project(it));
        let projected = projected.transpose()?;
        let passing = BooleanArray::new(passing, None);
        Ok(filter_record_batch(
            projected.as_ref().unwrap_or(batch),
            &passing,
        )?)
    }
}

impl Term {
    fn new(test: &PhysicalExprRef, schema: &Schema) -> Result<Self> {
        if !is_safe_to_speculate(test, schema) {
            return Ok(Self {
                stage: Stage::MayFail,
                columns: (0..schema.fields().len()).collect(),
                test: test.clone(),
            });
        }
        let mut columns: Vec<_> = collect_columns(test).iter().map(Column::index).collect();
        columns.sort_unstable();
        let is_number = |&column: &usize| schema.field(column).data_type().is_primitive();
        let stage = match test.exists(|part| Ok(part.is::<LikeExpr>()))? {
            true => Stage::Patterns,
            false if columns.iter().all(is_number) => Stage::Numbers,
            false => Stage::Strings,
        };
        let test = test.clone().transform_up(|part| {
            let Some(column) = part.downcast_ref::<Column>() else {
                return Ok(Transformed::no(part));
            };
            let position = columns.partition_point(|&it| it < column.index());
            Ok(Transformed::yes(Arc::new(Column::new(
                column.name(),
                position,
            ))))
        })?;
        let test = test.data;
        Ok(Self {
            stage,
            columns,
            test,
        })
    }

    /// Those of the `passing` rows of `batch` for which the term is true.
    fn narrow(&self, passing: BooleanBuffer, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let (left, rows) = (passing.count_set_bits(), passing.len());
        let is_worth_picking = match self.stage {
            _ if left == 0 => return Ok(passing),
            Stage::Numbers => 16 * left < rows,
            Stage::Strings | Stage::Patterns => 2 * left < rows,
            Stage::MayFail => left < rows,
        };
        let operands = batch.project(&self.columns)?;
        if !is_worth_picking {
            return Ok(&passing & &is_true(&self.test, &operands)?);
        }
        let passing = BooleanArray::new(passing, None);
        let verdicts = is_true(&self.test, &filter_record_batch(&operands, &passing)?)?;
        let mut narrowed = BooleanBufferBuilder::new(rows);
        narrowed.append_n(passing.len(), false);
        let bytes = narrowed.as_slice_mut();
        for (row, verdict) in passing.values().set_indices().zip(&verdicts) {
            bytes[row / 8] |= u8::from(verdict) << (row % 8);
        }
        Ok(narrowed.finish())
    }
}
