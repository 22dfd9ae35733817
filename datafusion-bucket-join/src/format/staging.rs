//! Where a write keeps its files until it commits, and how others tell that it is alive.
//!
//! All that a write leaves before its commit is in `_bucket_staging/ID/`, which no engine reads.

use std::fs::{self, File, TryLockError};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use chrono::{DateTime, Utc};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, exec_datafusion_err};
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutMode};
use tokio::sync::{OwnedRwLockReadGuard, RwLock, watch};
use uuid::{Uuid, Version};

use super::folder::{Folder, is_taken, is_unsupported, on_disk};

pub(super) const STAGING: &str = "_bucket_staging";
/// Keeps a file out of patterns such as `**/*.parquet`, which see into hidden folders.
pub(super) const SUFFIX: &str = ".staged";
const HEARTBEAT: Duration = Duration::from_secs(60);
/// A writer that holds no lock counts as dead once it has stored nothing for this long.
pub(super) const EXPIRY: Duration = Duration::from_secs(15 * 60);

/// Has a receiver for each write of this process that is running or cleaning up.
static WRITES: LazyLock<watch::Sender<()>> = LazyLock::new(watch::Sender::default);

/// Waits until no write to a bucketed table is running in this process.
///
/// A write that is dropped deletes its files and aborts its uploads in the background, or finishes
/// its commit if that has begun. Await this before the runtime shuts down, which would cut it short.
pub async fn wait_for_writes() {
    WRITES.closed().await;
}

/// Where `write` keeps the file that is to have the relative `path`.
pub(super) fn staged(write: Uuid, path: &str) -> String {
    format!("{STAGING}/{write}/{path}{SUFFIX}")
}

/// The path that the file at `path` will have in the table, if it is staged.
pub(crate) fn published(path: &Path) -> Option<Path> {
    let parts: Vec<_> = path.as_ref().strip_suffix(SUFFIX)?.split('/').collect();
    let staging = parts.iter().rposition(|part| *part == STAGING)?;
    let (root, relative) = (&parts[..staging], parts.get(staging + 2..)?);
    Path::parse([root, relative].concat().join("/")).ok()
}

/// Deletes all that `write` has staged.
pub(super) async fn clear(folder: &Folder, write: Uuid) -> Result<()> {
    let own = format!("{STAGING}/{write}");
    // A store neither lists a disk's unfinished uploads nor deletes its folders.
    if let Some(path) = folder.local.as_ref().map(|root| root.join(&own))
        && let Ok(Some(())) = on_disk(move || fs::remove_dir_all(path)).await
    {
        return Ok(());
    }
    let objects = folder.list(&own).await?.into_iter();
    folder.delete(objects.map(|it| it.location).collect()).await
}

/// Whether the process of `write` still holds its lock. `None` where there are no locks.
pub(super) async fn is_locked(folder: &Folder, write: Uuid) -> Option<bool> {
    let path = (folder.local.as_ref()?).join(format!("{STAGING}/{write}/lock"));
    // Shared, so that two who ask do not take each other for the writer.
    match on_disk(move || Ok(File::open(path)?.try_lock_shared())).await {
        Ok(Some(Ok(()))) => Some(false),
        Ok(Some(Err(TryLockError::WouldBlock))) => Some(true),
        _ => None,
    }
}

/// The folder of one write. Dropping it clears the folder in the background.
pub(super) struct Staging {
    pub id: Uuid,
    pub folder: Folder,
    /// Whether a commit may name the files, which must then stay.
    pub may_be_committed: bool,
    uploads: Arc<RwLock<()>>,
    life: Option<Life>,
}

/// Held for as long as the write is alive.
struct Life {
    heartbeat: Option<SpawnedTask<()>>,
    lock: Option<File>,
    _running: watch::Receiver<()>,
}

impl Staging {
    pub async fn open(folder: Folder) -> Result<Self> {
        let id = uuid::Builder::from_bytes(Uuid::new_v4().into_bytes());
        let mut staging = Self {
            id: id.with_version(Version::Custom).into_uuid(),
            folder,
            may_be_committed: false,
            uploads: Arc::default(),
            life: Some(Life {
                heartbeat: None,
                lock: None,
                _running: WRITES.subscribe(),
            }),
        };
        let lock = staging.lock().await;
        let (store, lease) = (staging.folder.store.clone(), staging.lease()?);
        if let Err(error) = store.put(&lease, "alive".into()).await {
            staging.close().await;
            return Err(error.into());
        }
        let beat = async move {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                if let Err(error) = store.put(&lease, "alive".into()).await {
                    log::warn!("cannot show that a write is alive: {error}");
                }
            }
        };
        if let Some(life) = &mut staging.life {
            life.heartbeat = lock.is_none().then(|| SpawnedTask::spawn(beat));
            life.lock = lock;
        }
        Ok(staging)
    }

    /// The file gets its name once it is locked, so it is never found free while its writer lives.
    async fn lock(&self) -> Option<File> {
        let own = (self.folder.local.as_ref()?).join(format!("{STAGING}/{}", self.id));
        let lock = move || {
            fs::create_dir_all(&own)?;
            let file = File::create(own.join("locking"))?;
            file.lock()?;
            fs::rename(own.join("locking"), own.join("lock"))?;
            Ok(file)
        };
        on_disk(lock).await.ok()?
    }

    fn lease(&self) -> Result<Path> {
        self.folder.path(&format!("{STAGING}/{}/lease", self.id))
    }

    /// The time by the store's clock, as precisely as its listings give it.
    pub async fn now(&self) -> Result<DateTime<Utc>> {
        let (store, lease) = (&self.folder.store, self.lease()?);
        store.put(&lease, "alive".into()).await?;
        let listing = store.list_with_delimiter(lease.parent().as_ref()).await?;
        let listed = listing.objects.iter().find(|it| it.location == lease);
        (listed.map(|it| it.last_modified))
            .ok_or_else(|| exec_datafusion_err!("the store does not list {lease}, which it took"))
    }

    /// Whether the store refuses to create an object that exists. Some ignore the condition.
    pub async fn store_excludes(&self) -> Result<bool> {
        let (store, lease) = (&self.folder.store, self.lease()?);
        // The first may succeed because VACUUM has deleted the lease.
        for _ in 0..2 {
            let again = store.put_opts(&lease, "alive".into(), PutMode::Create.into());
            match again.await.map_err(Into::into) {
                Err(error) if is_taken(&error) => return Ok(true),
                Err(error) if is_unsupported(&error) => break,
                other => other?,
            };
        }
        Ok(false)
    }

    /// To be held while a file is uploaded, so that none appears after the folder was cleared.
    pub async fn upload_guard(&self) -> OwnedRwLockReadGuard<()> {
        self.uploads.clone().read_owned().await
    }

    pub fn stop_heartbeat(&mut self) {
        if let Some(life) = &mut self.life {
            life.heartbeat = None;
        }
    }

    pub async fn close(mut self) {
        if let Some(clean_up) = self.clean_up() {
            let _ = tokio::spawn(clean_up).await;
        }
    }

    fn clean_up(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        self.stop_heartbeat();
        let life = self.life.take().filter(|_| !self.may_be_committed)?;
        let (folder, id, uploads) = (self.folder.clone(), self.id, self.uploads.clone());
        Some(async move {
            let _idle = uploads.write().await;
            if let Err(error) = clear(&folder, id).await {
                log::warn!("cannot delete the files of a failed write, which VACUUM will: {error}");
            }
            drop(life);
        })
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if let (Some(clean_up), Ok(runtime)) =
            (self.clean_up(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(clean_up);
        }
    }
}
