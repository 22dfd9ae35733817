//! Makes sure that a folder of Parquet files is no lake table's.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use datafusion::common::Result;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_joins_common::table_format::TableRoot;
use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;

use crate::location::Location;

/// Looking takes three requests, which a warm query is spared for this long.
const VERDICT_LASTS: Duration = Duration::from_secs(60);

/// The remote folders that were lately found to be plain.
#[derive(Debug, Default)]
pub struct PlainFolders(Mutex<HashMap<Location, Instant>>);

impl PlainFolders {
    pub fn check<'a>(
        &'a self,
        urls: &'a [ListingTableUrl],
        runtime: &'a RuntimeEnv,
    ) -> BoxFuture<'a, Result<()>> {
        let checks = urls.iter().map(|url| self.check_one(url, runtime));
        try_join_all(checks).map_ok(drop).boxed()
    }

    async fn check_one(&self, url: &ListingTableUrl, runtime: &RuntimeEnv) -> Result<()> {
        let folder = Location::of(url);
        // Whoever names one file wants that file's rows.
        let is_file = !url.is_collection() && url.file_extension() == Some("parquet");
        let is_fresh = |when: &Instant| when.elapsed() < VERDICT_LASTS;
        if is_file || self.0.lock().get(&folder).is_some_and(is_fresh) {
            return Ok(());
        }
        // The table's own factory may know stores that the session does not.
        let Ok(store) = folder.object_store(runtime) else {
            return Ok(());
        };
        if let Some(root) = TableRoot::around(&store, &folder.path).await {
            return Err(root.refusal(url));
        }
        if url.scheme() != "file" {
            let mut plain = self.0.lock();
            plain.retain(|_, when| is_fresh(when));
            plain.insert(folder, Instant::now());
        }
        Ok(())
    }
}
