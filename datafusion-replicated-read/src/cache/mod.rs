//! The dimension cache: bytes in memory and on disk, and built hash tables.

mod block_file;
mod blocks;
mod disk;
mod pool;
mod tables;
mod tier;

use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool};
use datafusion::prelude::SessionConfig;
use datafusion_joins_common::default_memory_limit;
use tokio::sync::Semaphore;

pub(crate) use block_file::xxh64;
pub(crate) use blocks::{BlockKey, Blocks, Load};
pub use pool::CacheMemoryExec;
pub(crate) use pool::shedding;
pub(crate) use tables::{TableKey, Tables};

use crate::storage::{Object, StoreName};

const DEFAULT_MEMORY: usize = 1 << 30;
const DEFAULT_DISK: usize = 10 << 30;

/// Says whose entries are meant.
pub(crate) type Stores<'a> = &'a dyn Fn(&StoreName) -> bool;

/// Keeps the bytes of replicated tables, and the hash tables built from them. Clones share it.
///
/// [`install`](crate::install) uses [`Self::global`]. To choose sizes or add a disk, build one, and
/// install it in each session:
///
/// ```
/// # use datafusion::prelude::SessionContext;
/// # use datafusion_replicated_read::DimensionCache;
/// # let folder = tempfile::tempdir()?;
/// let cache = DimensionCache::builder()
///     .with_memory(256 << 20)
///     .with_disk(folder.path())
///     .build();
/// cache.install(&SessionContext::new());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct DimensionCache(Arc<Layers>);

struct Layers {
    blocks: Blocks,
    tables: Tables,
    requests: Semaphore,
}

impl DimensionCache {
    /// The cache of this process, with the default memory and no disk.
    pub fn global() -> Self {
        static GLOBAL: LazyLock<DimensionCache> =
            LazyLock::new(|| DimensionCache::builder().build());
        GLOBAL.clone()
    }

    /// Starts a cache of other sizes.
    pub fn builder() -> DimensionCacheBuilder {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let builder = DimensionCacheBuilder {
            byte_memory: 0,
            table_memory: 0,
            disk: None,
            disk_size: DEFAULT_DISK,
            max_requests: (8 * cores).max(64),
        };
        builder.with_memory(DEFAULT_MEMORY.min(default_memory_limit() / 4))
    }

    /// The cache that sessions with this configuration use, if the crate is installed in them.
    pub fn of(config: &SessionConfig) -> Option<Self> {
        config.get_extension::<Self>().as_deref().cloned()
    }

    /// What the cache holds, by layer and location. With a disk, this blocks.
    pub fn entries(&self) -> Vec<CacheEntry> {
        self.entries_of(&|_| true)
    }

    pub(crate) fn entries_of(&self, stores: Stores) -> Vec<CacheEntry> {
        let mut entries = self.tables().entries(stores);
        entries.extend(self.blocks().entries(stores));
        entries.sort_by(|a, b| (a.layer, &a.location).cmp(&(b.layer, &b.location)));
        entries
    }

    /// Empties every layer. Running queries keep what they use. With a disk, this blocks.
    pub fn clear(&self) {
        self.clear_of(&|_| true);
    }

    pub(crate) fn clear_of(&self, stores: Stores) {
        self.tables().clear(stores);
        self.blocks().clear(stores);
    }

    /// The memory that no pool has reserved: idle tables, and the bytes of files.
    pub(crate) fn idle_bytes(&self) -> usize {
        self.tables().idle_bytes() + self.blocks().bytes_in_memory()
    }

    /// Drops bytes, then idle tables, until they fit in what `pool` has left.
    pub(crate) fn make_room_in(&self, pool: &dyn MemoryPool) {
        if self.idle_bytes() > 0
            && let MemoryLimit::Finite(limit) = pool.memory_limit()
        {
            self.shed_to(limit.saturating_sub(pool.reserved()));
        }
    }

