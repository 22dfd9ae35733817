//! An application's own store, and what is known about it.
//!
//! A `dyn ObjectStore` can be neither downcast nor asked for its endpoint, so the knowledge is kept
//! beside it, under its address.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use chrono::Timelike;
use datafusion::common::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};
use parking_lot::Mutex;
use url::{Position, Url};

use super::object::{Object, StoreName, StoreOrigin, version_of};
use crate::cache::xxh64;

/// Being allowed to list a file is not being allowed to read it. That is asked again this often.
const ACCESS_LASTS: Duration = Duration::from_secs(60);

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
    access: Mutex<Access>,
}

#[derive(Default)]
struct Access {
    granted: HashMap<Arc<Object>, Instant>,
    sweep_at: usize,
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
                    access: Mutex::default(),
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

    /// Writes the store and the version into the fraction of a second of `meta`'s time.
    ///
    /// DataFusion's footer and statistics caches tell files apart by path, size and time alone. Tables
    /// hold on to those caches, so they cannot be replaced; this makes them exact instead.
    pub fn stamp(&self, meta: &mut ObjectMeta) {
        let instance = self.instance().to_le_bytes();
        let hash = xxh64(&[
            &instance,
            self.name.prefix.as_bytes(),
            version_of(meta).as_bytes(),
        ]);
        let stamped = meta
            .last_modified
            .with_nanosecond((hash % 1_000_000_000) as u32);
        meta.last_modified = stamped.unwrap_or(meta.last_modified);
    }

    /// Notes that the store has just let this caller read `object`.
    pub fn grant(&self, object: &Arc<Object>) {
        let mut access = self.state.access.lock();
        access.granted.insert(object.clone(), Instant::now());
        if access.granted.len() > access.sweep_at {
            access
                .granted
                .retain(|_, when| when.elapsed() < ACCESS_LASTS);
            access.sweep_at = 2 * access.granted.len() + 1024;
        }
    }

    /// Forgets every grant, once the store has refused this caller anything.
    pub fn revoke(&self) {
        self.state.access.lock().granted.clear();
    }

    pub fn is_granted(&self, object: &Arc<Object>) -> bool {
        let access = self.state.access.lock();
        access
            .granted
            .get(object)
            .is_some_and(|when| when.elapsed() < ACCESS_LASTS)
    }
}
