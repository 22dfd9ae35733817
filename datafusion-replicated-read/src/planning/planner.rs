//! Wraps the session's query planner, so that versions are checked before any scan is planned.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::display::{PlanType, StringifiedPlan};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::datasource::source_as_provider;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::explain::ExplainExec;
use datafusion_joins_common::async_methods;
use datafusion_joins_common::node::NodeRegistry;
use datafusion_joins_common::planner::Planner;
use datafusion_joins_common::rules::Step;
use futures::future::{Either, join_all, select};
use futures::{FutureExt, StreamExt};

use super::verdict::has_replica;
use super::{ClockWatch, Query};
use crate::cache::{CacheMemoryExec, shedding};
use crate::storage::prefix_of;
use crate::{DimensionCache, ReplicatedReadConfig};

#[derive(Debug)]
pub struct VersionCheckingPlanner {
    pub inner: Planner,
    pub clock: Arc<ClockWatch>,
}

impl QueryPlanner for VersionCheckingPlanner {
    async_methods!(VersionCheckingPlanner: create_physical_plan);
}

impl VersionCheckingPlanner {
    async fn create_physical_plan(
        &self,
        logical: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let config = ReplicatedReadConfig::of(session.config_options());
        let cache = DimensionCache::of(session.config()).unwrap_or_else(DimensionCache::global);
        let runtime = session.runtime_env();
        // Installing switches this cache off, but `SET` and `RESET` can bring it back.
        if let Some(listings) = runtime.cache_manager.get_list_files_cache() {
            // Not `clear`: another query could put an older listing back before this one looks.
            listings.update_cache_limit(0);
        }
        let tables = listed_tables(logical, &config)?;
        let clock = self
            .clock
            .use_by_query(session.execution_props().query_execution_start_time);
        let is_explain = matches!(logical, LogicalPlan::Explain(_));
        let nodes = NodeRegistry::of(session.config_options()).clone();
        let query = Query::new(config, nodes, clock, tables, cache.clone(), is_explain);

        let planning = self.inner.create_physical_plan(logical, session);
        // DataFusion plans only as many scans at once as there are cores.
        let checks = join_all(
            query
                .tables
                .iter()
                .map(|table| check_versions(table, session)),
        )
        .boxed();
        let planning = async {
            match select(checks, planning).await {
                Either::Left((_, planning)) => planning.await,
                Either::Right((plan, _)) => plan,
            }
        };
        let plan = query.plan(planning).await?;

        if let Some(explain) = plan.downcast_ref::<ExplainExec>() {
            return Ok(with_notes(explain, query.notes()).unwrap_or(plan));
        }
        let is_unguarded = shedding(&runtime.memory_pool, &cache).is_some()
            && (cache.idle_bytes() > 0 || has_replica(&plan)?);
        Ok(match is_unguarded {
            true => Arc::new(CacheMemoryExec::new(plan, cache)),
            false => plan,
        })
    }
}

/// The locations that planning will list whole. A partitioned table may be listed only in part.
fn listed_tables(
    plan: &LogicalPlan,
    config: &ReplicatedReadConfig,
) -> Result<Vec<ListingTableUrl>> {
    let mut urls = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Ok(provider) = source_as_provider(&scan.source)
            && let Some(table) = provider.downcast_ref::<ListingTable>()
            && table.options().table_partition_cols.is_empty()
        {
            urls.extend(table.table_paths().iter().cloned());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    urls.retain(|url| config.covers(url.get_url(), &prefix_of(url.get_url())));
    Ok(urls)
}

/// The query's view remembers the answer for the table's own listing, which also reports any error.
async fn check_versions(table: &ListingTableUrl, session: &dyn Session) {
    if let Ok(store) = session.runtime_env().object_store(table)
        && let Ok(mut files) = table.list_all_files(session, store.as_ref(), "").await
    {
        files.next().await;
    }
}

fn with_notes(explain: &ExplainExec, notes: String) -> Option<Arc<dyn ExecutionPlan>> {
    if notes.is_empty() {
        return None;
    }
    let mut rows = explain.stringified_plans().to_vec();
    rows.retain(|row| row.should_display(explain.verbose()));
    let optimizer_name = Step::ReplicatedRead.name().into();
    rows.push(StringifiedPlan::new(
        PlanType::OptimizedPhysicalPlan { optimizer_name },
        notes,
    ));
    // Only a verbose node shows a row of that type.
    Some(Arc::new(ExplainExec::new(explain.schema(), rows, true)))
}
