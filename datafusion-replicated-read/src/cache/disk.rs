//! Blocks on local disk, one file each. Every call but `holds` and `touch` blocks.
//!
//! A file is written under a temporary name and renamed, never changes, and checks itself. So
//! processes share a folder without locks, and any damage costs only that block.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, fs};

use bytes::Bytes;
use parking_lot::Mutex;

use super::block_file::{BlockFile, VERSION};
use super::tier::Tier;
use super::{CacheEntry, CacheLayer, Stores};
use crate::storage::Object;

const TEMPORARY_PREFIX: &str = "writing-";
/// A temporary file of this age was left by a process that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// What a file system allots at least.
const MIN_FILE_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Name {
    object: u64,
    index: u64,
}

impl Name {
    fn of(object: &Object, index: u64) -> Self {
        let object = object.fingerprint();
        Self { object, index }
    }

    fn parse(file_name: &str) -> Option<Self> {
        let (object, index) = file_name.strip_suffix(".block")?.split_once('-')?;
        Some(Self {
            object: u64::from_str_radix(object, 16).ok()?,
            index: index.parse().ok()?,
        })
    }

    fn within(self, folder: &Path) -> PathBuf {
        folder.join(format!("{:016x}-{}.block", self.object, self.index))
    }
}

pub struct Disk {
    folder: PathBuf,
    files: Tier<Name, ()>,
    warned: Mutex<HashMap<&'static str, Instant>>,
}

impl Disk {
    pub fn open(root: &Path, capacity: usize) -> Self {
        let root = std::path::absolute(root).unwrap_or_else(|_| root.into());
        let folder = root.join(format!("v{VERSION}"));
        let evict_from = folder.clone();
        let disk = Self {
            folder,
            files: Tier::new(capacity, move |name: &Name, _| {
                // Another process may have removed it.
                let _ = fs::remove_file(name.within(&evict_from));
            }),
            warned: Mutex::default(),
        };
        if let Err(error) = disk.create_folder().and_then(|()| disk.adopt_files()) {
            disk.warn("cannot be opened", error);
        }
        disk
    }

    fn create_folder(&self) -> io::Result<()> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.folder)
    }

    fn adopt_files(&self) -> io::Result<()> {
        let mut found = Vec::new();
        for entry in fs::read_dir(&self.folder)?.flatten() {
            let Ok(metadata) = entry.metadata() else {
                continue;
            };
            let (file_name, written) = (entry.file_name(), metadata.modified()?);
            let file_name = file_name.to_string_lossy();
            if let Some(name) = Name::parse(&file_name) {
                found.push((written, name, metadata.len() as usize));
            } else if file_name.starts_with(TEMPORARY_PREFIX)
                && written.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
            {
                let _ = fs::remove_file(entry.path());
            }
        }
        found.sort_by_key(|(written, ..)| *written);
        for (_, name, bytes) in found {
            self.adopt(name, bytes);
        }
        Ok(())
    }

    fn adopt(&self, name: Name, bytes: usize) {
        let bytes = bytes.max(MIN_FILE_BYTES);
        if self.files.admits(bytes) {
            self.files.insert(name, (), bytes);
        } else {
            let _ = fs::remove_file(name.within(&self.folder));
        }
    }

    pub fn holds(&self, object: &Object, index: u64) -> bool {
        self.files.peek(&Name::of(object, index)).is_some()
    }

    pub fn touch(&self, object: &Object, index: u64) {
        self.files.touch(&Name::of(object, index));
    }

    /// Looks in the folder itself, where another process may have put the block.
    pub fn read(&self, object: &Object, index: u64) -> Option<Bytes> {
        let name = Name::of(object, index);
        let block = self.load(name)?;
        let range = object.block_range(index);
        let is_expected = block.index == index
            && block.label == object.label()
            && block.payload.len() as u64 == range.end - range.start;
        if !is_expected {
            self.discard(name);
            return None;
        }
        self.adopt(name, block.payload.len());
        Some(block.payload)
    }

    fn load(&self, name: Name) -> Option<BlockFile> {
        match fs::read(name.within(&self.folder)) {
            Ok(file) => BlockFile::decode(file.into()).or_else(|| {
                self.discard(name);
                None
            }),
            Err(error) => {
                if error.kind() != ErrorKind::NotFound {
                    self.warn("cannot be read", error);
                }
                self.files.remove(&name);
                None
            }
        }
    }

    fn discard(&self, name: Name) {
        let path = name.within(&self.folder);
        self.warn("holds a damaged block", path.display());
        self.files.remove(&name);
        let _ = fs::remove_file(path);
    }

    pub fn write(&self, object: &Object, index: u64, payload: Bytes) {
        if !self.files.admits(payload.len()) {
            return;
        }
        let (name, label) = (Name::of(object, index), object.label());
        let block = BlockFile {
            index,
            label,
            payload,
        };
        // Room is made first, since the disk may have no more than the cache was given.
        self.adopt(name, block.payload.len());
        if let Err(error) = self.store(name, &block) {
            self.files.remove(&name);
            self.warn("cannot be written", error);
        }
    }

    fn store(&self, name: Name, block: &BlockFile) -> io::Result<()> {
        let create = || tempfile::NamedTempFile::with_prefix_in(TEMPORARY_PREFIX, &self.folder);
        let mut file = create().or_else(|_| self.create_folder().and_then(|()| create()))?;
        file.write_all(&block.header())?;
        file.write_all(&block.payload)?;
        let path = name.within(&self.folder);
        file.persist(&path)?;
        // Evicted while it was being written.
        if self.files.peek(&name).is_none() {
            let _ = fs::remove_file(path);
        }
        Ok(())
    }

    /// The object that each block belongs to. One block of each object is read.
    fn owners(&self) -> HashMap<u64, Object> {
        let mut owners = HashMap::new();
        for (name, _) in self.files.items() {
            if let Entry::Vacant(owner) = owners.entry(name.object)
                && let Some(object) = self.load(name).and_then(|it| Object::parse(&it.label))
            {
                owner.insert(object);
            }
        }
        owners
    }

    pub fn entries(&self, stores: Stores) -> Vec<CacheEntry> {
        let owners = self.owners().into_iter();
        let mut entries: HashMap<u64, CacheEntry> = owners
            .filter(|(_, object)| stores(&object.store))
            .map(|(hash, object)| (hash, CacheEntry::of(CacheLayer::Disk, &object)))
            .collect();
        for (name, item) in self.files.items() {
            if let Some(entry) = entries.get_mut(&name.object) {
                entry.add(&item);
            }
        }
        entries.into_values().collect()
    }

    pub fn clear(&self, stores: Stores) {
        // What other processes wrote goes too.
        let _ = self.adopt_files();
        let owners = self.owners();
        self.files
            .remove_if(|name| (owners.get(&name.object)).is_some_and(|it| stores(&it.store)));
    }

    fn warn(&self, trouble: &'static str, cause: impl fmt::Display) {
        let mut warned = self.warned.lock();
        if warned
            .get(trouble)
            .is_none_or(|last| last.elapsed() > WARNING_INTERVAL)
        {
            warned.insert(trouble, Instant::now());
            let folder = self.folder.display();
            log::warn!("the disk cache in {folder} {trouble}, so storage is read instead: {cause}");
        }
    }
}
