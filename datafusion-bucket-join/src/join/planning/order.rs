//! What it takes to give a region's top the order that the plain plan had there.

use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::{AcrossPartitions, LexOrdering};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::Plan;
use crate::BucketScanExec;

pub enum Order {
    None,
    /// A sort that DataFusion pushed beneath the join, and that can as well come after it.
    Sorted(LexOrdering),
    /// An order that the input has for free, and that would cost a sort.
    Inherited(LexOrdering),
    /// An order that no sort above is sure to restore.
    Fixed,
}

impl Order {
    pub fn of(plan: &Plan) -> Self {
        let equivalences = plan.equivalence_properties();
        let varies = |across: &AcrossPartitions| *across == AcrossPartitions::Heterogeneous;
        if equivalences
            .constants()
            .iter()
            .any(|constant| varies(&constant.across_partitions))
        {
            return Self::Fixed;
        }
        let source = source_of_order(plan.as_ref());
        let sort = source.downcast_ref::<SortExec>();
        let declared = plan.output_ordering();
        // A single partition needs no merge, so a projection may have dropped a sort column.
        let is_hidden = plan.output_partitioning().partition_count() == 1
            && match sort {
                Some(sort) => declared.map(|order| order.len()) != Some(sort.expr().len()),
                None => may_be_sorted(source),
            };
        match declared {
            _ if is_hidden => Self::Fixed,
            None => Self::None,
            Some(_) if plan.fetch().is_some() || equivalences.oeq_class().len() > 1 => Self::Fixed,
            Some(order) if sort.is_some() => Self::Sorted(order.clone()),
            Some(order) => Self::Inherited(order.clone()),
        }
    }
}

fn source_of_order(mut node: &dyn ExecutionPlan) -> &dyn ExecutionPlan {
    while let Some(input) = node.maintains_input_order().iter().position(|&keeps| keeps)
        && !node.is::<SortExec>()
    {
        node = node.children()[input].as_ref();
    }
    node
}

/// A leaf that has taken in a projection may no longer declare the order that it has.
fn may_be_sorted(node: &dyn ExecutionPlan) -> bool {
    let is_declared = node.output_ordering().is_some();
    if is_declared || !node.children().is_empty() {
        return is_declared;
    }
    let scan = node.downcast_ref().map(BucketScanExec::stock_scan);
    let Some(source) = scan
        .or(node.downcast_ref())
        .map(DataSourceExec::data_source)
    else {
        return true;
    };
    if let Some(files) = source.downcast_ref::<FileScanConfig>() {
        return !files.output_ordering.is_empty();
    }
    source
        .downcast_ref::<MemorySourceConfig>()
        .is_none_or(|memory| {
            let mut columns = 0..memory.original_schema().fields().len();
            memory
                .projection()
                .as_ref()
                .is_some_and(|kept| !columns.all(|column| kept.contains(&column)))
        })
}
