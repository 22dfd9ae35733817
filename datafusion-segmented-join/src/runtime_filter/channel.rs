//! Carries key sets from a join to the filters beneath it, in the task context.
//!
//! The plan holds no set, so one run never sees another's, and a filter in another process sees none.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};

use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use super::threshold::{Threshold, comparison_of};
use crate::join::{Build, JoinSpec};
use crate::memory::Held;
use crate::table::{KeySet, Keys};

/// A key whose values a join offers to filters.
#[derive(Clone, Copy, Debug)]
pub struct Publication {
    pub id: u64,
    pub offer: Offer,
    /// With more build rows, making the set costs more than it can save.
    pub max_rows: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Offer {
    /// The values of the key at this position in the join's list.
    Key(usize),
    /// The extreme of the bound at this position.
    Bound(usize),
}

enum Published {
    Set(
        Arc<KeySet>,
        #[expect(dead_code, reason = "pays for the set")] Held,
    ),
    Threshold(Threshold),
}

/// One run of a join that has publications.
pub struct Publisher {
    sets: Vec<(Publication, OnceLock<Published>)>,
    outer: Weak<Publisher>,
    /// What the filter nodes beneath chose to run, by address, so that their partitions agree.
    inputs: Mutex<HashMap<usize, Arc<dyn ExecutionPlan>>>,
}

/// Weak, since plan nodes may keep a context after the run has ended.
struct Nearest(Weak<Publisher>);

impl Publisher {
    /// A publisher, and the context in which to execute the join's probe input.
    pub fn new(publications: &[Publication], task: &TaskContext) -> (Arc<Self>, Arc<TaskContext>) {
        let outer = Self::nearest(task);
        let publisher = Arc::new(Self {
            sets: publications.iter().map(|&p| (p, OnceLock::new())).collect(),
            outer: outer.as_ref().map(Arc::downgrade).unwrap_or_default(),
            inputs: Mutex::default(),
        });
        let nearest = Arc::new(Nearest(Arc::downgrade(&publisher)));
        let task = TaskContext::new(
            task.task_id(),
            task.session_id(),
            task.session_config().clone().with_extension(nearest),
            task.scalar_functions().clone(),
            task.higher_order_functions().clone(),
            task.aggregate_functions().clone(),
            task.window_functions().clone(),
            task.runtime_env(),
        );
        (publisher, Arc::new(task))
    }

    pub fn nearest(task: &TaskContext) -> Option<Arc<Self>> {
        let nearest = task.session_config().get_extension::<Nearest>()?;
        nearest.0.upgrade()
    }

    /// `builds` must hold the whole build side between them.
    pub fn publish(&self, spec: &JoinSpec, builds: &[Build]) {
        if builds.iter().any(|build| build.spilled.is_some()) {
            return;
        }
        let segments = || builds.iter().flat_map(|b| &b.resident.table.segments);
        let rows: usize = segments().map(|segment| segment.batch.num_rows()).sum();
        for (publication, slot) in self.sets.iter().filter(|(p, _)| rows <= p.max_rows) {
            let published = match publication.offer {
                Offer::Key(key) => {
                    let column = [spec.build.key_columns[key]];
                    let keys: Vec<_> = segments().map(|s| Keys::new(&s.batch, &column)).collect();
                    let mut held = None;
                    let afford = |bytes| {
                        held = builds.first().and_then(|b| b.budget.try_hold(bytes).ok());
                        held.is_some()
                    };
                    let set = KeySet::new(&keys, spec.null_keys_can_match(), afford);
                    set.zip(held)
                        .map(|(set, held)| Published::Set(Arc::new(set), held))
                }
                Offer::Bound(position) => spec.search.as_ref().and_then(|search| {
                    let (bound, batches) = (
                        comparison_of(search, position)?,
                        segments().map(|it| &it.batch),
                    );
                    Threshold::new(search, bound, batches)
                        .ok()?
                        .map(Published::Threshold)
                }),
            };
            if let Some(published) = published {
                slot.get_or_init(|| published);
            }
        }
    }

    /// The set that this join, or one above it, has published under `id`.
    pub fn set(self: &Arc<Self>, id: u64) -> Option<Arc<KeySet>> {
        self.find(id, |published| match published {
            Published::Set(set, _) => Some(set.clone()),
            Published::Threshold(_) => None,
        })
    }

    pub fn threshold(self: &Arc<Self>, id: u64) -> Option<Threshold> {
        self.find(id, |published| match published {
            Published::Threshold(threshold) => Some(threshold.clone()),
            Published::Set(..) => None,
        })
    }

    fn find<T>(self: &Arc<Self>, id: u64, read: impl Fn(&Published) -> Option<T>) -> Option<T> {
        std::iter::successors(Some(self.clone()), |join| join.outer.upgrade()).find_map(|join| {
            let (_, slot) = join.sets.iter().find(|(p, _)| p.id == id)?;
            read(slot.get()?)
        })
    }

    /// What `choose` returned for the first partition of `input` that asked.
    pub(super) fn get_or_init_scan(
        &self,
        input: &Arc<dyn ExecutionPlan>,
        node: usize,
        choose: impl FnOnce() -> Option<Arc<dyn ExecutionPlan>>,
    ) -> Arc<dyn ExecutionPlan> {
        let mut inputs = self.inputs.lock();
        let chosen = inputs.entry(node);
        chosen
            .or_insert_with(|| choose().unwrap_or_else(|| input.clone()))
            .clone()
    }
}
