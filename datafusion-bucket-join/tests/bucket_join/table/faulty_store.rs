//! One client's view of an object store in memory, which fails or stalls on request.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::TimeDelta;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::lake::Lake;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The request fails.
    Refuse,
    /// The request takes effect, and reports a failure.
    LoseReply,
    /// The request waits for [`State::resume`].
    Stall,
    /// This request and all later ones fail, as when the process has died.
    Die,
    /// The request takes effect, and then the store cannot be reached.
    Vanish,
}

/// What a store does with a put that must not replace an object.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Conditions {
    #[default]
    Honoured,
    Ignored,
    Answered501,
}

#[derive(Debug, Default)]
pub struct State {
    pub objects: Arc<InMemory>,
    /// The fault, and the number of requests that succeed before it.
    pub fault: Mutex<Option<(Fault, usize)>>,
    is_dead: Mutex<bool>,
    pub conditions: Mutex<Conditions>,
    /// Whether each get of a manifest fails, whether or not it exists.
    pub forbids_manifests: Mutex<bool>,
    /// Listings show the objects that exist now as a day old.
    old: Mutex<Vec<Path>>,
    pub stalled: Notify,
    pub resume: Notify,
    /// Each request as `kind path`, and each listed object as `listed path`.
    pub requests: Mutex<Vec<String>>,
    pub open_uploads: Mutex<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct FaultyStore(Arc<State>);

impl Deref for FaultyStore {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

fn failure(cause: &str) -> Error {
    Error::Generic {
        store: "faulty",
        source: cause.into(),
    }
}

impl FaultyStore {
    /// Another client of the same objects, which has no faults yet.
    pub fn client(&self) -> Self {
        Self(Arc::new(State {
            objects: self.objects.clone(),
            conditions: Mutex::new(*self.conditions.lock()),
            ..State::default()
        }))
    }

    /// A client of a copy of the objects.
    pub fn fork(&self) -> Self {
        Self(Arc::new(State {
            objects: Arc::new(self.objects.fork()),
            ..State::default()
        }))
    }

    /// A session in which this is `s3://lake`.
    pub fn session(&self) -> Lake {
        let lake = Lake::new();
        let url = "s3://lake".parse().unwrap();
        lake.ctx.register_object_store(&url, Arc::new(self.clone()));
        lake
    }

    pub async fn paths(&self) -> Vec<String> {
        let objects = self.objects.list(None).map_ok(|it| it.location.to_string());
        objects.try_collect().await.unwrap()
    }

    /// Lets a day pass for this client.
    pub async fn age_objects(&self) {
        let objects = self.objects.list(None).map_ok(|it| it.location);
        let paths = objects.try_collect().await.unwrap();
        *self.old.lock() = paths;
    }

    /// Runs `work` up to its request number `step`, then `meanwhile`, then the rest. `None` if `work`
    /// has fewer requests.
    pub async fn pause<A, B>(
        &self,
        step: usize,
        work: impl Future<Output = A>,
        meanwhile: impl Future<Output = B>,
    ) -> Option<(A, B)> {
        *self.fault.lock() = Some((Fault::Stall, step));
        let mut work = Box::pin(work);
        tokio::select! {
            biased;
            () = self.stalled.notified() => {}
            _ = &mut work => {
                *self.fault.lock() = None;
                return None;
            }
        }
        let other = Box::pin(meanwhile).await;
        self.resume.notify_one();
        Some((work.await, other))
    }

    fn next_fault(&self) -> Option<Fault> {
        let mut slot = self.fault.lock();
        match slot.as_mut()? {
            (_, 0) => slot.take().map(|(fault, _)| fault),
            (_, requests) => {
                *requests -= 1;
                None
            }
        }
    }

