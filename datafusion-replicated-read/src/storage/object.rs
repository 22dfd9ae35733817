//! One version of one file in one store: what every cache key starts with.

use std::ops::Range;
use std::sync::Arc;

use datafusion_segmented_join::overlay::IMMUTABLE;
use object_store::ObjectMeta;
use object_store::path::Path;

use super::local::without_change_time;
use crate::cache::xxh64;

/// Files are cached in blocks of this size. It is part of the disk format.
pub const BLOCK_BYTES: u64 = 256 << 10;

/// Starts a version that is only the time, which a replaced file may share.
const TIME: &str = "time:";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum StoreOrigin {
    /// Named by whoever registered the store.
    Identity(Arc<str>),
    /// Known only as this very `ObjectStore` value.
    Instance(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StoreName {
    pub origin: StoreOrigin,
    /// Such as `s3://bucket/`.
    pub prefix: Arc<str>,
}

impl StoreName {
    pub fn identity(&self) -> Option<&str> {
        match &self.origin {
            StoreOrigin::Identity(identity) => Some(identity),
            StoreOrigin::Instance(_) => None,
        }
    }

    pub fn is_identified(&self) -> bool {
        self.identity().is_some()
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Object {
    pub store: StoreName,
    pub path: Path,
    pub size: u64,
    /// See [`version_of`].
    pub version: String,
}

/// The ETag, else the version id, else the time. Listings and headers quote ETags differently.
pub fn version_of(meta: &ObjectMeta) -> String {
    let e_tag = meta.e_tag.as_deref();
    let e_tag = e_tag.map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
    match (e_tag.filter(|tag| !tag.is_empty()), &meta.version) {
        (Some(tag), _) => tag.into(),
        (None, Some(id)) => format!("version:{id}"),
        (None, None) => format!("{TIME}{}", meta.last_modified.timestamp_micros()),
    }
}

impl Object {
    pub fn matches(&self, meta: &ObjectMeta) -> bool {
        let version = version_of(meta);
        // A provider that lists a local store by itself knows no change times.
        meta.size == self.size
            && (self.is_immutable()
                || version == self.version
                || without_change_time(&version) == self.version)
    }

    /// Whether a table format vouches that the file is never rewritten.
    pub fn is_immutable(&self) -> bool {
        self.version.starts_with(IMMUTABLE)
    }

    /// Whether the version would show any replacement. If not, nothing of the file may be cached.
    pub fn can_be_validated(&self) -> bool {
        self.size == 0 || !self.version.starts_with(TIME)
    }

    pub fn location(&self) -> String {
        format!("{}{}", self.store.prefix, self.path)
    }

    /// The folder that holds all of `files`, which are sorted by path.
    pub fn common_location(files: &[Arc<Self>]) -> String {
        let (Some(first), Some(last)) = (files.first(), files.last()) else {
            return String::new();
        };
        common_folder(&first.location(), &last.location()).into()
    }

    pub fn blocks(&self) -> Range<u64> {
        blocks_of(&(0..self.size))
    }

    pub fn block_range(&self, index: u64) -> Range<u64> {
        index * BLOCK_BYTES..((index + 1) * BLOCK_BYTES).min(self.size)
    }

    /// Names this object on disk. Only the last field can hold a line break.
    pub fn label(&self) -> String {
        let Self {
            store,
            path,
            size,
            version,
        } = self;
        let (prefix, identity) = (&store.prefix, store.identity().unwrap_or_default());
        format!(
            "{prefix}\n{path}\n{size}\n{}\n{identity}",
            version.escape_default()
        )
    }

    pub fn parse(label: &str) -> Option<Self> {
        let [prefix, path, size, version, identity] = label.splitn(5, '\n').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(Self {
            store: StoreName {
                origin: StoreOrigin::Identity(identity.into()),
                prefix: prefix.into(),
            },
            path: Path::parse(path).ok()?,
            size: size.parse().ok()?,
            version: version.into(),
        })
    }

    pub fn fingerprint(&self) -> u64 {
        xxh64(&[self.label().as_bytes()])
    }
}

/// The indexes of the blocks that hold `range`.
pub fn blocks_of(range: &Range<u64>) -> Range<u64> {
    match range.is_empty() {
        true => 0..0,
        false => range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES),
    }
}

/// `first` if it equals `last`, or else the longest start of both that ends in a slash.
pub fn common_folder<'a>(first: &'a str, last: &str) -> &'a str {
    if first == last {
        return first;
    }
    let mut folders = first.rmatch_indices('/').map(|(at, _)| &first[..=at]);
    folders
        .find(|folder| last.starts_with(folder))
        .unwrap_or_default()
}
