//! Drops the probe rows that can no longer reach an `ORDER BY ... LIMIT`, before joins widen them.
//!
//! ```text
//! SortExec: TopK(10), t DESC          SortExec: TopK(10), t DESC
//!   SegmentedHashJoinExec               SegmentedHashJoinExec
//!     users                       =>      users
//!     events                              StagedFilterExec: t > the tenth so far
//!                                           events
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion_joins_common::Plan;
use datafusion_joins_common::node::{NodeRegistry, RowFlow, follows_probe};

use crate::SegmentedHashJoinExec;
use crate::operators::OperatorExec;
use crate::runtime_filter::RuntimeFilterExec;
use crate::scan::SelectiveScanExec;

/// `node` with its threshold tested beneath its joins, if it is a sort with a limit and that can be done.
pub fn filter_beneath_joins(node: &Plan, options: &ConfigOptions) -> Result<Option<Plan>> {
    let is_allowed = node.is::<SortExec>() && options.optimizer.enable_topk_dynamic_filter_pushdown;
    let threshold = is_allowed.then(|| node.dynamic_expressions_produced().pop());
    let Some(threshold) = threshold.flatten() else {
        return Ok(None);
    };
    let input = push_down(node.children()[0], threshold, NodeRegistry::of(options))?;
    (input.map(|input| replace_children_if_necessary(node.clone(), vec![input]))).transpose()
}

/// `node` with `threshold`, which is over its output, on the probe side of its lowest join that has the columns.
#[recursive::recursive]
fn push_down(
    node: &Plan,
    threshold: PhysicalExprRef,
    nodes: &NodeRegistry,
) -> Result<Option<Plan>> {
    let join = node.downcast_ref::<SegmentedHashJoinExec>();
    let position = match join {
        Some(join) if join.pairing().is_none() && follows_probe(join.definition().join_type) => 1,
        None if nodes.row_flow(node.as_ref()) != RowFlow::Other => 0,
        _ => return Ok(None),
    };
    let beneath = |key: &PhysicalExprRef| {
        let path = nodes.filter_path(node.as_ref(), key.downcast_ref::<Column>()?.index())?;
        // A join names the column's own input last.
        path.targets
            .into_iter()
            .next_back()
            .filter(|it| it.0 == position && it.1.is::<Column>())
    };
    let keys = threshold
        .children()
        .into_iter()
        .map(|key| Some(beneath(key)?.1));
    let Some(keys) = keys.collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let threshold = threshold.with_new_children(keys)?;
    let mut inputs: Vec<Plan> = node.children().into_iter().cloned().collect();
    let input = inputs[position].clone();
    inputs[position] = match push_down(&input, threshold.clone(), nodes)? {
        Some(filtered) => filtered,
        None if join.is_none() || input.boundedness().is_unbounded() => return Ok(None),
        None => {
            let input = into_scan(&input, &threshold).unwrap_or(input);
            OperatorExec::replacing(Arc::new(FilterExec::try_new(threshold, input)?), 0.0)?
        }
    };
    replace_children_if_necessary(node.clone(), inputs).map(Some)
}

/// `node` with `threshold` inside its scan too, which then decodes no more of the rows that fail.
fn into_scan(node: &Plan, threshold: &PhysicalExprRef) -> Option<Plan> {
    if node.is::<RuntimeFilterExec>() {
        let input = into_scan(node.children()[0], threshold)?;
        return replace_children_if_necessary(node.clone(), vec![input]).ok();
    }
    node.downcast_ref::<SelectiveScanExec>()?
        .with_threshold(threshold)
}
