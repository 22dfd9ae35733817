//! The names by which a query calls the tables that its plan reads.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use datafusion_joins_common::estimate::{Estimate, Estimator};
use datafusion_joins_common::secrets::redact_sql;

use super::{Plan, input};

#[derive(Default)]
pub struct TableNames(Vec<(String, Arc<dyn TableProvider>)>);

impl TableNames {
    pub fn of(query: &LogicalPlan) -> Result<Self> {
        let mut tables: Vec<(String, _)> = Vec::new();
        query.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node
                && let name = redact_sql(&scan.table_name.to_string())
                && tables.iter().all(|it| it.0 != name)
                && let Ok(provider) = source_as_provider(&scan.source)
            {
                tables.push((name, provider));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Self(tables))
    }

    /// A leaf does not know its table, so it is told by its files, or else its columns and rows.
    pub fn of_leaf(&self, leaf: &Plan, estimator: &mut Estimator) -> Option<String> {
        let (schema, files) = (leaf.schema(), input::files(leaf.as_ref()));
        let file = files.and_then(|scan| scan.file_groups.iter().flat_map(|it| it.iter()).next());
        let may_be_read = |table: &Arc<dyn TableProvider>| match (table.downcast_ref(), file) {
            (Some::<&ListingTable>(listing), Some(file)) => {
                (listing.table_paths().iter()).any(|url| url.contains(file.path(), false))
            }
            _ => {
                (schema.fields().iter()).all(|it| table.schema().fields().find(it.name()).is_some())
            }
        };
        let mut tables: Vec<_> = self.0.iter().filter(|it| may_be_read(&it.1)).collect();
        if tables.len() > 1 {
            let rows = estimator.guess(leaf).low_rows;
            tables.retain(|it| {
                Estimate::of_provider(it.1.as_ref()).is_some_and(|it| it.low_rows == rows)
            });
        }
        (tables.len() == 1).then(|| tables[0].0.clone())
    }
}
