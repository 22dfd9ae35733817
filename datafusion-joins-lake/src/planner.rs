//! Wraps the session's query planner, so that a query sees one snapshot of each table and reads no
//! lake table's folder as plain Parquet.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::datasource::source_as_provider;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::LogicalPlan;
use datafusion_joins_common::planner::Planner;
use datafusion_joins_common::{Plan, async_methods};
use futures::future::join;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::PlainFolders;
use crate::snapshot::{Snapshot, Source};

type Seen = Arc<OnceCell<Arc<dyn Snapshot>>>;

#[derive(Default)]
struct Snapshots(Mutex<HashMap<String, Seen>>);

tokio::task_local! {
    /// DataFusion tells a provider nothing of the query, but plans all its scans in one task.
    static SNAPSHOTS: Arc<Snapshots>;
}

/// The snapshot of the table `identity` that the query being planned has seen, or else the current one.
pub async fn snapshot_of_query(
    identity: &str,
    source: &dyn Source,
    runtime: &RuntimeEnv,
) -> Result<Arc<dyn Snapshot>> {
    let seen = SNAPSHOTS.try_with(|all| all.0.lock().entry(identity.into()).or_default().clone());
    let seen = seen.unwrap_or_default();
    let snapshot = seen.get_or_try_init(|| source.snapshot(runtime)).await;
    snapshot.cloned()
}

#[derive(Debug)]
pub struct LakePlanner {
    pub inner: Planner,
    pub folders: Arc<PlainFolders>,
}

impl QueryPlanner for LakePlanner {
    async_methods!(LakePlanner: create_physical_plan);
}

impl LakePlanner {
    async fn create_physical_plan(
        &self,
        logical: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        let locations = parquet_locations(logical)?;
        let checks = self.folders.check(&locations, session);
        // A query that is planned as a part of another sees what the other does.
        let snapshots = SNAPSHOTS.try_with(Arc::clone).unwrap_or_default();
        let planning = self.inner.create_physical_plan(logical, session);
        let (checked, plan) = join(checks, SNAPSHOTS.scope(snapshots, planning)).await;
        checked.and(plan)
    }
}

/// Of the tables that `plan` reads or inserts into.
fn parquet_locations(plan: &LogicalPlan) -> Result<Vec<ListingTableUrl>> {
    let mut urls = Vec::new();
    plan.apply_with_subqueries(|node| {
        let source = match node {
            LogicalPlan::TableScan(scan) => &scan.source,
            LogicalPlan::Dml(statement) => &statement.target,
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        if let Ok(provider) = source_as_provider(source)
            && let Some(table) = provider.downcast_ref::<ListingTable>()
            && table.options().format.get_ext() == "parquet"
        {
            for url in table.table_paths() {
                if !urls.contains(url) {
                    urls.push(url.clone());
                }
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(urls)
}
