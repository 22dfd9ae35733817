//! What the stores have let one query read.
//!
//! Being allowed to list a file is not being allowed to read it, so the cache serves a file only to a
//! query whose own store has answered a HEAD or GET for that version.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Backend, Object};

/// A plan may be kept, and run long after it was made.
const GRANT_LASTS: Duration = Duration::from_secs(60);

/// The store's instance, and the file.
type Key = (u64, Arc<Object>);

#[derive(Clone, Default)]
pub struct Grants(Arc<Mutex<HashMap<Key, Instant>>>);

impl Grants {
    pub fn add(&self, backend: &Backend, object: &Arc<Object>) {
        let key = (backend.instance(), object.clone());
        self.0.lock().insert(key, Instant::now());
    }

    pub fn has(&self, backend: &Backend, object: &Arc<Object>) -> bool {
        let key = (backend.instance(), object.clone());
        (self.0.lock().get(&key)).is_some_and(|when| when.elapsed() < GRANT_LASTS)
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

impl fmt::Debug for Grants {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Grants").finish_non_exhaustive()
    }
}
