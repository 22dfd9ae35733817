//! An application's own store, and what is known about it.
//!
//! A `dyn ObjectStore` can be neither downcast nor asked for its endpoint, so the knowledge is kept
//! beside it, under its address.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};

use datafusion::common::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};
use parking_lot::Mutex;
use url::{Position, Url};

use super::local::LocalRoot;
use super::object::{Object, StoreName, StoreOrigin, version_of};

/// Forgetting them costs a query one round trip.
const MAX_EXPECTED_FILES: usize = 1 << 16;

/// Registers `store` for `url`, and names what lies behind it.
///
/// Stores with the same `identity` and URL share cache entries, in this process and through the disk.
/// So it must differ wherever the same URL means other data: the endpoint is a good one. It is shown
/// and stored, and must hold no secret. A store that is registered in any other way is cached in
/// memory only, for itself alone.
pub fn register_store(
    runtime: &RuntimeEnv,
    url: &Url,
    store: Arc<dyn ObjectStore>,
    identity: &str,
) -> Result<()> {
    runtime.register_object_store(url, store);
    // The registry may have wrapped it.
    let backend = Backend::of(url, &runtime.object_store_registry.get_store(url)?);
    let origin = StoreOrigin::Identity(identity.into());
    *backend.state.origin.lock() = origin;
    Ok(())
}

/// `scheme://host/`, without any credentials.
pub fn prefix_of(url: &Url) -> String {
    format!(
        "{}://{}/",
        url.scheme(),
        &url[Position::BeforeHost..Position::AfterPort]
    )
}

struct State {
    instance: u64,
    origin: Mutex<StoreOrigin>,
    local: Option<LocalRoot>,
    refusals: AtomicU64,
    /// The files that a cache is likely to serve to the next query that lists them.
    expected: Mutex<BTreeSet<String>>,
}

struct Known {
    /// Keeps the address from being used again.
    handle: Weak<dyn ObjectStore>,
    store: Weak<dyn ObjectStore>,
    state: Arc<State>,
}

static KNOWN: LazyLock<Mutex<HashMap<usize, Known>>> = LazyLock::new(Mutex::default);

fn address(store: &Arc<dyn ObjectStore>) -> usize {
    Arc::as_ptr(store).cast::<()>().addr()
}

#[derive(Clone)]
pub struct Backend {
    pub store: Arc<dyn ObjectStore>,
    pub name: StoreName,
    state: Arc<State>,
}

impl Backend {
    /// The backend that `handle` is, or that it wraps.
    pub fn of(url: &Url, handle: &Arc<dyn ObjectStore>) -> Self {
        let mut known = KNOWN.lock();
        known.retain(|_, entry| entry.handle.strong_count() > 0);
        let entry = known.entry(address(handle)).or_insert_with(|| {
            let instance = rand::random();
            Known {
                handle: Arc::downgrade(handle),
                store: Arc::downgrade(handle),
                state: Arc::new(State {
                    instance,
                    origin: Mutex::new(StoreOrigin::Instance(instance)),
                    local: LocalRoot::of(url, handle.as_ref()),
                    refusals: AtomicU64::new(0),
                    expected: Mutex::default(),
                }),
            }
        });
        let origin = entry.state.origin.lock().clone();
        Self {
            store: entry.store.upgrade().unwrap_or_else(|| handle.clone()),
            name: StoreName {
                origin,
                prefix: prefix_of(url).into(),
            },
            state: entry.state.clone(),
        }
    }

    pub fn in_runtime(runtime: &RuntimeEnv, url: &Url) -> Result<Self> {
        Ok(Self::of(
            url,
            &runtime.object_store_registry.get_store(url)?,
        ))
    }

    /// Lets [`Self::of`] see through `wrapper`.
    pub fn add_wrapper(&self, wrapper: &Arc<dyn ObjectStore>) {
        let entry = Known {
            handle: Arc::downgrade(wrapper),
            store: Arc::downgrade(&self.store),
            state: self.state.clone(),
        };
        KNOWN.lock().insert(address(wrapper), entry);
    }

    pub fn instance(&self) -> u64 {
        self.state.instance
    }

    pub fn object(&self, path: &Path, size: u64, version: String) -> Arc<Object> {
        Arc::new(Object {
            store: self.name.clone(),
            path: path.clone(),
            size,
            version,
        })
    }

    pub fn object_of(&self, meta: &ObjectMeta) -> Arc<Object> {
        self.object(&meta.location, meta.size, version_of(meta))
    }

    pub fn local(&self) -> Option<&LocalRoot> {
        self.state.local.as_ref()
    }

    /// `meta` as the store gave it for `path`, with all that tells its version.
    pub fn complete(&self, path: &Path, mut meta: ObjectMeta) -> ObjectMeta {
        // A `PrefixStore` answers with the path beneath it.
        meta.location = path.clone();
        if let Some(root) = self.local() {
            root.add_change_time(&mut meta);
        }
        meta
    }

    /// How often the store has refused this caller anything.
    pub fn refusals(&self) -> u64 {
        self.state.refusals.load(Relaxed)
    }

    pub fn note_refusal(&self) {
        self.state.refusals.fetch_add(1, Relaxed);
    }

    /// Has the next listing of `path` ask for the right to read it.
    pub fn expect(&self, path: &Path) {
        let mut expected = self.state.expected.lock();
        if expected.len() >= MAX_EXPECTED_FILES {
            expected.clear();
        }
        expected.insert(path.to_string());
    }

    pub fn forget(&self, path: &Path) {
        self.state.expected.lock().remove(path.as_ref());
    }

    pub fn expected_in(&self, folder: Option<&Path>) -> Vec<Path> {
        let folder = folder.filter(|it| !it.as_ref().is_empty());
        let start = folder.map_or(String::new(), |folder| format!("{folder}/"));
        let expected = self.state.expected.lock();
        let inside = (expected.range(start.clone()..)).take_while(|it| it.starts_with(&start));
        inside.filter_map(|path| Path::parse(path).ok()).collect()
    }
}
