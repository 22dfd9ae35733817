//! Starts to build a small table as soon as its join is executed.
//!
//! The joins of a star are polled one after another, and a small table is often read by one task. Only
//! a head start lets the dimensions load side by side.

use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs, StatisticsContext};
use datafusion_joins_common::node::{NodeRegistry, RowFlow};
use futures::future::BoxFuture;

use super::dynamic_filter::has_expression;
use super::inputs::Inputs;
use crate::join::Build;
use crate::memory::Budget;
use crate::runtime_filter::RuntimeFilterExec;
use crate::table_cache::asks_for_early_build;

/// If the table turns out not to be needed, reading this many rows has wasted milliseconds.
const MAX_ROWS: usize = 256 << 10;
/// Under a tight limit, the joins that are polled first should have the memory.
const SPARE_BYTES: usize = 32 << 20;

/// `build`, already running as a task of its own if that pays.
pub fn maybe_spawn_build(
    inputs: &Inputs,
    budget: &Budget,
    build: BoxFuture<'static, Result<Build>>,
) -> Result<BoxFuture<'static, Result<Build>>> {
    let nodes = NodeRegistry::of(inputs.task().session_config().options());
    let pays = asks_for_early_build(inputs.task(), &inputs.left)
        || is_small_scan(&inputs.left, nodes)? && budget.is_plentiful(SPARE_BYTES);
    if !pays || tokio::runtime::Handle::try_current().is_err() {
        return Ok(build);
    }
    let started = SpawnedTask::spawn(build);
    Ok(Box::pin(async move {
        let joined = started.join_unwind().await;
        joined.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
    }))
}

/// Whether `node` reads few rows, and would read no fewer after waiting for another join's keys.
fn is_small_scan(mut node: &Arc<dyn ExecutionPlan>, nodes: &NodeRegistry) -> Result<bool> {
    while nodes.row_flow(node.as_ref()) != RowFlow::Other && !node.is::<RuntimeFilterExec>() {
        node = node.children()[0];
    }
    if !node.is::<DataSourceExec>() {
        return Ok(false);
    }
    let awaits_keys = has_expression(node, |part| part.is::<DynamicFilterPhysicalExpr>())?;
    Ok(!awaits_keys && leaf_rows(node)? <= MAX_ROWS)
}

/// The rows that a leaf reports. One that cannot tell is taken to be large.
pub fn leaf_rows(leaf: &Arc<dyn ExecutionPlan>) -> Result<usize> {
    let statistics = StatisticsContext::new().compute(leaf.as_ref(), &StatisticsArgs::new())?;
    Ok(*statistics.num_rows.get_value().unwrap_or(&usize::MAX))
}
