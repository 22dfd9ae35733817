//! The `ObjectStore` wrapper.

mod listing;

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetRange, GetResult, GetResultPayload, ListResult,
    MultipartUpload, OBJECT_STORE_COALESCE_DEFAULT, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions, Result, coalesce_ranges,
};
use parking_lot::Mutex;

use super::client::{changed, failure, verify};
use super::local::{has_change_time, without_change_time};
use super::{Client, Object, Reader};
use listing::Answers;

/// A text file is read in pieces of this size, a few ahead.
const PIECE_BYTES: u64 = 8 << 20;
const PIECES_AHEAD: usize = 2;

/// A view of a store, which stamps what it lists (see [`Client::stamp`]).
#[derive(Clone)]
pub struct VersionedStore(Arc<View>);

struct View {
    reader: Reader,
    role: Role,
    pins: Mutex<HashMap<Path, Pin>>,
    /// `Some` while a query is planned, so that it asks once about each of its tables.
    answers: Mutex<Option<Answers>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Outside any query, as when a schema is inferred: every read gives the current version.
    Current,
    /// Reads give the version that was listed, or fail.
    Pinned { uses_cache: bool },
    /// The same, with the caller's own requests: no cache, no retries, and bodies as they come.
    Direct,
}

#[derive(Clone)]
struct Pin {
    object: Arc<Object>,
    meta: ObjectMeta,
    /// Whether what is read enters the cache.
    is_kept: bool,
}

impl VersionedStore {
    pub fn outside_query(client: Client) -> Self {
        Self::new(client, Role::Current, None)
    }

    /// Pins what is listed. Nothing enters the cache, unless [`Self::keep`] says so.
    pub fn for_planning(client: Client, uses_cache: bool, tables: &[Path]) -> Self {
        let answers = Answers::about(tables);
        Self::new(client, Role::Pinned { uses_cache }, Some(answers))
    }

    /// Pins what is listed, for a store whose files are never cached.
    pub fn for_planning_direct(client: Client) -> Self {
        Self::new(client, Role::Direct, Some(Answers::about(&[])))
    }

    /// Reads what is [pinned](Self::pin) straight from the store.
    pub fn direct(client: Client) -> Self {
        Self::new(client, Role::Direct, None)
    }

    /// Reads `files` in these versions, and keeps them if the cache is used.
    pub fn for_replica(client: Client, uses_cache: bool, files: &[&ObjectMeta]) -> Self {
        let store = Self::new(client, Role::Pinned { uses_cache }, None);
        for meta in files {
            store.pin(meta);
            store.keep(&meta.location);
        }
        store
    }

    fn new(client: Client, role: Role, answers: Option<Answers>) -> Self {
        Self(Arc::new(View {
            reader: Reader::new(client),
            role,
            pins: Mutex::default(),
            answers: Mutex::new(answers),
        }))
    }

    pub fn handle(&self) -> Arc<dyn ObjectStore> {
        let handle: Arc<dyn ObjectStore> = Arc::new(self.clone());
        self.client().backend.add_wrapper(&handle);
        handle
    }

    pub fn keep(&self, path: &Path) {
        if let Some(pin) = self.0.pins.lock().get_mut(path) {
            pin.is_kept = self.uses_cache() && pin.object.can_be_validated();
        }
    }

    /// Whether the cache would serve any part of the file that is pinned at `path`.
    pub fn is_warm(&self, path: &Path) -> bool {
        let blocks = self.client().cache.blocks();
        let holds_some =
            |Pin { object, .. }| object.blocks().any(|index| blocks.holds(&object, index));
        self.uses_cache() && self.pinned(path).is_some_and(holds_some)
    }

    /// From now on listings are fresh again, for a provider that holds on to this view.
    pub fn end_planning(&self) {
        self.0.answers.lock().take();
    }

    fn client(&self) -> &Client {
        &self.0.reader.client
    }

    fn inner(&self) -> &Arc<dyn ObjectStore> {
        &self.client().backend.store
    }

    fn uses_cache(&self) -> bool {
        matches!(
            self.0.role,
            Role::Current | Role::Pinned { uses_cache: true }
        )
    }

