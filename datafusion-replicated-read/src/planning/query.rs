//! What the planner, the registry and the rule share while one query is planned.
//!
//! DataFusion hands a registry only a URL and a rule only the options, so this is task-local.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_joins_common::node::NodeRegistry;
use datafusion_segmented_join::overlay::Overlay;
use object_store::ObjectStore;
use parking_lot::Mutex;
use url::Url;

use super::clock::ClockUse;
use super::verdict::{Readers, replica, verdicts_for};
use crate::storage::{Backend, Client, Grants, VersionedStore, prefix_of};
use crate::{DimensionCache, ReplicatedReadConfig};

tokio::task_local! {
    static CURRENT: Arc<Query>;
}

pub struct Query {
    pub config: ReplicatedReadConfig,
    pub nodes: NodeRegistry,
    pub clock: ClockUse,
    /// The locations that planning will list whole.
    pub tables: Vec<ListingTableUrl>,
    pub cache: DimensionCache,
    pub grants: Grants,
    views: Arc<Views>,
    /// A line for each join, if the query is an `EXPLAIN`.
    notes: Option<Mutex<Vec<String>>>,
}

/// By the store's prefix and instance.
#[derive(Default)]
struct Views(Mutex<HashMap<(String, u64), VersionedStore>>);

impl Query {
    /// A query that is planned as a part of another sees the versions that the other does.
    pub fn new(
        config: ReplicatedReadConfig,
        nodes: NodeRegistry,
        clock: ClockUse,
        tables: Vec<ListingTableUrl>,
        cache: DimensionCache,
        is_explain: bool,
    ) -> Arc<Self> {
        let outer = Self::current().map(|it| (it.grants.clone(), it.views.clone()));
        let (grants, views) = outer.unwrap_or_default();
        Arc::new(Self {
            config,
            nodes,
            clock,
            tables,
            cache,
            grants,
            views,
            notes: is_explain.then(Mutex::default),
        })
    }

    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    pub async fn plan<T>(self: &Arc<Self>, work: impl Future<Output = T>) -> T {
        CURRENT.scope(self.clone(), work).await
    }

    /// This query's view of `store`.
    pub fn view(&self, url: &Url, store: &Arc<dyn ObjectStore>) -> VersionedStore {
        let prefix = prefix_of(url);
        let may_replicate = self.config.covers(url, &prefix);
        let backend = Backend::of(url, store);
        let mut views = self.views.0.lock();
        let view = views
            .entry((prefix, backend.instance()))
            .or_insert_with(|| {
                let mut client = Client::new(backend, self.cache.clone());
                client.grants = self.grants.clone();
                if !may_replicate {
                    return VersionedStore::for_planning_direct(client);
                }
                let here = self
                    .tables
                    .iter()
                    .filter(|it| prefix_of(it.get_url()) == prefix_of(url));
                let paths: Vec<_> = here.map(|table| table.prefix().clone()).collect();
                VersionedStore::for_planning(client, self.config.cache, &paths)
            });
        view.clone()
    }

    /// The view through which `scan`'s files were listed.
    pub fn view_of(&self, scan: &FileScanConfig) -> Option<VersionedStore> {
        let (store, views) = (
            prefix_of(scan.object_store_url.as_ref()),
            self.views.0.lock(),
        );
        let found = views.iter().find(|((prefix, _), _)| *prefix == store);
        found.map(|(_, view)| view.clone())
    }

    /// Whether the query has touched any store whose tables may be replicated.
    pub fn may_replicate(&self) -> bool {
        self.views.0.lock().values().any(|view| !view.is_direct())
    }

    /// Lets what `scan` reads enter the cache, and returns whether each file is there already. A
    /// Parquet scan reads through the view that planned it.
    pub fn keep_bytes_of(&self, scan: &FileScanConfig) -> bool {
        let Some(view) = self.view_of(scan) else {
            return false;
        };
        let files = || scan.file_groups.iter().flat_map(|group| group.iter());
        for file in files() {
            // A lake table's files were never listed.
            if Overlay::of(file).is_some() && view.version(file.path()).is_none() {
                view.pin(&file.object_meta);
            }
            view.keep(file.path());
        }
        files().all(|file| view.is_warm(file.path()))
    }

    /// Queries that touch no store of `replicated_read.schemes` are spared the notes.
    pub fn note_verdicts(
        &self,
        plan: &Arc<dyn ExecutionPlan>,
        options: &ConfigOptions,
        readers: Readers,
    ) -> Result<()> {
        let Some(notes) = self.notes.as_ref().filter(|_| self.may_replicate()) else {
            return Ok(());
        };
        let line = |verdict: crate::JoinVerdict| {
            let join = self.nodes.as_hash_join(verdict.join.as_ref())?;
            let keys = join.on().iter().map(|(build, probe)| {
                format!("{} = {}", fmt_sql(build.as_ref()), fmt_sql(probe.as_ref()))
            });
            let outcome = match verdict.declined {
                None => format!(
                    "{} is replicated",
                    replica(join.left(), &self.nodes)?.location()
                ),
                Some(reason) => format!("not replicated: {reason}"),
            };
            Some(format!(
                "Join on {}: {outcome}",
                keys.collect::<Vec<_>>().join(" AND ")
            ))
        };
        *notes.lock() = verdicts_for(plan, options, readers)?
            .into_iter()
            .filter_map(line)
            .collect();
        Ok(())
    }

    pub fn notes(&self) -> String {
        let notes = self.notes.as_ref();
        notes
            .map(|notes| notes.lock().join("\n"))
            .unwrap_or_default()
    }
}

impl Drop for Views {
    fn drop(&mut self) {
        self.0
            .get_mut()
            .values()
            .for_each(VersionedStore::end_planning);
    }
}
