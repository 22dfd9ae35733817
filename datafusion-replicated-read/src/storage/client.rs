//! Requests to a store: bounded in number, retried, and checked against the pinned version.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, Result};

use super::local::has_change_time;
use super::stamp::stamp;
use super::{Backend, Grants, Object, version_of};
use crate::DimensionCache;
use crate::cache::xxh64;
use crate::metrics::ReadMetrics;

const ATTEMPTS: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
/// A store that took longer to fail has been retrying by itself, and is asked only once more.
const PATIENCE: Duration = Duration::from_secs(2);

/// One query's access to one store.
#[derive(Clone)]
pub struct Client {
    pub backend: Backend,
    pub cache: DimensionCache,
    pub metrics: ReadMetrics,
    pub grants: Grants,
    id: u64,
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
            grants: Grants::default(),
            id: rand::random(),
        }
    }

    /// Marks `meta` with the store and the version, for DataFusion's footer and statistics caches. They
    /// miss after the store has refused the caller, and in each query if the version proves nothing.
    pub fn stamp(&self, meta: &mut ObjectMeta) {
        let object = self.backend.object_of(meta);
        let scope = match object.can_be_validated() {
            true => self.backend.instance(),
            false => self.id,
        };
        let hash = xxh64(&[
            &scope.to_le_bytes(),
            &self.backend.refusals().to_le_bytes(),
            object.store.prefix.as_bytes(),
            object.version.as_bytes(),
        ]);
        stamp(meta, hash);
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
                        this.grants.clear();
                        this.backend.note_refusal();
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
        let asked = path.clone();
        let head = self.request(move |store| {
            let path = asked.clone();
            async move { store.head(&path).await }
        });
        match head.await {
            Ok(meta) => {
                let meta = self.backend.complete(path, meta);
                self.grants
                    .add(&self.backend, &self.backend.object_of(&meta));
                Ok(Some(meta))
            }
            Err(Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Fails unless the store lets this caller read `object`. Call it before serving from the cache.
    pub async fn check_access(&self, object: &Arc<Object>) -> Result<()> {
        self.backend.expect(&object.path);
        if !self.grants.has(&self.backend, object) {
            self.check_version(object).await?;
            self.grants.add(&self.backend, object);
        }
        Ok(())
    }

    /// Fails if `object` is a local file that has changed. Call it after reading: a local file, unlike
    /// a remote one, can change while it is open.
    pub async fn check_after_reading(&self, object: &Object) -> Result<()> {
        match self.backend.local() {
            Some(root) if has_change_time(&object.version) && !root.is_unchanged(object) => {
                self.check_version(object).await
            }
            _ => Ok(()),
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
        let (pinned, backend) = (object.clone(), self.backend.clone());
        let get = self.request(move |store| {
            let (object, range, backend) = (pinned.clone(), range.clone(), backend.clone());
            async move {
                let length = range.end.min(object.size).saturating_sub(range.start);
                let options = GetOptions::new().with_range(Some(range));
                let answer = store.get_opts(&object.path, options).await?;
                verify(
                    &object,
                    &backend.complete(&object.path, answer.meta.clone()),
                )?;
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
                self.check_after_reading(object).await?;
                self.grants.add(&self.backend, object);
                Ok(bytes)
            }
            Err(Error::NotFound { .. }) => Err(changed(object, None)),
            Err(error) => Err(self.explain(object, error).await),
        }
    }

    /// `error`, unless it came of a change: a file that has become shorter refuses a range.
    pub async fn explain(&self, object: &Object, error: Error) -> Error {
        if matches!(error, Error::Generic { .. })
            && let Err(changed @ Error::Precondition { .. }) = self.check_version(object).await
        {
            return changed;
        }
        error
    }
}
