//! The layer of built hash tables.
//!
//! A table in use is reserved in the pool of each query that probes it. An idle one is reserved
//! nowhere, so that it can never be why a query spills: [`super::pool`] drops idle tables to keep
//! them and the pool's reservations under the limit together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion_segmented_join::table_cache::{BuiltTable, Lease};
use parking_lot::Mutex;

use super::tier::Tier;
use super::{CacheEntry, CacheLayer, Stores};
use crate::storage::Object;

/// The key and the bookkeeping, which matter for tiny tables.
const OVERHEAD_PER_TABLE: usize = 4096;

/// All that a built table depends on.
#[derive(PartialEq, Eq, Hash)]
pub struct TableKey {
    pub files: Vec<Arc<Object>>,
    /// Compared by structure: two functions may share a name.
    pub expressions: Vec<PhysicalExprRef>,
    /// Schemas, format options, partition values and the table's layout.
    pub rest: String,
}

impl TableKey {
    /// A table of no files belongs to every store.
    fn is_in(&self, stores: Stores) -> bool {
        self.files.first().is_none_or(|file| stores(&file.store))
    }

    /// Whether this reads a file in a version that `newer` has replaced.
    fn is_outdated_by(&self, newer: &Self) -> bool {
        self.files.iter().any(|old| {
            let found = newer.files.binary_search_by(|new| new.path.cmp(&old.path));
            found.is_ok_and(|at| newer.files[at].store == old.store && newer.files[at] != *old)
        })
    }
}

struct Kept {
    table: BuiltTable,
    bytes: usize,
    usage: Mutex<Usage>,
    idle_bytes: Arc<AtomicUsize>,
}

struct Usage {
    users: usize,
    is_cached: bool,
    last: Instant,
}

impl Usage {
    fn is_idle(&self) -> bool {
        self.is_cached && self.users == 0
    }
}

impl Kept {
    fn update(&self, change: impl FnOnce(&mut Usage)) {
        let mut usage = self.usage.lock();
        let was_idle = usage.is_idle();
        change(&mut usage);
        usage.last = Instant::now();
        match (was_idle, usage.is_idle()) {
            (false, true) => self.idle_bytes.fetch_add(self.bytes, Relaxed),
            (true, false) => self.idle_bytes.fetch_sub(self.bytes, Relaxed),
            _ => 0,
        };
    }
}

struct InUse {
    kept: Arc<Kept>,
    reservation: MemoryReservation,
}

impl InUse {
    fn new(kept: Arc<Kept>, pool: &Arc<dyn MemoryPool>) -> Self {
        kept.update(|usage| usage.users += 1);
        let reservation = MemoryConsumer::new("ReplicatedRead").register(pool);
        Self { kept, reservation }
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.reservation.free();
        self.kept.update(|usage| usage.users -= 1);
    }
}

pub struct Tables {
    tier: Tier<Arc<TableKey>, Arc<Kept>>,
    idle_bytes: Arc<AtomicUsize>,
}

impl Tables {
    pub fn new(capacity: usize) -> Self {
        Self {
            tier: Tier::new(capacity, |_, kept: &Arc<Kept>| {
                kept.update(|usage| usage.is_cached = false)
            }),
            idle_bytes: Arc::default(),
        }
    }

    /// The table and its size, if it is here and `pool` can pay for it out of `room`.
    pub fn get(
        &self,
        key: &Arc<TableKey>,
        pool: &Arc<dyn MemoryPool>,
        room: usize,
    ) -> Option<(BuiltTable, Lease, usize)> {
        let kept = self.tier.peek(key)?.value.clone();
        let (table, bytes) = (kept.table.clone(), kept.bytes);
        let lease = InUse::new(kept, pool);
        if bytes > room || lease.reservation.try_grow(bytes).is_err() {
            return None;
        }
        self.tier.touch(key);
        self.make_room_in(pool.as_ref());
        Some((table, Arc::new(lease), bytes))
    }

    pub fn put(
        &self,
        key: Arc<TableKey>,
        table: BuiltTable,
        bytes: usize,
        pool: &Arc<dyn MemoryPool>,
    ) -> Lease {
        let usage = Usage {
            users: 0,
            is_cached: true,
            last: Instant::now(),
        };
        self.idle_bytes.fetch_add(bytes, Relaxed);
        let kept = Arc::new(Kept {
            table,
            bytes,
            usage: Mutex::new(usage),
            idle_bytes: self.idle_bytes.clone(),
        });
        let lease = InUse::new(kept.clone(), pool);
        lease.reservation.grow(bytes);
        for (old, _) in self.tier.items() {
            if old.is_outdated_by(&key) {
                self.tier.remove(&old);
            }
        }
        if !self
            .tier
            .insert(key, kept.clone(), bytes + OVERHEAD_PER_TABLE)
        {
            kept.update(|usage| usage.is_cached = false);
        }
        self.make_room_in(pool.as_ref());
        Arc::new(lease)
    }

    pub fn idle_bytes(&self) -> usize {
        self.idle_bytes.load(Relaxed)
    }

    /// Drops idle tables until they fit in what `pool` has left.
    fn make_room_in(&self, pool: &dyn MemoryPool) {
        if self.idle_bytes() > 0
            && let MemoryLimit::Finite(limit) = pool.memory_limit()
        {
            self.shed_to(limit.saturating_sub(pool.reserved()));
        }
    }

    /// Those that were never used again go first, then those that have waited longest.
    pub fn shed_to(&self, idle_bytes: usize) {
        if self.idle_bytes() <= idle_bytes {
            return;
        }
        let mut tables = self.tier.items();
        tables.sort_by_cached_key(|(_, item)| (item.hits() > 0, item.value.usage.lock().last));
        for (key, item) in tables {
            let is_idle = item.value.usage.lock().is_idle();
            if is_idle && self.idle_bytes() > idle_bytes {
                self.tier.remove(&key);
            }
        }
    }

    pub fn entries(&self, stores: Stores) -> Vec<CacheEntry> {
        let tables = self.tier.items().into_iter();
        let tables = tables.filter(|(key, _)| key.is_in(stores));
        let entries = tables.filter_map(|(key, item)| {
            let mut entry = CacheEntry::of(CacheLayer::Table, key.files.first()?);
            if key.files.len() > 1 {
                (entry.location, entry.version) = (Object::common_location(&key.files), None);
            }
            entry.add(&item);
            Some(entry)
        });
        entries.collect()
    }

    pub fn clear(&self, stores: Stores) {
        self.tier.remove_if(|key| key.is_in(stores));
    }
}
