//! A table's place in its object store.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use uuid::Uuid;

pub(super) const REQUESTS_AT_ONCE: usize = 32;

#[derive(Clone, Debug)]
pub(crate) struct Folder {
    pub store: Arc<dyn ObjectStore>,
    pub root: Path,
    /// The root on this machine's disk. An object store can neither sync nor lock.
    pub(super) local: Option<PathBuf>,
}

impl Folder {
    pub fn at(location: &ListingTableUrl, runtime: &RuntimeEnv) -> Result<Self> {
        let url = Some(location.get_url()).filter(|url| url.scheme() == "file");
        Ok(Self {
            store: runtime.object_store(location)?,
            root: location.prefix().clone(),
            local: url.and_then(|url| url.to_file_path().ok()),
        })
    }

    /// The path `relative` below the root, taken as it is written.
    pub fn path(&self, relative: &str) -> Result<Path> {
        Ok(Path::parse(format!("{}/{relative}", self.root))?)
    }

    /// The reverse of [`Self::path`].
    pub fn relative<'a>(&self, path: &'a Path) -> &'a str {
        let path: &str = path.as_ref();
        let below = path.strip_prefix::<&str>(self.root.as_ref());
        below.unwrap_or(path).trim_start_matches('/')
    }

    /// Whether the root is a file after all.
    pub async fn is_file(&self) -> bool {
        let object = self.store.head(&self.root).await;
        object.is_ok_and(|object| object.size > 0)
    }

    pub(super) async fn list(&self, relative: &str) -> Result<Vec<ObjectMeta>> {
        let objects = self.store.list(Some(&self.path(relative)?));
        Ok(objects.try_collect().await?)
    }

    pub(super) async fn read(&self, path: &Path) -> object_store::Result<Bytes> {
        self.store.get(path).await?.bytes().await
    }

    /// Stores an object so that even after a power cut it is whole or absent.
    pub(super) async fn put(&self, relative: &str, content: Bytes, mode: PutMode) -> Result<()> {
        let (store, path) = (&self.store, self.path(relative)?);
        if self.local.is_none() {
            store.put_opts(&path, content.into(), mode.into()).await?;
            return Ok(());
        }
        let name = format!("{relative}.{}.tmp", Uuid::new_v4());
        let draft = self.path(&name)?;
        store.put(&draft, content.into()).await?;
        self.sync_file(&name).await?;
        let placed = match mode {
            PutMode::Create => store.copy_if_not_exists(&draft, &path).await,
            _ => store.rename(&draft, &path).await,
        };
        let _ = store.delete(&draft).await;
        placed?;
        self.sync_folders([relative]).await
    }

    /// Deletes those of `paths` that exist.
    pub(super) async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let paths = stream::iter(paths).map(Ok).boxed();
        let mut results = self.store.delete_stream(paths);
        while let Some(result) = results.next().await {
            found(result)?;
        }
        Ok(())
    }

    pub async fn sync_file(&self, relative: &str) -> Result<()> {
        let Some(path) = self.local.as_ref().map(|root| root.join(relative)) else {
            return Ok(());
        };
        on_disk(move || File::options().write(true).open(path)?.sync_all()).await?;
        Ok(())
    }

    /// Makes the names of the files at these relative paths outlast a power cut.
    pub(super) async fn sync_folders(
        &self,
        files: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<()> {
        let Some(root) = &self.local else {
            return Ok(());
        };
        let mut folders = BTreeSet::from_iter(root.parent().map(PathBuf::from));
        for file in files {
            let above = std::path::Path::new(file.as_ref()).ancestors().skip(1);
            folders.extend(above.map(|folder| root.join(folder)));
        }
        let sync = move || {
            // Some systems can neither open nor sync a folder.
            for folder in folders {
                let _ = File::open(folder).and_then(|folder| folder.sync_all());
            }
            Ok(())
        };
        on_disk(sync).await.map(drop)
    }
}

/// Runs `work` where it may block. `None` if its file does not exist.
pub(super) async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<Option<T>> {
    let joined = tokio::task::spawn_blocking(work).await;
    match joined.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))? {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => Ok(Some(result?)),
    }
}

/// `None` if the object does not exist.
pub(super) fn found<T>(result: object_store::Result<T>) -> Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        result => Ok(Some(result?)),
    }
}

/// Whether a conditional put failed because its object exists, or is being written.
pub(super) fn is_taken(error: &DataFusionError) -> bool {
    use object_store::Error::{AlreadyExists, Precondition};
    matches!(error, DataFusionError::ObjectStore(error)
        if matches!(**error, AlreadyExists { .. } | Precondition { .. }))
}

/// Whether a put failed because the store has no conditional ones. Only the text has a server's status.
pub(super) fn is_unsupported(error: &DataFusionError) -> bool {
    use object_store::Error::{NotImplemented, NotSupported};
    matches!(error, DataFusionError::ObjectStore(error)
        if matches!(**error, NotImplemented { .. } | NotSupported { .. })
            || error.to_string().contains("501 Not Implemented"))
}

/// Whether readers skip a path with this `segment`: by Hadoop's rule, or because `hdfs dfs -put`
/// is still copying the file.
pub(super) fn is_hidden(segment: &str) -> bool {
    segment.starts_with('.')
        || (segment.starts_with('_') && !segment.contains('='))
        || segment.ends_with("._COPYING_")
}

/// The folder and the name in a `relative` path.
pub(super) fn split(relative: &str) -> (&str, &str) {
    relative.rsplit_once('/').unwrap_or(("", relative))
}
