//! Requests to a store: bounded in number, retried, and checked against the pinned version.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, Result};

use super::{Backend, Object, version_of};
use crate::DimensionCache;
use crate::metrics::ReadMetrics;

const ATTEMPTS: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
/// A store that took longer to fail has been retrying by itself, and is asked only once more.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Client {
    pub backend: Backend,
    pub cache: DimensionCache,
    pub metrics: ReadMetrics,
}

pub fn failure(source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Generic {
        store: "replicated read",
        source: source.into(),
    }
}

pub fn changed(object: &Object, now: Option<&ObjectMeta>) -> Error {
    let (location, pinned) = (object.location(), &object.version);
    let what = match now {
        Some(meta) => format!("replaced (version {pinned} is now {})", version_of(meta)),
        None => "removed".into(),
    };
    Error::Precondition {
        path: object.path.to_string(),
        source: format!("{location} was {what} while the query ran; run it again").into(),
    }
}

pub fn verify(object: &Object, meta: &ObjectMeta) -> Result<()> {
    match object.matches(meta) {
        true => Ok(()),
        false => Err(changed(object, Some(meta))),
    }
}

/// Runs `work` as a task, which dropping the future cancels. A request must go on while its caller is
/// not polled, or it would hold its permit, and others who wait for its blocks, for good.
pub async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    SpawnedTask::spawn(work)
        .join_unwind()
        .await
        .map_err(failure)?
}

impl Client {
    pub fn new(backend: Backend, cache: DimensionCache) -> Self {
        Self {
            backend,
            cache,
            metrics: ReadMetrics::default(),
        }
    }

    async fn request<T, Attempt>(
        &self,
        attempt: impl Fn(Arc<dyn ObjectStore>) -> Attempt + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        Attempt: Future<Output = Result<T>> + Send,
    {
        let this = self.clone();
        detached(async move {
            let (mut attempts, mut spent) = (1, Duration::ZERO);
            loop {
                let permit = this.cache.requests().acquire().await.map_err(failure)?;
                let start = Instant::now();
                this.metrics.storage.times.add(1);
                let result = attempt(this.backend.store.clone()).await;
                drop(permit);
                spent += start.elapsed();
                let may_retry = attempts == 1 || attempts < ATTEMPTS && spent < PATIENCE;
                match result {
                    // Throttling, timeouts and broken connections have no variant of their own.
                    Err(Error::Generic { .. }) if may_retry => {}
                    Err(Error::PermissionDenied { .. } | Error::Unauthenticated { .. }) => {
                        this.backend.revoke();
                        return result;
                    }
                    _ => return result,
                }
                this.metrics.retries.add(1);
                let jitter = rand::random_range(0.5..1.5);
                tokio::time::sleep((FIRST_BACKOFF * (1 << (attempts - 1))).mul_f64(jitter)).await;
                attempts += 1;
            }
        })
        .await
    }

    pub async fn list(&self, prefix: Option<Path>) -> Result<Vec<ObjectMeta>> {
        self.request(move |store| store.list(prefix.as_ref()).try_collect())
            .await
    }

    /// `None` if there is no such file.
    pub async fn head(&self, path: &Path) -> Result<Option<ObjectMeta>> {
        let path = path.clone();
        let head = self.request(move |store| {
            let path = path.clone();
            async move {
                let meta = store.head(&path).await?;
                // A `PrefixStore` answers with the path beneath it.
                Ok(ObjectMeta {
                    location: path,
                    ..meta
                })
            }
        });
        match head.await {
            Ok(meta) => {
                self.backend.grant(&self.backend.object_of(&meta));
                Ok(Some(meta))
            }
            Err(Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Fails unless the store lets this caller read `object`. Call it before serving from the cache.
    pub async fn check_access(&self, object: &Arc<Object>) -> Result<()> {
        match self.backend.is_granted(object) {
            true => Ok(()),
            false => self.check_version(object).await,
        }
    }

    async fn check_version(&self, object: &Object) -> Result<()> {
        match self.head(&object.path).await? {
            Some(meta) => verify(object, &meta),
            None => Err(changed(object, None)),
        }
    }

    /// The answer's own version is checked, since some stores ignore `If-Match`.
    pub async fn get(&self, object: &Arc<Object>, range: Range<u64>) -> Result<Bytes> {
        let pinned = object.clone();
        let get = self.request(move |store| {
            let (object, range) = (pinned.clone(), range.clone());
            async move {
                let length = range.end.min(object.size).saturating_sub(range.start);
                let options = GetOptions::new().with_range(Some(range));
                let answer = store.get_opts(&object.path, options).await?;
                verify(&object, &answer.meta)?;
                let bytes = answer.bytes().await?;
                match bytes.len() as u64 == length {
                    true => Ok(bytes),
                    false => Err(failure(format!("{} was cut off", object.location()))),
                }
            }
        });
        match get.await {
            Ok(bytes) => {
                self.metrics.storage.bytes.add(bytes.len());
                self.backend.grant(object);
                Ok(bytes)
            }
            Err(Error::NotFound { .. }) => Err(changed(object, None)),
            // A file that has become shorter refuses the range.
            Err(error @ Error::Generic { .. }) => match self.check_version(object).await {
                Err(changed @ Error::Precondition { .. }) => Err(changed),
                _ => Err(error),
            },
            Err(error) => Err(error),
        }
    }
}
