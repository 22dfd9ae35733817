//! Sends tasks with replicated reads back to the workers that have them cached.

use std::hash::{DefaultHasher, Hash, Hasher};

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_distributed::{
    RouteTasksEvent, RouteTasksEventResponse, get_distributed_worker_resolver,
};
use datafusion_joins::replicated_read::ReplicatedReadExec;
use url::Url;

/// Ranks the workers by a hash of their URL and the stage's largest replicated table. A stage of few
/// tasks then always gets the same workers, and a worker that leaves or joins moves one task at most.
/// Other stages are left to the engine, which starts at a random worker.
pub(super) fn to_warm_workers(event: RouteTasksEvent) -> Option<Result<RouteTasksEventResponse>> {
    let mut largest = None;
    // The stages beneath this one are on their way already, and no longer among its nodes.
    let walk = event.plan.apply(|node| {
        let read = node.downcast_ref::<ReplicatedReadExec>();
        largest = largest
            .take()
            .max(read.map(|read| (read.size(), read.location())));
        Ok(TreeNodeRecursion::Continue)
    });
    let (_, table) = largest?;
    let route = |_| {
        let workers =
            get_distributed_worker_resolver(event.task_ctx.session_config())?.get_urls()?;
        let urls = ranked(workers, &table)
            .into_iter()
            .cycle()
            .take(event.task_count);
        Ok(RouteTasksEventResponse::new(urls.collect()))
    };
    Some(walk.and_then(route))
}

fn ranked(mut workers: Vec<Url>, table: &str) -> Vec<Url> {
    workers.sort_by_cached_key(|worker| {
        let mut hasher = DefaultHasher::new();
        (worker.as_str(), table).hash(&mut hasher);
        hasher.finish()
    });
    workers
}
