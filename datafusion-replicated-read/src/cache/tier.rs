//! A bounded map that resists scans: foyer's S3-FIFO, with the listing and peeking that it lacks.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use foyer::{Cache, CacheBuilder, Event, EventListener, S3FifoConfig};
use parking_lot::Mutex;

pub struct Item<V> {
    pub value: V,
    pub bytes: usize,
    hits: AtomicU64,
}

impl<V> Item<V> {
    pub fn hits(&self) -> u64 {
        self.hits.load(Relaxed)
    }
}

pub trait Key: Clone + Eq + Hash + Send + Sync + 'static {}
impl<K: Clone + Eq + Hash + Send + Sync + 'static> Key for K {}

type OnLeave<K, V> = Box<dyn Fn(&K, &V) + Send + Sync>;

pub struct Tier<K: Key, V: Send + Sync + 'static> {
    policy: Cache<K, Arc<Item<V>>>,
    index: Arc<Index<K, V>>,
    capacity: usize,
    /// Keeps the index and the policy in step.
    changing: Mutex<()>,
}

struct Index<K, V> {
    items: Mutex<HashMap<K, Arc<Item<V>>>>,
    bytes: AtomicUsize,
    on_leave: OnLeave<K, V>,
}

impl<K: Key, V: Send + Sync + 'static> EventListener for Index<K, V> {
    type Key = K;
    type Value = Arc<Item<V>>;

    fn on_leave(&self, reason: Event, key: &K, item: &Arc<Item<V>>) {
        // foyer clears itself when it is dropped, which must not empty a disk cache.
        if reason != Event::Clear {
            self.items.lock().remove(key);
            self.bytes.fetch_sub(item.bytes, Relaxed);
            (self.on_leave)(key, &item.value);
        }
    }
}

impl<K: Key, V: Send + Sync + 'static> Tier<K, V> {
    /// `on_leave` sees each item that is evicted or removed.
    pub fn new(capacity: usize, on_leave: impl Fn(&K, &V) + Send + Sync + 'static) -> Self {
        let index = Arc::new(Index {
            items: Mutex::default(),
            bytes: AtomicUsize::new(0),
            on_leave: Box::new(on_leave),
        });
        // Each shard would get only its share of the capacity, too little for a large table.
        let policy = CacheBuilder::new(capacity)
            .with_shards(1)
            .with_eviction_config(S3FifoConfig::default())
            .with_weighter(|_: &K, item: &Arc<Item<V>>| item.bytes)
            .with_event_listener(index.clone())
            .build();
        Self {
            policy,
            index,
            capacity,
            changing: Mutex::new(()),
        }
    }

    pub fn bytes(&self) -> usize {
        self.index.bytes.load(Relaxed)
    }

    /// Whether an item of this size would be kept. A larger one would sweep out the hot items.
    pub fn admits(&self, bytes: usize) -> bool {
        bytes <= self.capacity / 2
    }

    /// Returns whether `value` went in: an item that is there already stays.
    pub fn insert(&self, key: K, value: V, bytes: usize) -> bool {
        let _changing = self.changing.lock();
        if !self.admits(bytes) || self.peek(&key).is_some() {
            return false;
        }
        let hits = AtomicU64::new(0);
        let item = Arc::new(Item { value, bytes, hits });
        self.index.items.lock().insert(key.clone(), item.clone());
        self.index.bytes.fetch_add(bytes, Relaxed);
        self.policy.insert(key, item);
        true
    }

    /// Looks an item up without counting that as a use.
    pub fn peek(&self, key: &K) -> Option<Arc<Item<V>>> {
        self.index.items.lock().get(key).cloned()
    }

    /// Counts a use, which protects the item from scans.
    pub fn touch(&self, key: &K) {
        if let Some(entry) = self.policy.get(key) {
            entry.value().hits.fetch_add(1, Relaxed);
        }
    }

    pub fn remove(&self, key: &K) {
        let _changing = self.changing.lock();
        self.policy.remove(key);
    }

    pub fn items(&self) -> Vec<(K, Arc<Item<V>>)> {
        let items = self.index.items.lock();
        let owned = |(key, item): (&K, &Arc<Item<V>>)| (key.clone(), item.clone());
        items.iter().map(owned).collect()
    }

    pub fn remove_if(&self, mut is_unwanted: impl FnMut(&K) -> bool) {
        for (key, _) in self.items() {
            if is_unwanted(&key) {
                self.remove(&key);
            }
        }
    }
}
