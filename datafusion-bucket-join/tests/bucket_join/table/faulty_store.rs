//! An object store in memory that fails or stalls on request.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The put fails.
    Refuse,
    /// The put takes effect, and reports a failure.
    LoseReply,
    /// The put waits for [`FaultyStore::resume`].
    Stall,
    /// The put fails and nothing is deleted afterwards, as when the process has died.
    Die,
}

#[derive(Debug, Default)]
pub struct FaultyStore {
    pub objects: Arc<InMemory>,
    /// The fault, and the number of puts that succeed before it.
    pub fault: Mutex<Option<(Fault, usize)>>,
    pub is_dead: Mutex<bool>,
    /// Whether each get of a manifest fails, whether or not it exists.
    pub forbids_manifests: Mutex<bool>,
    pub stalled: Notify,
    pub resume: Notify,
    /// The next listing of a table signals the first, waits for the second, and misses the last file.
    pub stalls_listing: Mutex<Option<Arc<(Notify, Notify)>>>,
}

fn failure() -> Error {
    Error::Generic {
        store: "faulty",
        source: "the injected fault".into(),
    }
}

impl FaultyStore {
    fn next_fault(&self) -> Option<Fault> {
        let mut slot = self.fault.lock();
        match slot.as_mut()? {
            (_, 0) => slot.take().map(|(fault, _)| fault),
            (_, puts) => {
                *puts -= 1;
                None
            }
        }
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
        options: PutOptions,
    ) -> Result<PutResult> {
        let fault = self.next_fault();
        *self.is_dead.lock() |= fault == Some(Fault::Die);
        if *self.is_dead.lock() || fault == Some(Fault::Refuse) {
            return Err(failure());
        }
        if fault == Some(Fault::Stall) {
            self.stalled.notify_one();
            self.resume.notified().await;
        }
        let result = self.objects.put_opts(path, payload, options).await;
        if fault == Some(Fault::LoseReply) {
            Err(failure())
        } else {
            result
        }
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.objects.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        if *self.forbids_manifests.lock() && path.filename() == Some("manifest.json") {
            return Err(failure());
        }
        self.objects.get_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        match *self.is_dead.lock() {
            true => paths.map(|_| Err(failure())).boxed(),
            false => self.objects.delete_stream(paths),
        }
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let is_table = prefix.is_some_and(|prefix| prefix.parts().count() == 1);
        let Some(signals) = self.stalls_listing.lock().take_if(|_| is_table) else {
            return self.objects.list(prefix);
        };
        let (objects, prefix) = (self.objects.clone(), prefix.cloned());
        let listing = async move {
            signals.0.notify_one();
            signals.1.notified().await;
            let mut all: Vec<_> = objects.list(prefix.as_ref()).try_collect().await.unwrap();
            all.pop();
            stream::iter(all).map(Ok)
        };
        stream::once(listing).flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.objects.copy_opts(from, to, options).await
    }
}
