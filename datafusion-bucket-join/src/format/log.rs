//! What an open table remembers of its stored state, so that a statement reads only what is new.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use datafusion::common::{DataFusionError, Result, exec_datafusion_err, internal_datafusion_err};
use object_store::ObjectMeta;
use parking_lot::Mutex;

use super::commit::Shape;
use super::folder::Folder;
use super::head::Head;
use super::manifest::{self, Manifest};
use super::snapshot::Snapshot;
use crate::BucketSpec;

#[derive(Default)]
pub(crate) struct Log {
    /// Set once the table is open.
    declared: OnceLock<(BucketSpec, Manifest)>,
    /// The stored manifest, which agrees with the declared one.
    stored: Mutex<Option<(ObjectMeta, Manifest)>>,
    had_manifest: AtomicBool,
    pub(super) had_objects: AtomicBool,
    last_commit: AtomicU64,
    snapshot: tokio::sync::Mutex<Arc<Snapshot>>,
    /// Whether the store can exclude a second writer.
    pub(super) excludes: OnceLock<bool>,
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Log").finish_non_exhaustive()
    }
}

impl Log {
    /// From now on a stored manifest must agree with `manifest`.
    pub fn declare(&self, spec: BucketSpec, manifest: Manifest) {
        self.declared.get_or_init(|| (spec, manifest));
    }

    /// What the latest commit says of the table's columns. `None` before the first.
    pub async fn shape(&self, folder: &Folder) -> Result<Option<Shape>> {
        self.head(folder).await?.0.shape(folder).await
    }

    pub async fn has_commits(&self, folder: &Folder) -> Result<bool> {
        let (head, _) = self.head(folder).await?;
        Ok(head.number() > 0 || !head.unordered.is_empty())
    }

    /// Stores the declared manifest, unless the table has one.
    pub async fn create_manifest(&self, folder: &Folder) -> Result<Manifest> {
        let (spec, declared) = self.declared()?;
        let stored = declared.create(folder).await?;
        stored.check_layout(declared, spec, folder)?;
        self.had_manifest.store(true, Relaxed);
        Ok(stored)
    }

    pub(super) fn declared(&self) -> Result<&(BucketSpec, Manifest)> {
        (self.declared.get()).ok_or_else(|| internal_datafusion_err!("the table is not open"))
    }

    /// The head, and the stored manifest once the table is open.
    pub(super) async fn head(&self, folder: &Folder) -> Result<(Head, Option<Manifest>)> {
        self.head_from(folder, self.last_commit.load(Relaxed)).await
    }

    /// The table as of now.
    pub(super) async fn snapshot(&self, folder: &Folder) -> Result<(Head, Arc<Snapshot>)> {
        // Other queries do not wait for this one's requests, unless there is something new to read.
        let known = self.snapshot.lock().await.clone();
        let (head, _) = self.head_from(folder, known.position.number).await?;
        let mut shared = self.snapshot.lock().await;
        if Arc::ptr_eq(&known, &shared) {
            drop(known);
            Snapshot::update(&mut shared, folder, &head).await?;
            return Ok((head, shared.clone()));
        }
        let (head, _) = self.head_from(folder, shared.position.number).await?;
        Snapshot::update(&mut shared, folder, &head).await?;
        Ok((head, shared.clone()))
    }

    async fn head_from(&self, folder: &Folder, known: u64) -> Result<(Head, Option<Manifest>)> {
        let had_manifest = self.had_manifest.load(Relaxed);
        let head = Head::list(folder, known).await?;
        self.last_commit.store(head.number(), Relaxed);
        let Some(object) = &head.manifest else {
            return match had_manifest {
                true => Err(gone(&folder.path(manifest::PATH)?)),
                false => Ok((head, None)),
            };
        };
        self.had_manifest.store(true, Relaxed);
        let Some((spec, declared)) = self.declared.get() else {
            return Ok((head, None));
        };
        let known = self.stored.lock().clone();
        if let Some((_, stored)) = known.filter(|(known, _)| known == object) {
            return Ok((head, Some(stored)));
        }
        let stored = Manifest::read(folder).await?;
        let stored = stored.ok_or_else(|| gone(&object.location))?;
        stored.check_layout(declared, spec, folder)?;
        *self.stored.lock() = Some((object.clone(), stored.clone()));
        Ok((head, Some(stored)))
    }
}

pub(super) fn gone(what: &dyn fmt::Display) -> DataFusionError {
    exec_datafusion_err!(
        "{what} is gone: the table was moved or deleted after it was opened. \
         To use what is there now, create the table again"
    )
}
