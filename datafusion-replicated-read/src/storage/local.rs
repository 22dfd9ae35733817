//! Exact versions of local files.
//!
//! object_store's ETag is the inode, size and modification time, all of which `cp -p` or
//! `rsync --inplace` can leave as they were. No program can set the change time, so it is added.

use std::path::PathBuf;

use object_store::{ObjectMeta, ObjectStore};
use url::Url;

use super::Object;

const MARK: &str = "+changed:";

/// The folder that a store's paths start from.
pub struct LocalRoot(PathBuf);

impl LocalRoot {
    /// A store cannot be downcast, but a local one shows its root, also through most wrappers.
    pub fn of(url: &Url, store: &dyn ObjectStore) -> Option<Self> {
        let shown = store.to_string();
        let root = match shown.split_once("LocalFileSystem(") {
            Some((_, root)) => root.trim_end_matches(')'),
            None if url.scheme() == "file" => "file:///",
            None => return None,
        };
        Url::parse(root).ok()?.to_file_path().ok().map(Self)
    }

    /// Adds the change time to `meta`'s ETag, if that is the ETag of the file beneath this root.
    pub fn add_change_time(&self, meta: &mut ObjectMeta) {
        if let Some(tag) = meta.e_tag.as_mut().filter(|tag| !has_change_time(tag))
            && let Some(file) = Status::of(self.0.join(meta.location.as_ref()))
            && tag.starts_with(&file.inode)
        {
            tag.push_str(&file.changed);
        }
    }

    /// Whether all that was read of `object` until now was of its version.
    pub fn is_unchanged(&self, object: &Object) -> bool {
        Status::of(self.0.join(object.path.as_ref())).is_some_and(|file| {
            file.size == object.size
                && object.version.starts_with(&file.inode)
                && object.version.ends_with(&file.changed)
        })
    }
}

pub fn has_change_time(version: &str) -> bool {
    version.contains(MARK)
}

/// The ETag that the store itself gave.
pub fn without_change_time(version: &str) -> &str {
    version.split_once(MARK).map_or(version, |(tag, _)| tag)
}

/// `inode` and `changed` are spelled as the start and the end of a version.
struct Status {
    inode: String,
    changed: String,
    size: u64,
}

impl Status {
    #[cfg(unix)]
    fn of(path: PathBuf) -> Option<Self> {
        use std::os::unix::fs::MetadataExt;
        let file = path.metadata().ok()?;
        Some(Self {
            inode: format!("{:x}-", file.ino()),
            changed: format!("{MARK}{}.{:09}", file.ctime(), file.ctime_nsec()),
            size: file.len(),
        })
    }

    #[cfg(not(unix))]
    fn of(_: PathBuf) -> Option<Self> {
        None
    }
}
