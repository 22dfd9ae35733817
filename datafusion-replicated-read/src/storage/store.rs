//! The `ObjectStore` wrapper.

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
use tokio::sync::OnceCell;

use super::client::{changed, failure, verify};
use super::{Client, Object, Reader, version_of};

const HEADS_AT_ONCE: usize = 64;
/// Outside a query, a listing without ETags is completed by HEADs only this far.
const MAX_HEADS_OUTSIDE_QUERY: usize = 256;
/// A text file is read in pieces of this size, a few ahead.
const PIECE_BYTES: u64 = 8 << 20;
const PIECES_AHEAD: usize = 2;

/// One of three views of a store, each of which stamps what it lists (see `Backend::stamp`).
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
}

#[derive(Clone)]
struct Pin {
    object: Arc<Object>,
    meta: ObjectMeta,
    /// Whether what is read enters the cache.
    is_kept: bool,
}

/// Only for the locations that were announced: other providers may list again on purpose.
struct Answers {
    listings: HashMap<Path, Arc<OnceCell<Vec<ObjectMeta>>>>,
    heads: HashMap<Path, Arc<OnceCell<Option<ObjectMeta>>>>,
}

impl VersionedStore {
    pub fn outside_query(client: Client) -> Self {
        Self::new(client, Role::Current, None)
    }

    /// Pins what is listed. Nothing enters the cache, unless [`Self::keep`] says so.
    pub fn for_planning(client: Client, uses_cache: bool, tables: &[Path]) -> Self {
        let answers = Answers {
            listings: tables
                .iter()
                .map(|it| (it.clone(), Arc::default()))
                .collect(),
            heads: tables
                .iter()
                .map(|it| (it.clone(), Arc::default()))
                .collect(),
        };
        Self::new(client, Role::Pinned { uses_cache }, Some(answers))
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
            pin.is_kept = self.uses_cache();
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
        self.0.role != Role::Pinned { uses_cache: false }
    }

    fn pin(&self, meta: &ObjectMeta) {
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

    /// Pins and stamps what the store said of a file.
    fn accept(&self, mut meta: ObjectMeta) -> Result<ObjectMeta> {
        if self.0.answers.lock().is_some()
            && let Some(earlier) = self.pinned(&meta.location)
        {
            verify(&earlier.object, &meta)?;
        }
        let version = version_of(&meta);
        self.client().backend.stamp(&mut meta);
        let stamped = meta.clone();
        // The plan carries the version in this field, whatever the store has.
        if version_of(&meta) != version || meta.e_tag.is_none() {
            meta.e_tag = Some(version);
        }
        self.pin(&meta);
        Ok(if self.0.role == Role::Current {
            stamped
        } else {
            meta
        })
    }

    /// Asks for the version of each file that `listing` gives without one.
    fn with_versions(
        &self,
        listing: BoxStream<'static, Result<ObjectMeta>>,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let this = self.clone();
        let complete = move |(position, listed): (usize, Result<ObjectMeta>)| {
            let this = this.clone();
            async move {
                let listed = listed?;
                let is_complete = listed.e_tag.as_ref().is_some_and(|tag| !tag.is_empty())
                    || listed.version.is_some()
                    // Folder markers may answer no HEAD, and hold nothing that could change.
                    || listed.size == 0
                    || this.0.role == Role::Current && position >= MAX_HEADS_OUTSIDE_QUERY;
                let meta = match is_complete {
                    true => Some(listed),
                    false => this.client().head(&listed.location).await?,
                };
                meta.map(|meta| this.accept(meta)).transpose()
            }
        };
        let completed = listing.enumerate().map(complete).buffered(HEADS_AT_ONCE);
        completed.try_filter_map(|meta| async { Ok(meta) }).boxed()
    }

    async fn list_once(
        self,
        prefix: Option<Path>,
        answer: Arc<OnceCell<Vec<ObjectMeta>>>,
    ) -> Result<Vec<ObjectMeta>> {
        let list = || async {
            let listed = self.client().list(prefix).await?;
            let listed = stream::iter(listed.into_iter().map(Ok)).boxed();
            self.with_versions(listed).try_collect().await
        };
        answer.get_or_try_init(list).await.cloned()
    }

    async fn head_once(&self, path: &Path) -> Result<ObjectMeta> {
        let answer = (self.0.answers.lock().as_ref())
            .and_then(|answers| answers.heads.get(path).cloned())
            .unwrap_or_default();
        let head = || async {
            let meta = self.client().head(path).await?;
            meta.map(|meta| self.accept(meta)).transpose()
        };
        let meta = answer.get_or_try_init(head).await?.clone();
        meta.ok_or_else(|| Error::NotFound {
            path: path.to_string(),
            source: format!("there is no {}{path}", self.client().backend.name.prefix).into(),
        })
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
        let whole = match self.inner().get_opts(path, options).await {
            Err(Error::NotFound { .. }) => return Err(changed(&pin.object, None)),
            result => result?,
        };
        verify(&pin.object, &whole.meta)?;
        self.client()
            .metrics
            .storage
            .record((range.end - range.start) as usize);
        Ok(whole)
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
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        if has_conditions(&options) {
            return self.inner().get_opts(path, options).await;
        }
        match (options.head, self.0.role, self.pinned(path)) {
            (true, Role::Current, _) => {
                let mut head = self.inner().get_opts(path, options).await?;
                head.meta.location = path.clone();
                head.meta = self.accept(head.meta)?;
                Ok(head)
            }
            (true, ..) => {
                let meta = self.head_once(path).await?;
                Ok(answer(meta.clone(), 0..meta.size, stream::empty().boxed()))
            }
            (false, _, None) => self.inner().get_opts(path, options).await,
            (false, Role::Current, Some(pin)) => self.get_current(path, options, pin).await,
            (false, _, Some(pin)) => self.get_pinned(path, options, pin).await,
        }
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        match self.pinned(path) {
            None => self.inner().get_ranges(path, ranges).await,
            Some(pin) if pin.is_kept => self.0.reader.read(&pin.object, ranges).await,
            Some(_) => {
                let get = |range| self.get_range(path, range);
                coalesce_ranges(ranges, get, OBJECT_STORE_COALESCE_DEFAULT).await
            }
        }
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let answer = (self.0.answers.lock().as_ref())
            .map(|answers| prefix.and_then(|it| answers.listings.get(it).cloned()))
            .map(Option::unwrap_or_default);
        let Some(answer) = answer else {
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
