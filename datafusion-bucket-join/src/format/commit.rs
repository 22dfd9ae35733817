//! Makes the files of a write appear all at once, or never. See docs/stored-formats.md.
//!
//! A write has an id, which is in the name of each of its files. It creates `ID.started` before the
//! first file and `ID.committed` after the last. Readers skip the files of a write that has only
//! started, and read all others, whoever wrote them. Writers share no object, so concurrent
//! writes never conflict.

use std::collections::HashSet;

use datafusion::common::{Result, exec_err};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use uuid::{Uuid, Version};

use super::folder::{Folder, is_hidden};
use super::manifest::{Manifest, VERSION};
use crate::BucketSpec;

const MARKERS: &str = "_bucket/writes";
const STARTED: &str = "started";
const COMMITTED: &str = "committed";

/// The writes that had started and committed at one time.
#[derive(Default)]
pub(super) struct Snapshot {
    started: HashSet<Uuid>,
    committed: HashSet<Uuid>,
}

impl Snapshot {
    /// To be taken before the table is listed: a listing is not atomic, and is sure to hold all
    /// files only of a write that had committed when it began.
    pub async fn take(folder: &Folder) -> Result<Self> {
        let mut snapshot = Self::default();
        let mut markers = folder.store.list(Some(&folder.path(MARKERS)?));
        while let Some(marker) = markers.try_next().await? {
            let Some(write) = write_of(&marker.location) else {
                continue;
            };
            match marker.location.extension() {
                Some(STARTED) => snapshot.started.insert(write),
                Some(COMMITTED) => snapshot.committed.insert(write),
                _ => continue,
            };
        }
        Ok(snapshot)
    }

    /// Removes from `files`, a later listing, those of writes that had not committed.
    pub async fn hide_uncommitted(
        mut self,
        folder: &Folder,
        files: &mut Vec<ObjectMeta>,
    ) -> Result<()> {
        let uncommitted = |file: &ObjectMeta| {
            write_of(&file.location).filter(|write| !self.committed.contains(write))
        };
        // Such a write started during the listing, or else its files were copied from elsewhere.
        let is_unknown = |write: Uuid| !self.started.contains(&write);
        if files.iter().filter_map(uncommitted).any(is_unknown) {
            self.started = Self::take(folder).await?.started;
        }
        files.retain(|file| uncommitted(file).is_none_or(|write| !self.started.contains(&write)));
        Ok(())
    }
}

/// The id in the name of a file. Other engines' ids are of version 4.
fn write_of(path: &Path) -> Option<Uuid> {
    let name = path.filename()?.as_bytes();
    (name.windows(uuid::fmt::Hyphenated::LENGTH))
        .filter(|text| text[8] == b'-' && text[14] == b'8')
        .find_map(|text| Uuid::try_parse_ascii(text).ok())
}

/// A write that has not committed. Dropping it deletes its files in the background.
pub(crate) struct PendingWrite {
    id: Uuid,
    folder: Folder,
    spec: BucketSpec,
    manifest: Manifest,
    files: Vec<Path>,
}

impl PendingWrite {
    pub fn new(folder: Folder, spec: BucketSpec, manifest: Manifest) -> Self {
        let id = uuid::Builder::from_bytes(Uuid::new_v4().into_bytes());
        Self {
            id: id.with_version(Version::Custom).into_uuid(),
            folder,
            spec,
            manifest,
            files: Vec::new(),
        }
    }

    pub fn id(&self) -> Uuid {
        self.id
    }

    /// The path at which to write the file `relative`, whose name holds [`Self::id`].
    pub async fn add_file(&mut self, relative: &str) -> Result<Path> {
        if relative.split('/').any(is_hidden) {
            return exec_err!("cannot write {relative}: readers would take it for a hidden file");
        }
        if self.files.is_empty() {
            self.manifest
                .create_or_check(&self.spec, &self.folder)
                .await?;
            self.mark(STARTED).await?;
        }
        let path = self.folder.path(relative)?;
        self.files.push(path.clone());
        Ok(path)
    }

    pub async fn commit(mut self) -> Result<()> {
        if self.files.is_empty() {
            return self
                .manifest
                .create_or_check(&self.spec, &self.folder)
                .await;
        }
        // A request that fails or is dropped may still take effect, so the files must now stay.
        self.files.clear();
        let Err(error) = self.mark(COMMITTED).await else {
            return Ok(());
        };
        let marker = self.marker(COMMITTED)?;
        match self.folder.store.head(&marker).await {
            Ok(_) => Ok(()),
            Err(_) => Err(error.context(format!(
                "cannot commit the write; its rows are in the table only if {marker} exists"
            ))),
        }
    }

    /// Deletes the files. `ID.started` stays, since a reader may have listed them already.
    pub async fn abort(mut self) {
        delete(self.folder.clone(), std::mem::take(&mut self.files)).await;
    }

    fn marker(&self, state: &str) -> Result<Path> {
        self.folder.path(&format!("{MARKERS}/{}.{state}", self.id))
    }

    async fn mark(&self, state: &str) -> Result<()> {
        let content = format!("{{\"version\": {VERSION}}}\n");
        self.folder.create(&self.marker(state)?, content).await
    }
}

impl Drop for PendingWrite {
    fn drop(&mut self) {
        if !self.files.is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(delete(self.folder.clone(), std::mem::take(&mut self.files)));
        }
    }
}

async fn delete(folder: Folder, files: Vec<Path>) {
    let files = stream::iter(files).map(Ok).boxed();
    let mut results = folder.store.delete_stream(files);
    while let Some(result) = results.next().await {
        match result {
            Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => log::warn!("cannot delete a file of a failed write: {error}"),
        }
    }
}