    pub fn is_direct(&self) -> bool {
        self.0.role == Role::Direct
    }

    /// The version that is pinned at `path`.
    pub fn version(&self, path: &Path) -> Option<ObjectMeta> {
        self.pinned(path).map(|pin| pin.meta)
    }

    /// See [`Client::check_after_reading`].
    pub async fn check_after_reading(&self, path: &Path) -> Result<()> {
        match self.pinned(path) {
            Some(pin) => self.client().check_after_reading(&pin.object).await,
            None => Ok(()),
        }
    }

    pub fn pin(&self, meta: &ObjectMeta) {
        let object = self.client().backend.object_of(meta);
        let footer = object.size.saturating_sub(1)..object.size;
        if self.0.role != Role::Current || self.0.reader.is_cached(&object, &footer) {
            let (meta, is_kept) = (meta.clone(), false);
            let pin = Pin {
                object,
                meta,
                is_kept,
            };
            self.0.pins.lock().insert(pin.meta.location.clone(), pin);
        }
    }

    fn pinned(&self, path: &Path) -> Option<Pin> {
        self.0.pins.lock().get(path).cloned()
    }

    fn unpin(&self, path: &Path) {
        self.0.pins.lock().remove(path);
    }

    async fn get_current(&self, path: &Path, options: GetOptions, pin: Pin) -> Result<GetResult> {
        if let Ok(range) = resolve(&options.range, &pin)
            && self.0.reader.is_cached(&pin.object, &range)
            && let Some(meta) = self.client().head(path).await?
            && pin.object.matches(&meta)
        {
            return Ok(self.stream_through_cache(pin, range));
        }
        self.inner().get_opts(path, options).await
    }

    async fn get_pinned(&self, path: &Path, options: GetOptions, pin: Pin) -> Result<GetResult> {
        let range = resolve(&options.range, &pin)?;
        if pin.is_kept || self.uses_cache() && self.0.reader.is_cached(&pin.object, &range) {
            return Ok(self.stream_through_cache(pin, range));
        }
        if matches!(options.range, Some(GetRange::Bounded(_))) {
            let bytes = self.client().get(&pin.object, range.clone()).await?;
            return Ok(answer(pin.meta, range, stream::iter([Ok(bytes)]).boxed()));
        }
        let whole = self.get_verified(path, options, &pin).await?;
        self.client()
            .metrics
            .storage
            .record((range.end - range.start) as usize);
        Ok(whole)
    }

    async fn get_direct(&self, path: &Path, options: GetOptions, pin: Pin) -> Result<GetResult> {
        if has_change_time(&pin.object.version)
            && let Ok(range) = resolve(&options.range, &pin)
            && options.range.is_some()
            && range.end - range.start <= PIECE_BYTES
        {
            let bytes = self.get_ranges(path, std::slice::from_ref(&range)).await?;
            let body = stream::iter(bytes.into_iter().map(Ok));
            return Ok(answer(pin.meta, range, body.boxed()));
        }
        self.get_verified(path, options, &pin).await
    }

    async fn get_verified(&self, path: &Path, options: GetOptions, pin: &Pin) -> Result<GetResult> {
        let answer = match self.inner().get_opts(path, options).await {
            Ok(answer) => answer,
            Err(Error::NotFound { .. }) => return Err(changed(&pin.object, None)),
            Err(error) => return Err(self.client().explain(&pin.object, error).await),
        };
        let meta = self.client().backend.complete(path, answer.meta.clone());
        verify(&pin.object, &meta)?;
        Ok(answer)
    }

    fn stream_through_cache(&self, pin: Pin, range: Range<u64>) -> GetResult {
        let (this, object, end) = (self.clone(), pin.object, range.end);
        let read = move |start: u64| {
            let (this, object) = (this.clone(), object.clone());
            let piece = start..end.min(start + PIECE_BYTES);
            async move { Ok(this.0.reader.read(&object, &[piece]).await?.remove(0)) }
        };
        let starts = range.clone().step_by(PIECE_BYTES as usize);
        let pieces = stream::iter(starts).map(read).buffered(PIECES_AHEAD);
        answer(pin.meta, range, pieces.boxed())
    }
}

