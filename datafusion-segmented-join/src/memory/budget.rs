//! How much of the memory pool one table may take.
//!
//! A budget starts out *open*: it grows while the pool stays under a ceiling that leaves room for
//! other operators. When that fails the join spills, and the budget is *fixed* at an allowance that
//! stays reserved to the end, so that a spilling join never competes for memory again.
//!
//! An unbounded pool refuses nothing, so under one the joins of the whole process keep to
//! [`default_memory_limit`] by themselves.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::common::{Result, resources_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation, human_readable_size,
};
use datafusion::physical_plan::metrics::Gauge;
use datafusion_joins_common::default_memory_limit;
use parking_lot::Mutex;

/// A join that can spill takes this share of the limit even from a full pool: it must progress.
const FLOOR_SHARE: usize = 32;
const MIN_FLOOR: usize = 32 << 10;
const FLOOR_WITHOUT_KNOWN_LIMIT: usize = 1 << 20;

/// What the joins of this process hold. Sessions have a pool each, but share the machine.
static HELD_BY_ALL: AtomicUsize = AtomicUsize::new(0);

/// Stands in for [`default_memory_limit`], in bytes. Add it with `SessionConfig::with_extension`.
pub struct ProcessLimit(pub usize);

pub fn pool_limit(task: &TaskContext) -> Option<usize> {
    match task.memory_pool().memory_limit() {
        MemoryLimit::Finite(limit) => Some(limit),
        MemoryLimit::Infinite => {
            let stand_in = task.session_config().get_extension::<ProcessLimit>();
            Some(stand_in.map_or_else(default_memory_limit, |limit| limit.0))
        }
        MemoryLimit::Unknown => None,
    }
}

/// The bytes that all budgets of one join hold, and their peak.
#[derive(Debug)]
pub struct Usage {
    current: AtomicUsize,
    peak: Gauge,
}

impl Usage {
    pub fn new(peak: Gauge) -> Self {
        Self {
            current: AtomicUsize::new(0),
            peak,
        }
    }
}

pub struct Budget {
    /// Always covers both the bytes held and the allowance.
    reservation: MemoryReservation,
    pool: Arc<dyn MemoryPool>,
    usage: Arc<Usage>,
    limit: Option<usize>,
    /// The most that the whole pool may hold for this budget to grow.
    ceiling: Option<usize>,
    floor: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    held: usize,
    allowance: Option<usize>,
}

impl Budget {
    /// One of the `tables` budgets of a join. Without `can_spill` it may take the whole pool.
    pub fn new(task: &TaskContext, usage: Arc<Usage>, tables: usize, can_spill: bool) -> Arc<Self> {
        let limit = pool_limit(task);
        let execution = &task.session_config().options().execution;
        // A sort reserves this much for each partition before it holds a row.
        let for_sorts = 2 * execution.target_partitions * execution.sort_spill_reservation_bytes;
        let ceiling = limit.map(|limit| limit - for_sorts.clamp(limit / 5, limit / 2));
        let floor = limit.map_or(FLOOR_WITHOUT_KNOWN_LIMIT, |limit| {
            limit / FLOOR_SHARE / tables
        });
        Arc::new(Self {
            // Not registered as spillable: a built table cannot be given back while it is probed,
            // and a fair pool would cut every sort's share for each join, however small.
            reservation: MemoryConsumer::new("SegmentedHashJoin").register(task.memory_pool()),
            pool: task.memory_pool().clone(),
            usage,
            limit,
            ceiling: match can_spill {
                true => ceiling,
                // A bounded pool refuses by itself, and names its consumers.
                false => limit.filter(|_| is_unbounded(task.memory_pool())),
            },
            floor: if can_spill { floor.max(MIN_FLOOR) } else { 0 },
            state: Mutex::default(),
        })
    }

    /// Holds `bytes` for a table, if they fit.
    pub fn try_hold(self: &Arc<Self>, bytes: usize) -> Result<Held> {
        let mut state = self.state.lock();
        let wanted = state.held + bytes;
        match state.allowance {
            Some(allowance) if wanted > Self::table_share(allowance) => {
                return resources_err!("the join may use {}", human_readable_size(allowance));
            }
            Some(_) => {}
            None if wanted <= self.floor => {}
            None if bytes > self.room() => {
                return resources_err!("the rest of the memory pool is left to other operators");
            }
            None => self.reservation.try_resize(wanted)?,
        }
        Ok(self.record(&mut state, bytes))
    }

