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
/// Stores that reach one file with different rights give it different versions, and take turns.
const MAX_VERSIONS: usize = 16;
const MAX_FILES: usize = 1 << 18;

#[derive(Default)]
struct Numbering {
    /// By the hash of path, size and time: the latest versions and their numbers, the newest last.
    latest: HashMap<u64, Vec<(u64, u32)>>,
    first: u32,
}

static NUMBERING: LazyLock<Mutex<Numbering>> = LazyLock::new(Mutex::default);

/// Gives `meta` another time than it has had with another `version`.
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
    let latest = numbering.latest.entry(file).or_default();
    let known = latest.iter().find(|it| it.0 == version).map(|it| it.1);
    let number = known.unwrap_or_else(|| {
        let number = latest.last().map_or(first, |it| (it.1 + 1) % NUMBERS);
        latest.drain(..latest.len().saturating_sub(MAX_VERSIONS - 1));
        latest.push((version, number));
        number
    });
    let nanoseconds = time.nanosecond() / 1000 * 1000 + 1 + number;
    meta.last_modified = time.with_nanosecond(nanoseconds).unwrap_or(time);
}
