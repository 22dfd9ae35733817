//! Listings and HEADs, which give a view its versions and a query its rights to read.

use std::collections::HashMap;
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Error, ObjectMeta, Result};
use tokio::sync::OnceCell;

use super::{Role, VersionedStore};
use crate::storage::client::verify;
use crate::storage::version_of;

const HEADS_AT_ONCE: usize = 64;
/// Outside a query, a listing without ETags is completed by HEADs only this far.
const MAX_HEADS_OUTSIDE_QUERY: usize = 256;

type Listing = Arc<OnceCell<Vec<ObjectMeta>>>;

/// Only for the locations that were announced: other providers may list again on purpose.
pub struct Answers {
    listings: HashMap<Path, Listing>,
    heads: HashMap<Path, Arc<OnceCell<Option<ObjectMeta>>>>,
}

impl Answers {
    pub fn about(tables: &[Path]) -> Self {
        let tables = || tables.iter().cloned();
        Self {
            listings: tables().map(|it| (it, Arc::default())).collect(),
            heads: tables().map(|it| (it, Arc::default())).collect(),
        }
    }

    pub fn listing(&self, prefix: Option<&Path>) -> Listing {
        let announced = prefix.and_then(|prefix| self.listings.get(prefix));
        announced.cloned().unwrap_or_default()
    }
}

fn has_version(meta: &ObjectMeta) -> bool {
    meta.e_tag.as_ref().is_some_and(|tag| !tag.is_empty()) || meta.version.is_some()
}

impl VersionedStore {
    /// Pins and stamps what the store said of a file.
    pub(super) fn accept(&self, mut meta: ObjectMeta) -> Result<ObjectMeta> {
        if let Some(root) = self.client().backend.local() {
            root.add_change_time(&mut meta);
        }
        if self.0.answers.lock().is_some()
            && let Some(earlier) = self.pinned(&meta.location)
        {
            verify(&earlier.object, &meta)?;
        }
        let version = version_of(&meta);
        self.client().stamp(&mut meta);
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
    pub(super) fn with_versions(
        &self,
        listing: BoxStream<'static, Result<ObjectMeta>>,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.with_versions_from(listing, HashMap::new())
    }

    fn with_versions_from(
        &self,
        listing: BoxStream<'static, Result<ObjectMeta>>,
        mut heads: HashMap<Path, ObjectMeta>,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let this = self.clone();
        let complete = move |(position, listed): (usize, Result<ObjectMeta>)| {
            let this = this.clone();
            let head = (listed.as_ref().ok()).and_then(|it| heads.remove(&it.location));
            async move {
                let listed = listed?;
                let is_complete = has_version(&listed)
                    // Folder markers may answer no HEAD, and hold nothing that could change.
                    || listed.size == 0
                    || this.0.role == Role::Current && position >= MAX_HEADS_OUTSIDE_QUERY;
                let meta = match head {
                    _ if is_complete => Some(listed),
                    Some(head) => Some(head),
                    None => this.client().head(&listed.location).await?,
                };
                meta.map(|meta| this.accept(meta)).transpose()
            }
        };
        let completed = listing.enumerate().map(complete).buffered(HEADS_AT_ONCE);
        completed.try_filter_map(|meta| async { Ok(meta) }).boxed()
    }

    /// Lists `prefix`, and meanwhile asks for the right to read what the caches hold of it.
    pub(super) async fn list_once(
        self,
        prefix: Option<Path>,
        answer: Listing,
    ) -> Result<Vec<ObjectMeta>> {
        let backend = &self.client().backend;
        let list = || async {
            let expected = backend.expected_in(prefix.as_ref());
            let (listed, heads) =
                futures::join!(self.client().list(prefix), self.ask_for(expected));
            let listed = listed?;
            // DataFusion's statistics answer `max` and `count` with no read. One file speaks for all.
            if heads.is_empty()
                && let Some(largest) = listed.iter().max_by_key(|file| file.size)
            {
                backend.expect(&largest.location);
            }
            let listed = stream::iter(listed.into_iter().map(Ok)).boxed();
            self.with_versions_from(listed, heads).try_collect().await
        };
        answer.get_or_try_init(list).await.cloned()
    }

    /// A refusal fails nothing yet, since the query may not need that file.
    async fn ask_for(&self, files: Vec<Path>) -> HashMap<Path, ObjectMeta> {
        let ask = |path: Path| async move {
            let answer = self.client().head(&path).await.ok().flatten();
            if answer.is_none() {
                self.client().backend.forget(&path);
            }
            Some((path, answer?))
        };
        let answers = stream::iter(files).map(ask).buffer_unordered(HEADS_AT_ONCE);
        answers.filter_map(std::future::ready).collect().await
    }

    pub(super) async fn head_once(&self, path: &Path) -> Result<ObjectMeta> {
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
}
