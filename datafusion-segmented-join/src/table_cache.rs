//! Lets another crate keep the tables of `Shared` joins between queries.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use datafusion::prelude::SessionConfig;
use futures::future::BoxFuture;

pub use crate::join::Lease;
use crate::join::{Build, JoinContext, Resident};
use crate::memory::Budget;
use crate::table::Table;

/// A built table, which only the join can read.
pub type BuiltTable = Arc<dyn Any + Send + Sync>;

/// A table that a join is about to build. Equal rows, keys and layouts give equal tables.
#[non_exhaustive]
pub struct TableRequest<'a> {
    /// The build input.
    pub input: &'a Arc<dyn ExecutionPlan>,
    /// The keys that are computed from its rows, and the filter if that is indexed too.
    pub computed_keys: Vec<Arc<dyn PhysicalExpr>>,
    /// All else that shapes the table.
    pub layout: String,
    /// The running query.
    pub task: &'a Arc<TaskContext>,
}

/// Asked once by each run of a `Shared` join that emits only probe rows, before it builds.
pub trait TableCache: Send + Sync {
    /// The place of this table in the cache, or `None` if it cannot be cached.
    fn slot(&self, request: TableRequest<'_>) -> Option<Box<dyn TableSlot>>;

    /// Whether a join on `input` builds as soon as it is executed, not when it is first polled.
    fn builds_early(&self, input: &Arc<dyn ExecutionPlan>) -> bool;
}

/// One table's place in a [`TableCache`].
pub trait TableSlot: Send + Sync {
    /// The table, unless it is absent or would take more than `room` bytes from the pool.
    fn get(&self, room: usize) -> BoxFuture<'_, Result<Option<(BuiltTable, Lease)>>>;

    /// Offers a table that holds the whole input. The lease pays for it, kept or not.
    fn put(self: Box<Self>, table: BuiltTable, bytes: usize) -> Lease;
}

struct Installed(Arc<dyn TableCache>);

/// Makes the joins of sessions with this configuration use `cache`.
pub fn set_table_cache(config: &mut SessionConfig, cache: Arc<dyn TableCache>) {
    config.set_extension(Arc::new(Installed(cache)));
}

pub(crate) fn asks_for_early_build(task: &TaskContext, input: &Arc<dyn ExecutionPlan>) -> bool {
    let cache = task.session_config().get_extension::<Installed>();
    cache.is_some_and(|cache| cache.0.builds_early(input))
}

pub(crate) struct Slot(Box<dyn TableSlot>);

impl Slot {
    pub fn find(cx: &JoinContext, input: &Arc<dyn ExecutionPlan>) -> Option<Self> {
        let cache = cx.task.session_config().get_extension::<Installed>()?;
        let spec = &cx.spec;
        if spec.tracks_build_rows() {
            return None;
        }
        let (mut computed_keys, mut columns) = spec.build.recipe();
        if let (Some(search), Some(filter)) = (&spec.search, &spec.residual) {
            // The table has an index on the filter.
            computed_keys.push(filter.predicate.clone());
            columns = format!("{columns} {}", search.operands);
        }
        let layout = format!(
            "{columns} null_keys={} only_keys={} segment_rows={} {:?}",
            spec.null_keys_can_match(),
            spec.needs_only_keys(),
            cx.segment_rows(),
            cx.test_mode,
        );
        let request = TableRequest {
            input,
            computed_keys,
            layout,
            task: &cx.task,
        };
        cache.0.slot(request).map(Self)
    }

    pub async fn get(&self, budget: &Arc<Budget>) -> Result<Option<Build>> {
        let found = self.0.get(budget.room()).await?;
        Ok(found.and_then(|(table, lease)| {
            Some(Build {
                resident: Arc::new(Resident::leased(table.downcast::<Table>().ok()?, lease)),
                spilled: None,
                budget: budget.clone(),
                // Only a build that spilled is divided among its users.
                shared_by: 1,
            })
        }))
    }

    /// Hands the table, and the bill for it, to the cache.
    pub fn put(self, mut build: Build) -> Build {
        if build.spilled.is_none() {
            let (table, bytes) = (build.resident.table.clone(), build.resident.bytes);
            drop(build.resident);
            let lease = self.0.put(table.clone(), bytes);
            build.resident = Arc::new(Resident::leased(table, lease));
        }
        build
    }
}