    async fn request<T>(
        &self,
        kind: &str,
        path: &Path,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.requests.lock().push(format!("{kind} {path}"));
        let fault = self.next_fault();
        *self.is_dead.lock() |= fault == Some(Fault::Die);
        if *self.is_dead.lock() || fault == Some(Fault::Refuse) {
            return Err(failure("the injected fault"));
        }
        if fault == Some(Fault::Stall) {
            self.stalled.notify_one();
            self.resume.notified().await;
        }
        let result = work.await;
        *self.is_dead.lock() |= fault == Some(Fault::Vanish);
        match fault {
            Some(Fault::LoseReply | Fault::Vanish) => Err(failure("the injected fault")),
            _ => result,
        }
    }

    async fn page(&self, prefix: &Path, after: &Path) -> Result<Vec<ObjectMeta>> {
        let objects = async {
            (self
                .objects
                .list_with_offset(Some(prefix), after)
                .try_collect())
            .await
        };
        self.request("list", prefix, objects).await
    }

    fn listed(&self, mut object: ObjectMeta) -> ObjectMeta {
        self.requests
            .lock()
            .push(format!("listed {}", object.location));
        if self.old.lock().contains(&object.location) {
            object.last_modified -= TimeDelta::days(1);
        }
        object
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("faulty")
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        mut options: PutOptions,
    ) -> Result<PutResult> {
        match *self.conditions.lock() {
            Conditions::Ignored => options.mode = PutMode::Overwrite,
            Conditions::Answered501 if options.mode == PutMode::Create => {
                return Err(failure(
                    "Server returned non-2xx status code: 501 Not Implemented: ",
                ));
            }
            _ => {}
        }
        self.request("put", path, self.objects.put_opts(path, payload, options))
            .await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let inner = self
            .request(
                "upload",
                path,
                self.objects.put_multipart_opts(path, options),
            )
            .await?;
        *self.open_uploads.lock() += 1;
        Ok(Box::new(Upload(inner, self.clone())))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        if *self.forbids_manifests.lock() && path.filename() == Some("manifest.json") {
            return Err(failure("the injected fault"));
        }
        self.request("get", path, self.objects.get_opts(path, options))
            .await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |path: Path| {
            let store = store.clone();
            async move {
                store
                    .request("delete", &path, store.objects.delete(&path))
                    .await?;
                Ok(path)
            }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.list_with_offset(prefix, &Path::default())
    }

    /// Takes two pages, between which the store may change.
    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let (store, prefix, offset) = (
            self.clone(),
            prefix.cloned().unwrap_or_default(),
            offset.clone(),
        );
        let listing = async move {
            let mut objects = store.page(&prefix, &offset).await?;
            objects.truncate(objects.len() / 2 + 1);
            if let Some(last) = objects
                .last()
                .filter(|it| it.location.extension() == Some("parquet"))
            {
                objects.extend(store.page(&prefix, &last.location.clone()).await?);
            } else if let Some(last) = objects.last() {
                let rest = store
                    .objects
                    .list_with_offset(Some(&prefix), &last.location);
                objects.extend(rest.try_collect::<Vec<_>>().await?);
            }
            let objects: Vec<_> = objects.into_iter().map(|it| Ok(store.listed(it))).collect();
            Result::<_>::Ok(stream::iter(objects))
        };
        stream::once(listing).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let path = prefix.cloned().unwrap_or_default();
        let mut level = self
            .request("list", &path, self.objects.list_with_delimiter(prefix))
            .await?;
        level.objects = level
            .objects
            .into_iter()
            .map(|it| self.listed(it))
            .collect();
        Ok(level)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.request("copy", to, self.objects.copy_opts(from, to, options))
            .await
    }
}

#[derive(Debug)]
struct Upload(Box<dyn MultipartUpload>, FaultyStore);

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.0.put_part(data)
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let done = self
            .1
            .request("complete", &Path::default(), self.0.complete())
            .await?;
        *self.1.open_uploads.lock() -= 1;
        Ok(done)
    }

    async fn abort(&mut self) -> Result<()> {
        *self.1.open_uploads.lock() -= 1;
        self.0.abort().await
    }
}
