//! Makes DataFusion's footer and statistics caches exact.
//!
//! They tell files apart by path, size and time alone, and tables hold on to them, so they cannot be
//! replaced. Instead, the versions that share those three are numbered, and the number is written into
//! the last three digits of the nanoseconds. The microseconds stay true: bucketed tables rely on them.

use std::collections::HashMap;
use std::sync::LazyLock;

use chrono::Timelike;
use object_store::ObjectMeta;
use parking_lot::Mutex;

use crate::cache::xxh64;

/// From 1 on, so that what was cached before the crate was installed is not taken for a version.
const NUMBERS: u32 = 999;
const MAX_FILES: usize = 1 << 18;

#[derive(Default)]
struct Numbering {
    /// By the hash of path, size and time: the latest version, and its number.
    latest: HashMap<u64, (u64, u32)>,
    first: u32,
}

static NUMBERING: LazyLock<Mutex<Numbering>> = LazyLock::new(Mutex::default);

/// Gives `meta` another time than it had when it was last stamped with another `version`.
pub fn stamp(meta: &mut ObjectMeta, version: u64) {
    let time = meta.last_modified;
    let file = xxh64(&[
        &meta.size.to_le_bytes(),
        &time.timestamp_micros().to_le_bytes(),
        meta.location.to_string().as_bytes(),
    ]);
    let mut numbering = NUMBERING.lock();
    if numbering.latest.len() >= MAX_FILES {
        numbering.latest.clear();
        // Far from the numbers that the caches may still hold.
        numbering.first = (numbering.first + 382) % NUMBERS;
    }
    let first = numbering.first;
    let latest = numbering.latest.entry(file).or_insert((version, first));
    if latest.0 != version {
        *latest = (version, (latest.1 + 1) % NUMBERS);
    }
    let nanoseconds = time.nanosecond() / 1000 * 1000 + 1 + latest.1;
    meta.last_modified = time.with_nanosecond(nanoseconds).unwrap_or(time);
}