fn resolve(range: &Option<GetRange>, pin: &Pin) -> Result<Range<u64>> {
    match range {
        Some(range) => range.as_range(pin.object.size).map_err(failure),
        None => Ok(0..pin.object.size),
    }
}

fn answer(
    meta: ObjectMeta,
    range: Range<u64>,
    body: BoxStream<'static, Result<Bytes>>,
) -> GetResult {
    GetResult {
        payload: GetResultPayload::Stream(body),
        meta,
        range,
        attributes: Default::default(),
    }
}

fn has_conditions(options: &GetOptions) -> bool {
    options.if_match.is_some()
        || options.if_none_match.is_some()
        || options.if_modified_since.is_some()
        || options.if_unmodified_since.is_some()
        || options.version.is_some()
}

impl fmt::Display for VersionedStore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self.inner(), f)
    }
}

impl fmt::Debug for VersionedStore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "VersionedStore({})", self.client().backend.name.prefix)
    }
}

#[async_trait]
impl ObjectStore for VersionedStore {
    async fn get_opts(&self, path: &Path, mut options: GetOptions) -> Result<GetResult> {
        if has_conditions(&options) {
            for tag in [&mut options.if_match, &mut options.if_none_match]
                .into_iter()
                .flatten()
            {
                tag.truncate(without_change_time(tag).len());
            }
            return self.inner().get_opts(path, options).await;
        }
        match (options.head, self.0.role, self.pinned(path)) {
            (true, Role::Current | Role::Direct, _) => {
                let mut head = self.inner().get_opts(path, options).await?;
                head.meta = self.accept(self.client().backend.complete(path, head.meta))?;
                Ok(head)
            }
            (true, ..) => {
                let meta = self.head_once(path).await?;
                Ok(answer(meta.clone(), 0..meta.size, stream::empty().boxed()))
            }
            (false, _, None) => self.inner().get_opts(path, options).await,
            (false, Role::Current, Some(pin)) => self.get_current(path, options, pin).await,
            (false, Role::Direct, Some(pin)) => self.get_direct(path, options, pin).await,
            (false, _, Some(pin)) => self.get_pinned(path, options, pin).await,
        }
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        match self.pinned(path) {
            None => self.inner().get_ranges(path, ranges).await,
            Some(pin) if pin.is_kept => self.0.reader.read(&pin.object, ranges).await,
            Some(pin) if self.is_direct() && has_change_time(&pin.object.version) => {
                let read = self.inner().get_ranges(path, ranges).await;
                self.client().check_after_reading(&pin.object).await?;
                read
            }
            Some(_) => {
                let get = |range| self.get_range(path, range);
                coalesce_ranges(ranges, get, OBJECT_STORE_COALESCE_DEFAULT).await
            }
        }
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let answers = self.0.answers.lock();
        let answer = answers.as_ref().map(|answers| answers.listing(prefix));
        drop(answers);
        let Some(answer) = answer.filter(|_| !self.is_direct()) else {
            return self.with_versions(self.inner().list(prefix));
        };
        let listing = stream::once(self.clone().list_once(prefix.cloned(), answer));
        let files = listing.map_ok(|files| stream::iter(files.into_iter().map(Ok)));
        files.try_flatten().boxed()
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.with_versions(self.inner().list_with_offset(prefix, offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let mut listing = self.inner().list_with_delimiter(prefix).await?;
        let files = stream::iter(listing.objects.into_iter().map(Ok)).boxed();
        listing.objects = self.with_versions(files).try_collect().await?;
        Ok(listing)
    }

    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.unpin(path);
        self.inner().put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.unpin(path);
        self.inner().put_multipart_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let deleted = self.inner().delete_stream(paths);
        deleted.inspect_ok(move |path| this.unpin(path)).boxed()
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.unpin(to);
        self.inner().copy_opts(from, to, options).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.unpin(from);
        self.unpin(to);
        self.inner().rename_opts(from, to, options).await
    }
}
