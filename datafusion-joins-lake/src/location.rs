//! Where a table's file is, and reading it.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

/// How many of a table's metadata or delete files are read at once.
pub const READS_AT_ONCE: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub store: ObjectStoreUrl,
    pub path: Path,
}

impl Location {
    /// As a user gives it: a URL or a local path.
    pub fn of(url: &ListingTableUrl) -> Self {
        Self {
            store: url.object_store(),
            path: url.prefix().clone(),
        }
    }

    /// As Iceberg writes it, which looks like a URL but escapes nothing.
    pub fn unescaped(text: &str) -> Result<Self> {
        let (scheme, host, path) = match text.split_once(":/") {
            None => ("file", "", text),
            Some(("file", path)) => ("file", "", path),
            Some((scheme, rest)) => {
                let rest = rest.trim_start_matches('/');
                let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
                (scheme, host, path)
            }
        };
        let path = Path::parse(path.trim_start_matches('/'));
        Ok(Self {
            store: store_url(scheme, host)?,
            path: path.map_err(|error| exec_datafusion_err!("{text} is no path: {error}"))?,
        })
    }

    pub fn of_url(url: &url::Url) -> Result<Self> {
        Ok(Self {
            store: store_url(url.scheme(), url.authority())?,
            path: Path::from_url_path(url.path())?,
        })
    }

    /// `names` are taken as they are.
    pub fn join(&self, names: &str) -> Result<Self> {
        Ok(Self {
            store: self.store.clone(),
            path: Path::parse(format!("{}/{names}", self.path))?,
        })
    }

    /// Where `file` is, which was listed in this one's store.
    pub fn of_listed(&self, file: &ObjectMeta) -> Self {
        Self {
            store: self.store.clone(),
            path: file.location.clone(),
        }
    }

    pub fn object_store(&self, runtime: &RuntimeEnv) -> Result<Arc<dyn ObjectStore>> {
        runtime.object_store(&self.store)
    }

    pub async fn read(&self, runtime: &RuntimeEnv) -> Result<Bytes> {
        let store = self.object_store(runtime)?;
        let read = async { store.get(&self.path).await?.bytes().await };
        read.await.map_err(|error| self.unreadable(error))
    }

    /// Reads the file, which must have `size` bytes if that is known, and parses it on another thread.
    pub async fn parse<T: Send + 'static>(
        &self,
        runtime: &RuntimeEnv,
        size: Option<u64>,
        parse: impl FnOnce(Bytes) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let bytes = self.read(runtime).await?;
        if let Some(size) = size.filter(|&size| size != bytes.len() as u64) {
            return Err(self.unreadable(format!("it has {} bytes, not {size}", bytes.len())));
        }
        let parsed = blocking(move || parse(bytes)).await;
        parsed.map_err(|error| self.unreadable(error.message()))
    }

    /// The files directly in this folder whose names sort after `start`.
    pub async fn list_after(&self, runtime: &RuntimeEnv, start: &str) -> Result<Vec<ObjectMeta>> {
        let (store, start) = (self.object_store(runtime)?, self.join(start)?);
        let listed = store.list_with_offset(Some(&self.path), &start.path);
        let mut files: Vec<_> = listed.try_collect().await?;
        let depth = self.path.parts().count() + 1;
        files.retain(|file| file.location.parts().count() == depth);
        files.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(files)
    }

    pub fn unreadable(&self, cause: impl fmt::Display) -> DataFusionError {
        exec_datafusion_err!("cannot read the table's file {self}: {cause}")
    }
}

/// Hadoop has schemes of its own for S3.
fn store_url(scheme: &str, host: &str) -> Result<ObjectStoreUrl> {
    match scheme {
        "s3a" | "s3n" => ObjectStoreUrl::parse(format!("s3://{host}")),
        _ => ObjectStoreUrl::parse(format!("{scheme}://{host}")),
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let store = self.store.as_str();
        write!(f, "{}{}", store.trim_start_matches("file://"), self.path)
    }
}

/// Tells a listed file from one that has taken its place.
pub fn version_of(file: &ObjectMeta) -> String {
    let time = file.last_modified.timestamp_micros();
    format!("{} {} {time} {:?}", file.location, file.size, file.e_tag)
}

/// Runs `work` where it may block. The formats' libraries panic on some damaged files.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let done = SpawnedTask::spawn_blocking(work).join().await;
    done.map_err(|error| exec_datafusion_err!("{error}"))?
}

pub fn library_error(error: impl fmt::Display) -> DataFusionError {
    exec_datafusion_err!("{error}")
}
