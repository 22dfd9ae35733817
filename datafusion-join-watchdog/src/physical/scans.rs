//! Sizes the leaves of a physical plan, and finds which table each of them reads.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::object_store::path::Path;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};

use crate::estimate::{Estimate, Table};

/// The logical plan's scans that no leaf has been matched with yet, each with its position.
pub(super) struct Scans(Vec<(usize, TableScan)>);

impl Scans {
    pub fn of(plan: Option<&LogicalPlan>) -> Self {
        let mut scans = Vec::new();
        if let Some(plan) = plan {
            // The visitor cannot fail.
            let _ = plan.apply_with_subqueries(|node| {
                if let LogicalPlan::TableScan(scan) = node {
                    scans.push((scans.len(), scan.clone()));
                }
                Ok(TreeNodeRecursion::Continue)
            });
        }
        Self(scans)
    }

    pub fn estimate(
        &mut self,
        leaf: &dyn ExecutionPlan,
        statistics: &StatisticsContext,
    ) -> Estimate {
        let measured = measure(leaf, statistics);
        let scan = self.take_match(leaf, measured.as_ref().and_then(|it| it.rows));
        let mut estimate = measured
            // A provider may report statistics although its scan does not.
            .or_else(|| Estimate::of_scan(&scan.as_ref()?.1))
            .or_else(|| Some(Estimate::of_files(source(leaf)?, &leaf.schema())))
            .unwrap_or_else(|| Estimate::of_rows(None, &leaf.schema()));
        let table = match scan {
            Some((position, scan)) => Some((scan.table_name.to_string(), Some(position))),
            None => first_file(leaf).map(|path| (path.to_string(), None)),
        };
        estimate.tables.extend(table.map(|(name, position)| Table {
            name: Arc::from(name),
            position,
        }));
        estimate
    }

    /// A leaf does not know its table, and DataFusion has reordered the joins. So this takes the
    /// scan with the leaf's columns, and tells such scans apart by their files or row counts.
    fn take_match(
        &mut self,
        leaf: &dyn ExecutionPlan,
        rows: Option<f64>,
    ) -> Option<(usize, TableScan)> {
        let schema = leaf.schema();
        let candidates: Vec<usize> = (0..self.0.len())
            .filter(|&index| {
                let fields = self.0[index].1.projected_schema.fields();
                let names = fields.iter().map(|field| field.name());
                names.eq(schema.fields().iter().map(|field| field.name()))
            })
            .collect();
        let first = *candidates.first()?;
        let same_table = |&index: &usize| self.0[index].1.table_name == self.0[first].1.table_name;
        let index = if candidates.iter().all(same_table) {
            first
        } else {
            let confirmed = |&index: &usize| is_source_of(&self.0[index].1, leaf, rows);
            candidates.into_iter().find(confirmed).unwrap_or(first)
        };
        Some(self.0.remove(index))
    }
}

/// What a node's own statistics say of its output.
pub(super) fn from_statistics(
    plan: &dyn ExecutionPlan,
    statistics: &StatisticsContext,
) -> Option<Estimate> {
    let stats = statistics.compute(plan, &StatisticsArgs::new());
    Estimate::of_statistics(stats.ok()?.as_ref(), &plan.schema())
}

fn measure(leaf: &dyn ExecutionPlan, statistics: &StatisticsContext) -> Option<Estimate> {
    let schema = leaf.schema();
    if let Some(memory) = source::<MemorySourceConfig>(leaf) {
        let all = || (0..schema.fields().len()).collect();
        let indices = memory.projection().clone().unwrap_or_else(all);
        let batches = memory.partitions().iter().flatten();
        return Some(Estimate::of_batches(batches, &indices, &schema));
    }
    if let Some(lazy) = leaf.downcast_ref::<LazyMemoryExec>()
        && let [generator] = lazy.generators().as_slice()
    {
        return Estimate::of_series(&*generator.read(), &schema);
    }
    from_statistics(leaf, statistics)
}

fn is_source_of(scan: &TableScan, leaf: &dyn ExecutionPlan, rows: Option<f64>) -> bool {
    let Ok(provider) = source_as_provider(&scan.source) else {
        return false;
    };
    match provider.downcast_ref::<ListingTable>() {
        Some(table) => first_file(leaf).is_some_and(|file| {
            (table.table_paths().iter()).any(|url| file.prefix_matches(url.prefix()))
        }),
        None => Estimate::of_provider(provider.as_ref()).is_some_and(|table| table.rows == rows),
    }
}

fn source<T: DataSource>(leaf: &dyn ExecutionPlan) -> Option<&T> {
    let exec = leaf.downcast_ref::<DataSourceExec>()?;
    exec.data_source().downcast_ref()
}

fn first_file(leaf: &dyn ExecutionPlan) -> Option<&Path> {
    let groups = &source::<FileScanConfig>(leaf)?.file_groups;
    let file = groups.iter().flat_map(|group| group.iter()).next()?;
    Some(&file.object_meta.location)
}
