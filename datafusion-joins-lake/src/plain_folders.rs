//! Makes sure that a folder of Parquet files is no lake table's.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion_joins_common::table_format::TableRoot;
use futures::future::{BoxFuture, join, try_join_all};
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;

use crate::location::Location;

/// Looking takes four requests, which a warm query is spared for this long.
const VERDICT_LASTS: Duration = Duration::from_secs(60);

/// The folders that were lately found to be plain, and whether their subfolders were ignored.
#[derive(Debug, Default)]
pub struct PlainFolders(Mutex<HashMap<(ListingTableUrl, bool), Instant>>);

impl PlainFolders {
    pub fn check<'a>(
        &'a self,
        urls: &'a [ListingTableUrl],
        state: &'a dyn Session,
    ) -> BoxFuture<'a, Result<()>> {
        let checks = urls.iter().map(|url| self.check_one(url, state));
        try_join_all(checks).map_ok(drop).boxed()
    }

    async fn check_one(&self, url: &ListingTableUrl, state: &dyn Session) -> Result<()> {
        let folder = Location::of(url);
        // Whoever names one file wants that file's rows.
        let is_file = !url.is_collection() && url.file_extension() == Some("parquet");
        // The table's own factory may know stores that the session does not.
        let (false, Ok(store)) = (is_file, folder.object_store(state.runtime_env())) else {
            return Ok(());
        };
        let options = &state.config_options().execution;
        let key = (url.clone(), options.listing_table_ignore_subdirectory);
        let is_fresh = |when: &Instant| when.elapsed() < VERDICT_LASTS;
        let root = if !self.0.lock().get(&key).is_some_and(is_fresh) {
            let beneath = TableRoot::beneath(&store, url, key.1);
            let (around, beneath) = join(TableRoot::around(&store, &folder.path), beneath).await;
            let root = around.or(beneath);
            let mut plain = self.0.lock();
            plain.retain(|_, when| is_fresh(when));
            plain.extend(root.is_none().then(|| (key, Instant::now())));
            root
        } else if url.scheme() == "file" {
            TableRoot::around(&store, &folder.path).await
        } else {
            None
        };
        root.map_or(Ok(()), |root| Err(root.refusal(url)))
    }
}
