//! Runs plans that are deeper than a thread's stack.
//!
//! Each join opens its inputs through [`execute_input`]. A long chain of DataFusion's own operators gets
//! a [`SpareStackExec`] at intervals, which does the same.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties,
    ReplaceChildrenOptions,
};
use datafusion_joins_common::Plan;
use datafusion_joins_common::depth::with_spare_stack;
use futures::{Stream, StreamExt};

use crate::SegmentedHashJoinExec;

/// The most operators that share one reserve of stack.
const MAX_CHAIN: usize = 48;

/// `input.execute`, with stack to spare whenever the input starts, is polled or is dropped.
pub fn execute_input(
    input: &Plan,
    partition: usize,
    task: Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    let batches = with_spare_stack(|| input.execute(partition, task))?;
    let schema = batches.schema();
    Ok(Box::pin(RecordBatchStreamAdapter::new(
        schema,
        SpareStackStream(Some(batches)),
    )))
}

struct SpareStackStream(Option<SendableRecordBatchStream>);

impl Stream for SpareStackStream {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        match &mut self.0 {
            Some(batches) => with_spare_stack(|| batches.poll_next_unpin(cx)),
            None => Poll::Ready(None),
        }
    }
}

impl Drop for SpareStackStream {
    fn drop(&mut self) {
        with_spare_stack(|| self.0 = None);
    }
}

/// Puts a [`SpareStackExec`] in each chain of operators that is longer than [`MAX_CHAIN`].
pub fn break_long_chains(plan: Plan) -> Result<Plan> {
    break_chains(plan, 0)
}

#[recursive::recursive]
fn break_chains(plan: Plan, above: usize) -> Result<Plan> {
    let has_reserve = plan.is::<SegmentedHashJoinExec>() || plan.is::<SpareStackExec>();
    // A bucketed join relies on the very nodes beneath it.
    let join = plan.downcast_ref::<SegmentedHashJoinExec>();
    if plan.children().is_empty() || join.is_some_and(|join| join.pairing().is_some()) {
        return Ok(plan);
    }
    let needs_reserve = above >= MAX_CHAIN && !has_reserve;
    let chain = if has_reserve || needs_reserve {
        0
    } else {
        above + 1
    };
    let inputs = plan.children().into_iter().cloned();
    let inputs = inputs.map(|input| break_chains(input, chain));
    let plan = replace_children_if_necessary(plan.clone(), inputs.collect::<Result<_>>()?)?;
    Ok(match needs_reserve {
        true => Arc::new(SpareStackExec(plan)),
        false => plan,
    })
}

#[derive(Debug)]
struct SpareStackExec(Plan);

impl DisplayAs for SpareStackExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => Ok(()),
            _ => f.write_str(self.name()),
        }
    }
}

impl ExecutionPlan for SpareStackExec {
    fn name(&self) -> &'static str {
        "SpareStackExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn replace_children(
        self: Arc<Self>,
        inputs: Vec<Plan>,
        _: ReplaceChildrenOptions,
    ) -> Result<Plan> {
        match <[_; 1]>::try_from(inputs) {
            Ok([input]) => Ok(Arc::new(Self(input))),
            Err(_) => internal_err!("SpareStackExec takes one input"),
        }
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
        self.replace_children(inputs, options)
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        execute_input(&self.0, partition, task)
    }
}
