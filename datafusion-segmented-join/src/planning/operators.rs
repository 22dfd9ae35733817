//! Puts our operators in place of the large scans, filters and aggregates of a query that joins.

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion_joins_common::Plan;
use datafusion_joins_common::estimate::Estimator;
use datafusion_joins_common::node::{NodeRegistry, RowFlow};

use super::top_rows::filter_beneath_joins;
use crate::operators::OperatorExec;
use crate::runtime_filter::RuntimeFilterExec;
use crate::scan::SelectiveScanExec;
use crate::{SegmentedHashJoinExec, SegmentedJoinConfig};

/// For a finished `plan`, which will run in this process.
pub fn use_own_operators(plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    if !plan.exists(|node| Ok(node.is::<SegmentedHashJoinExec>()))? {
        return Ok(plan);
    }
    rewrite(
        plan,
        false,
        &SegmentedJoinConfig::of(options),
        options,
        &mut Estimator::new(options),
    )
}

/// `feeds_top_k` says that no join or aggregate lies between `plan` and a sort with a limit.
#[recursive::recursive]
fn rewrite(
    mut plan: Plan,
    feeds_top_k: bool,
    config: &SegmentedJoinConfig,
    options: &ConfigOptions,
    estimator: &mut Estimator,
) -> Result<Plan> {
    // A bucketed join relies on the very nodes beneath it.
    let join = plan.downcast_ref::<SegmentedHashJoinExec>();
    if join.is_some_and(|join| join.pairing().is_some()) {
        return Ok(plan);
    }
    let is_wanted = config.stage_filters && plan.is::<FilterExec>()
        || config.pack_group_keys && plan.is::<AggregateExec>();
    let input = is_wanted.then(|| estimator.guess(plan.children()[0]));
    let input = input.filter(|it| it.scanned_rows >= config.rounded_segment_rows() as f64);

    // DataFusion reads the most promising row groups first for such a sort.
    let feeds_top_k = plan.is::<SortExec>() && plan.fetch().is_some()
        || feeds_top_k && NodeRegistry::of(options).row_flow(plan.as_ref()) != RowFlow::Other;
    let inputs = plan.children().into_iter();
    let inputs = inputs.map(|input| {
        let is_large_scan = input.is::<DataSourceExec>()
            && estimator.guess(input).rows >= config.rounded_segment_rows() as f64;
        if !is_large_scan || feeds_top_k || !config.scan_selectively {
            return rewrite(input.clone(), feeds_top_k, config, options, estimator);
        }
        let filters = plan.downcast_ref().map(RuntimeFilterExec::filters);
        Ok(SelectiveScanExec::above(
            input.clone(),
            filters.unwrap_or_default(),
        ))
    });
    plan = replace_children_if_necessary(plan.clone(), inputs.collect::<Result<_>>()?)?;
    match input {
        Some(input) => OperatorExec::replacing(plan, input.rows),
        None if config.filter_top_rows => Ok(filter_beneath_joins(&plan, options)?.unwrap_or(plan)),
        None => Ok(plan),
    }
}
