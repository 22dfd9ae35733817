//! What the stores have let one query read.
//!
//! Being allowed to list a file is not being allowed to read it, so the cache serves a file only to a
//! query whose own store has answered a HEAD or GET for that version. For a file of a lake table, an
//! answer to an earlier query will do: each query has read that table's metadata.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Backend, Object};

/// A plan may be kept, and run long after it was made.
const GRANT_LASTS: Duration = Duration::from_secs(60);

/// The store's instance, and the file.
type Key = (u64, Arc<Object>);

#[derive(Clone, Default)]
pub struct Grants(Arc<Mutex<HashMap<Key, Instant>>>);

static OF_IMMUTABLE_FILES: LazyLock<Grants> = LazyLock::new(Grants::default);

impl Grants {
    pub fn add(&self, backend: &Backend, object: &Arc<Object>) {
        let mut grants = self.holder_of(object).0.lock();
        if grants.len() == grants.capacity() {
            grants.retain(|_, when| when.elapsed() < GRANT_LASTS);
            let len = grants.len();
            grants.reserve(len);
        }
        grants.insert((backend.instance(), object.clone()), Instant::now());
    }

    pub fn has(&self, backend: &Backend, object: &Arc<Object>) -> bool {
        let key = (backend.instance(), object.clone());
        let grants = self.holder_of(object).0.lock();
        (grants.get(&key)).is_some_and(|when| when.elapsed() < GRANT_LASTS)
    }

    pub fn clear(&self) {
        self.0.lock().clear();
        OF_IMMUTABLE_FILES.0.lock().clear();
    }

    fn holder_of(&self, object: &Object) -> &Self {
        match object.is_immutable() {
            true => &OF_IMMUTABLE_FILES,
            false => self,
        }
    }
}

impl fmt::Debug for Grants {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Grants").finish_non_exhaustive()
    }
}
