//! The byte layer: blocks of objects, in memory and on disk.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::{BoxFuture, WeakShared};
use parking_lot::Mutex;

use super::disk::Disk;
use super::tier::Tier;
use super::{CacheEntry, CacheLayer, Stores};
use crate::storage::Object;

/// The key, the index and the policy's record, which matter for tiny files.
const OVERHEAD_PER_BLOCK: usize = 512;

pub type BlockKey = (Arc<Object>, u64);

/// Yields some blocks of one object, by index.
pub type Load = BoxFuture<'static, Result<Arc<HashMap<u64, Bytes>>, Arc<object_store::Error>>>;

pub struct Blocks {
    memory: Tier<BlockKey, Bytes>,
    disk: Option<Disk>,
    /// Loads under way, which other readers of a block join. One that nobody awaits is cancelled.
    pub loading: Mutex<HashMap<BlockKey, WeakShared<Load>>>,
}

impl Blocks {
    pub fn new(memory: usize, disk: Option<Disk>) -> Self {
        Self {
            memory: Tier::new(memory, |_, _| {}),
            disk,
            loading: Mutex::default(),
        }
    }

    /// The disk, if there is one and `object` may be kept there.
    pub fn disk_for(&self, object: &Object) -> Option<&Disk> {
        let may_keep = object.store.is_identified() && object.can_be_validated();
        self.disk.as_ref().filter(|_| may_keep)
    }

    pub fn in_memory(&self, object: &Arc<Object>, index: u64) -> Option<Bytes> {
        let item = self.memory.peek(&(object.clone(), index))?;
        Some(item.value.clone())
    }

    pub fn holds(&self, object: &Arc<Object>, index: u64) -> bool {
        self.in_memory(object, index).is_some()
            || self
                .disk_for(object)
                .is_some_and(|disk| disk.holds(object, index))
    }

    pub fn keep_in_memory(&self, object: &Arc<Object>, index: u64, block: Bytes) {
        let bytes = block.len() + OVERHEAD_PER_BLOCK;
        self.memory.insert((object.clone(), index), block, bytes);
    }

    pub fn bytes_in_memory(&self) -> usize {
        self.memory.bytes()
    }

    /// Drops the least used blocks, and some more, so that the next call has nothing to sort.
    pub fn shed_to(&self, bytes: usize) {
        if self.memory.bytes() <= bytes {
            return;
        }
        let mut blocks = self.memory.items();
        blocks.sort_by_cached_key(|(_, item)| item.hits());
        for (key, _) in blocks {
            if self.memory.bytes() > bytes / 4 * 3 {
                self.memory.remove(&key);
            }
        }
    }

    /// Counts a use in both tiers: what is hot in memory must outlast a scan on disk too.
    pub fn touch(&self, object: &Arc<Object>, index: u64) {
        self.memory.touch(&(object.clone(), index));
        if let Some(disk) = self.disk_for(object) {
            disk.touch(object, index);
        }
    }

    pub fn entries(&self, stores: Stores) -> Vec<CacheEntry> {
        let mut by_object = HashMap::new();
        for ((object, _), item) in self.memory.items() {
            if !stores(&object.store) {
                continue;
            }
            let new_entry = || CacheEntry::of(CacheLayer::Memory, &object);
            by_object
                .entry(object.clone())
                .or_insert_with(new_entry)
                .add(&item);
        }
        let on_disk = self.disk.iter().flat_map(|disk| disk.entries(stores));
        by_object.into_values().chain(on_disk).collect()
    }

    pub fn clear(&self, stores: Stores) {
        self.memory.remove_if(|(object, _)| stores(&object.store));
        self.disk.iter().for_each(|disk| disk.clear(stores));
    }
}
