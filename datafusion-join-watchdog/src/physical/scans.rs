//! Finds which table each leaf of a physical plan reads.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::object_store::path::Path;
use datafusion_joins_common::Plan;
use datafusion_joins_common::estimate::{Estimate, Estimator};

use crate::join::Table;

/// A scan of the logical plan, with its position among them.
type Scan = (usize, TableScan);

/// The scan of each leaf, by the leaf's address.
pub(crate) struct Scans(HashMap<*const (), Scan>);

impl Scans {
    /// Also tells `estimator` what a provider reports where its scan does not.
    pub fn matched(plan: &Plan, logical: Option<&LogicalPlan>, estimator: &mut Estimator) -> Self {
        let mut unmatched = Vec::new();
        if let Some(logical) = logical {
            // The visitor cannot fail.
            let _ = logical.apply_with_subqueries(|node| {
                if let LogicalPlan::TableScan(scan) = node {
                    unmatched.push((unmatched.len(), scan.clone()));
                }
                Ok(TreeNodeRecursion::Continue)
            });
        }
        let matched = leaves(plan).into_iter().filter_map(|leaf| {
            let own = estimator.guess(leaf);
            let scan = take_match(&mut unmatched, leaf, own.low_rows)?;
            if !own.has_row_counts
                && let Some(reported) = Estimate::of_scan(&scan.1)
            {
                estimator.assume(leaf, reported);
            }
            Some((Arc::as_ptr(leaf).cast(), scan))
        });
        Self(matched.collect())
    }

    /// The tables that `plan` reads, in the order of the query.
    pub fn tables_beneath(&self, plan: &Plan) -> Vec<Table> {
        let tables = leaves(plan).into_iter().filter_map(|leaf| {
            let scan = self.0.get(&Arc::as_ptr(leaf).cast::<()>());
            Some(Table {
                name: match scan {
                    Some((_, scan)) => scan.table_name.to_string(),
                    None => first_file(leaf)?.to_string(),
                },
                position: scan.map(|it| it.0),
                schema: scan.map(|it| it.1.source.schema()),
            })
        });
        let mut tables: Vec<_> = tables.collect();
        tables.sort_by_key(|table| table.position);
        tables
    }
}

/// From left to right.
fn leaves(plan: &Plan) -> Vec<&Plan> {
    let (mut pending, mut leaves) = (vec![plan], Vec::new());
    while let Some(node) = pending.pop() {
        match node.children() {
            inputs if inputs.is_empty() => leaves.push(node),
            inputs => pending.extend(inputs.into_iter().rev()),
        }
    }
    leaves
}

/// A leaf does not know its table. So this takes the scan with the leaf's columns, and tells such
/// scans apart by their files or row counts.
fn take_match(scans: &mut Vec<Scan>, leaf: &Plan, rows: Option<f64>) -> Option<Scan> {
    let schema = leaf.schema();
    let candidates: Vec<usize> = (0..scans.len())
        .filter(|&index| {
            let fields = scans[index].1.projected_schema.fields();
            let names = fields.iter().map(|field| field.name());
            names.eq(schema.fields().iter().map(|field| field.name()))
        })
        .collect();
    let first = *candidates.first()?;
    let same_table = |&index: &usize| scans[index].1.table_name == scans[first].1.table_name;
    let index = if candidates.iter().all(same_table) {
        first
    } else {
        let confirmed = |&index: &usize| is_source_of(&scans[index].1, leaf, rows);
        candidates.into_iter().find(confirmed).unwrap_or(first)
    };
    Some(scans.remove(index))
}

fn is_source_of(scan: &TableScan, leaf: &Plan, rows: Option<f64>) -> bool {
    let Ok(provider) = source_as_provider(&scan.source) else {
        return false;
    };
    match provider.downcast_ref::<ListingTable>() {
        Some(table) => first_file(leaf).is_some_and(|file| {
            (table.table_paths().iter()).any(|url| file.prefix_matches(url.prefix()))
        }),
        None => Estimate::of_provider(provider.as_ref()).is_some_and(|it| it.low_rows == rows),
    }
}

fn first_file(leaf: &Plan) -> Option<&Path> {
    let source = leaf.downcast_ref::<DataSourceExec>()?.data_source();
    let groups = &source.downcast_ref::<FileScanConfig>()?.file_groups;
    let file = groups.iter().flat_map(|group| group.iter()).next()?;
    Some(&file.object_meta.location)
}
