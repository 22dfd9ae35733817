//! Makes idle tables and cached bytes give way to queries, since memory pools have no hook for that.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_err};
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, ReplaceChildrenOptions,
};

use super::DimensionCache;
use crate::exec::with_runtime;

#[derive(Debug)]
struct SheddingPool {
    inner: Arc<dyn MemoryPool>,
    cache: DimensionCache,
}

/// `pool` wrapped so that the tables of `cache` give way, or `None` if it needs no wrapping.
pub fn shedding(pool: &Arc<dyn MemoryPool>, cache: &DimensionCache) -> Option<Arc<dyn MemoryPool>> {
    let inner = match pool.downcast_ref::<SheddingPool>() {
        Some(wrapped) if wrapped.cache.is(cache) => return None,
        Some(wrapped) => wrapped.inner.clone(),
        None if matches!(pool.memory_limit(), MemoryLimit::Infinite) => return None,
        None => pool.clone(),
    };
    let cache = cache.clone();
    Some(Arc::new(SheddingPool { inner, cache }))
}

impl fmt::Display for SheddingPool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

impl MemoryPool for SheddingPool {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.inner.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.inner.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.inner.grow(reservation, additional);
        self.cache.make_room_in(self);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.inner.shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let granted = self.inner.try_grow(reservation, additional);
        if granted.is_err() && self.cache.idle_bytes() > 0 {
            // A pool that watches the process's own memory may grant it now.
            self.cache.shed_to(0);
            return self.inner.try_grow(reservation, additional);
        }
        self.cache.make_room_in(self);
        granted
    }

    fn reserved(&self) -> usize {
        self.inner.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.inner.memory_limit()
    }
}

/// Wraps the memory pool for one query. It is put at the root of the plan in a session whose pool
/// `SET datafusion.runtime.memory_limit` has replaced, until the crate is installed again.
#[derive(Debug)]
pub struct CacheMemoryExec {
    input: Arc<dyn ExecutionPlan>,
    cache: DimensionCache,
}

impl CacheMemoryExec {
    pub(crate) fn new(input: Arc<dyn ExecutionPlan>, cache: DimensionCache) -> Self {
        Self { input, cache }
    }
}

impl DisplayAs for CacheMemoryExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => Ok(()),
            _ => f.write_str(self.name()),
        }
    }
}

impl ExecutionPlan for CacheMemoryExec {
    fn name(&self) -> &'static str {
        "CacheMemoryExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn replace_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
        _: ReplaceChildrenOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match <[_; 1]>::try_from(children) {
            Ok([input]) => Ok(Arc::new(Self::new(input, self.cache.clone()))),
            Err(_) => internal_err!("CacheMemoryExec takes one input"),
        }
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mode = datafusion::physical_plan::ChildrenPropertiesMode::Recompute;
        self.replace_children(children, ReplaceChildrenOptions::new(mode))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let Some(memory_pool) = shedding(task.memory_pool(), &self.cache) else {
            return self.input.execute(partition, task);
        };
        self.cache.make_room_in(memory_pool.as_ref());
        let runtime = RuntimeEnv {
            memory_pool,
            ..RuntimeEnv::clone(&task.runtime_env())
        };
        self.input.execute(partition, with_runtime(&task, runtime))
    }
}