    pub(crate) fn shed_to(&self, bytes: usize) {
        self.tables().shed_to(bytes);
        (self.blocks()).shed_to(bytes.saturating_sub(self.tables().idle_bytes()));
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn blocks(&self) -> &Blocks {
        &self.0.blocks
    }

    pub(crate) fn tables(&self) -> &Tables {
        &self.0.tables
    }

    /// One permit for each request in flight.
    pub(crate) fn requests(&self) -> &Semaphore {
        &self.0.requests
    }
}

impl fmt::Debug for DimensionCache {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("DimensionCache").finish_non_exhaustive()
    }
}

/// The sizes of a [`DimensionCache`], in bytes. A layer of size 0 keeps nothing.
#[derive(Clone, Debug)]
pub struct DimensionCacheBuilder {
    byte_memory: usize,
    table_memory: usize,
    disk: Option<PathBuf>,
    disk_size: usize,
    max_requests: usize,
}

impl DimensionCacheBuilder {
    /// Memory for both layers: a quarter for bytes, the rest for tables. The default is 1 GiB,
    /// or a fifth of what the process may use if that is less.
    pub fn with_memory(self, bytes: usize) -> Self {
        self.with_byte_memory(bytes / 4)
            .with_table_memory(bytes - bytes / 4)
    }

    /// Memory for the bytes of files.
    pub fn with_byte_memory(mut self, bytes: usize) -> Self {
        self.byte_memory = bytes;
        self
    }

    /// Memory for built tables. One table may take half of it.
    pub fn with_table_memory(mut self, bytes: usize) -> Self {
        self.table_memory = bytes;
        self
    }

    /// Also keeps bytes in `folder`, for stores that [`register_store`](crate::register_store) gave
    /// an identity. A folder that cannot be used costs a warning, never a query.
    pub fn with_disk(mut self, folder: impl Into<PathBuf>) -> Self {
        self.disk = Some(folder.into());
        self
    }

    /// The most that this process keeps on disk. The default is 10 GiB.
    pub fn with_disk_size(mut self, bytes: usize) -> Self {
        self.disk_size = bytes;
        self
    }

    /// The most requests in flight. The default is 8 for each core, and at least 64.
    pub fn with_max_requests(mut self, requests: NonZeroUsize) -> Self {
        self.max_requests = requests.get().min(Semaphore::MAX_PERMITS);
        self
    }

    /// Opens the cache. With a disk, this blocks while it lists the folder.
    pub fn build(self) -> DimensionCache {
        let folder = self.disk.filter(|_| self.disk_size > 0);
        let disk = folder.map(|folder| disk::Disk::open(&folder, self.disk_size));
        DimensionCache(Arc::new(Layers {
            blocks: Blocks::new(self.byte_memory, disk),
            tables: Tables::new(self.table_memory),
            requests: Semaphore::new(self.max_requests),
        }))
    }
}

/// Where the cache keeps something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum CacheLayer {
    /// A built hash table.
    Table,
    /// Bytes of a file, in memory.
    Memory,
    /// Bytes of a file, on local disk.
    Disk,
}

impl fmt::Display for CacheLayer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Table => "table",
            Self::Memory => "memory",
            Self::Disk => "disk",
        })
    }
}

/// One built table, or what one layer holds of one file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheEntry {
    /// Where it is kept.
    pub layer: CacheLayer,
    /// The URL of the file, or of the folder of a table's files.
    pub location: String,
    /// The identity that its store was registered with.
    pub store: Option<String>,
    /// The version of the file. A table of several files has none.
    pub version: Option<String>,
    /// The space that it takes.
    pub bytes: usize,
    /// How often it, or its most used block, was used again.
    pub hits: u64,
}

impl CacheEntry {
    fn of(layer: CacheLayer, object: &Object) -> Self {
        Self {
            layer,
            location: object.location(),
            store: object.store.identity().map(String::from),
            version: Some(object.version.clone()),
            bytes: 0,
            hits: 0,
        }
    }

    fn add<V>(&mut self, item: &tier::Item<V>) {
        self.bytes += item.bytes;
        self.hits = self.hits.max(item.hits());
    }
}
