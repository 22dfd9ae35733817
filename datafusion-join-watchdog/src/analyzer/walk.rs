//! Judges each join of an optimized logical plan.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion_joins_common::estimate::Estimate;
use datafusion_joins_common::node::NodeRegistry;

use crate::config::JoinWatchdogConfig;
use crate::describe::describe;
use crate::finding::{Finding, Reason};
use crate::join::{Build, Join, Table, is_indexed};
use crate::policy::{Verdict, judge};

pub(super) fn findings(
    plan: &LogicalPlan,
    config: &JoinWatchdogConfig,
    options: &ConfigOptions,
    size_check_follows: bool,
) -> Vec<Finding> {
    let (mut findings, runner) = (Vec::new(), NodeRegistry::runner(options));
    Estimate::of_logical(plan, &mut |node, spec, inputs| {
        let build = if node.null_aware {
            Build::NullAware
        } else if spec.keys.is_empty() && !options.optimizer.join_reordering {
            Build::Whole
        } else {
            Build::NotWhole
        };
        let join = Join {
            spec,
            inputs,
            build,
            is_indexed: is_indexed(spec, runner),
        };
        // Our operator's rules may yet mend all but a product.
        let is_final = |it: &Verdict| {
            !size_check_follows || runner.is_none() || it.reason == Reason::Cartesian
        };
        if let Some(verdict) = judge(&join, false, config).filter(is_final) {
            let tables = [tables(&node.left), tables(&node.right)];
            findings.push(describe(&join, &verdict, &tables, config));
        }
    });
    findings
}

fn tables(plan: &LogicalPlan) -> Vec<Table> {
    let mut tables = Vec::new();
    // The visitor cannot fail.
    let _ = plan.apply(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            let (name, position) = (scan.table_name.to_string(), None);
            tables.push(Table {
                name,
                position,
                schema: None,
            });
        }
        Ok(TreeNodeRecursion::Continue)
    });
    tables
}