    /// Holds `bytes` that are in memory already, or that the allowance was planned for.
    pub fn hold(self: &Arc<Self>, bytes: usize) -> Held {
        self.record(&mut self.state.lock(), bytes)
    }

    /// The part of an allowance that a table may take; the rest is for spill buffers.
    pub fn table_share(allowance: usize) -> usize {
        allowance / 4 * 3
    }

    /// Fixes the budget, unless it is fixed, and returns its allowance. A third of what it holds
    /// goes back to the pool, for the joins that have yet to build.
    pub fn fix(&self) -> usize {
        let mut state = self.state.lock();
        let allowance = state
            .allowance
            .unwrap_or((state.held / 3 * 2).max(self.floor));
        self.set_allowance(&mut state, allowance);
        allowance
    }

    /// Fixes the budget at exactly `allowance`, for good.
    pub fn with_allowance(&self, allowance: usize) -> Arc<Self> {
        self.child(self.reservation.new_empty(), allowance)
    }

    /// Adds half of the memory that has come free since the budget was fixed.
    pub fn enlarge(&self) {
        let mut state = self.state.lock();
        if let (Some(allowance), Some(_)) = (state.allowance, self.ceiling) {
            let extra = self.room() / 2;
            if self.reservation.try_grow(extra).is_ok() {
                self.set_allowance(&mut state, allowance + extra);
            }
        }
    }

    /// Moves `bytes` of the allowance into a fixed budget of their own.
    pub fn carve(&self, bytes: usize) -> Arc<Self> {
        let mut state = self.state.lock();
        let unused = self.reservation.size().saturating_sub(state.held);
        let child = self.child(self.reservation.split(bytes.min(unused)), bytes);
        let left = state.allowance.unwrap_or(0).saturating_sub(bytes);
        self.set_allowance(&mut state, left);
        child
    }

    fn child(&self, reservation: MemoryReservation, allowance: usize) -> Arc<Self> {
        reservation.resize(allowance);
        Arc::new(Self {
            reservation,
            pool: self.pool.clone(),
            usage: self.usage.clone(),
            limit: None,
            ceiling: None,
            floor: 0,
            state: Mutex::new(State {
                held: 0,
                allowance: Some(allowance),
            }),
        })
    }

    /// Whether `bytes` more are of no consequence to anything that shares the pool.
    pub fn is_plentiful(&self, bytes: usize) -> bool {
        self.state.lock().allowance.is_none()
            && (self.limit).is_some_and(|limit| limit.saturating_sub(self.taken()) / 16 >= bytes)
    }

    pub fn room(&self) -> usize {
        (self.ceiling).map_or(usize::MAX, |ceiling| ceiling.saturating_sub(self.taken()))
    }

    fn taken(&self) -> usize {
        match is_unbounded(&self.pool) {
            true => self.pool.reserved().max(HELD_BY_ALL.load(Relaxed)),
            false => self.pool.reserved(),
        }
    }

    fn set_allowance(&self, state: &mut State, allowance: usize) {
        state.allowance = Some(allowance);
        self.settle(state);
    }

    fn record(self: &Arc<Self>, state: &mut State, bytes: usize) -> Held {
        state.held += bytes;
        HELD_BY_ALL.fetch_add(bytes, Relaxed);
        self.settle(state);
        self.usage
            .peak
            .set_max(self.usage.current.fetch_add(bytes, Relaxed) + bytes);
        Held {
            budget: self.clone(),
            bytes,
        }
    }

    fn settle(&self, state: &State) {
        self.reservation
            .resize(state.held.max(state.allowance.unwrap_or(0)));
    }
}

fn is_unbounded(pool: &Arc<dyn MemoryPool>) -> bool {
    matches!(pool.memory_limit(), MemoryLimit::Infinite)
}

/// Bytes held against a [`Budget`] until this is dropped.
pub struct Held {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Held {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Moves `bytes` of these into a holding of their own.
    pub fn split(&mut self, bytes: usize) -> Self {
        self.bytes -= bytes;
        Self {
            budget: self.budget.clone(),
            bytes,
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut state = self.budget.state.lock();
        state.held -= self.bytes;
        HELD_BY_ALL.fetch_sub(self.bytes, Relaxed);
        self.budget.settle(&state);
        self.budget.usage.current.fetch_sub(self.bytes, Relaxed);
    }
}
