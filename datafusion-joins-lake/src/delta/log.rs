//! Finds a table's current version.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err, plan_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use delta_kernel::history_manager::{HistoryCommitType, latest_version_as_of};
use delta_kernel::{Engine, KernelResult, Snapshot as KernelSnapshot, SnapshotRef};
use object_store::ObjectMeta;
use parking_lot::Mutex;
use url::Url;

use super::{DeltaSnapshot, engine};
use crate::AsOf;
use crate::location::{Location, blocking, library_error, version_of};
use crate::snapshot::{Snapshot, Source};

const LOG: &str = "_delta_log";
/// How many of the newest log files are searched for damage. Checkpoints lie closer together.
const MAX_SEARCHED: usize = 200;

pub struct Log {
    root: Location,
    url: Url,
    as_of: AsOf,
    /// With the version of its commit file, which tells it from that of a table made anew.
    latest: Mutex<Option<(String, Arc<DeltaSnapshot>)>>,
}

impl Log {
    pub fn new(location: &ListingTableUrl, as_of: AsOf) -> Self {
        let mut url = location.get_url().clone();
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        Self {
            root: Location::of(location),
            latest: Mutex::default(),
            url,
            as_of,
        }
    }

    /// The commit files from `version` on.
    async fn commits(&self, runtime: &RuntimeEnv, version: u64) -> Result<Vec<ObjectMeta>> {
        let folder = self.root.join(LOG)?;
        let mut files = folder
            .list_after(runtime, &format!("{version:020}"))
            .await?;
        files.retain(|file| commit_number(file).is_some());
        Ok(files)
    }
}

fn commit_number(file: &ObjectMeta) -> Option<u64> {
    file.location
        .filename()?
        .strip_suffix(".json")?
        .parse()
        .ok()
}

#[async_trait]
impl Source for Log {
    async fn snapshot(&self, runtime: &RuntimeEnv) -> Result<Arc<dyn Snapshot>> {
        let latest = self.latest.lock().clone();
        if let Some((commit, snapshot)) = latest {
            let commits = self
                .commits(runtime, snapshot.scan.snapshot().version())
                .await?;
            let is_outdated = self.as_of == AsOf::Latest && commits.len() > 1;
            if !is_outdated && commits.first().is_some_and(|it| version_of(it) == commit) {
                return Ok(snapshot);
            }
        }
        if let AsOf::Version(version @ ..0) = self.as_of {
            return plan_err!("{} has no version {version}", self.root);
        }
        let (engine, url, as_of) = (engine(&self.root, runtime)?, self.url.clone(), self.as_of);
        let replayed =
            blocking(move || replay(&url, as_of, engine.as_ref()).map_err(library_error));
        let snapshot = match replayed.await {
            Ok(snapshot) => snapshot,
            Err(error) => {
                let newest = self
                    .commits(runtime, 0)
                    .await?
                    .last()
                    .and_then(commit_number);
                return match (as_of, newest) {
                    (AsOf::Version(version), Some(newest)) if version as u64 > newest => {
                        plan_err!(
                            "{} has no version {version}: its last is {newest}",
                            self.root
                        )
                    }
                    _ => Err(explain(&self.root, runtime, error).await),
                };
            }
        };
        let oldest = snapshot.version().saturating_sub(MAX_SEARCHED as u64);
        let mut commits = self.commits(runtime, oldest).await?;
        commits.retain(|it| commit_number(it) <= Some(snapshot.version()));
        // The kernel passes over an empty commit, and so would give the rows that it deleted.
        if let Some(empty) = commits.iter().find(|it| it.size == 0) {
            return Err(self.root.of_listed(empty).unreadable("it is empty"));
        }
        let commit = commits.last().map(version_of).unwrap_or_default();
        let snapshot = DeltaSnapshot::try_new(self.root.clone(), snapshot);
        let snapshot = Arc::new(snapshot.map_err(|error| unreadable(&self.root, &error))?);
        *self.latest.lock() = Some((commit, snapshot.clone()));
        Ok(snapshot)
    }
}

fn replay(url: &Url, as_of: AsOf, engine: &dyn Engine) -> KernelResult<SnapshotRef> {
    let builder = || KernelSnapshot::builder_for(url);
    let version = match as_of {
        AsOf::Latest => return builder().build(engine),
        AsOf::Version(version) => version as u64,
        AsOf::Time(time) => {
            let (latest, kind) = (builder().build(engine)?, HistoryCommitType::Recreatable);
            latest_version_as_of(&latest, engine, time, kind)?.version
        }
    };
    builder().at_version(version).build(engine)
}

fn unreadable(root: &Location, error: &DataFusionError) -> DataFusionError {
    exec_datafusion_err!("cannot read the Delta table {root}: {}", error.message())
}

/// `error`, with the log file that is damaged or missing, if one is: the kernel does not say which.
pub async fn explain(
    root: &Location,
    runtime: &RuntimeEnv,
    error: DataFusionError,
) -> DataFusionError {
    let files = async { root.join(LOG)?.list_after(runtime, "0").await }.await;
    for file in files.iter().flatten().rev().take(MAX_SEARCHED) {
        let check = match file.location.extension() {
            Some("json") => check_commit,
            Some("parquet") => check_checkpoint,
            _ => continue,
        };
        if let Err(damage) = root.of_listed(file).parse(runtime, None, check).await {
            return damage;
        }
    }
    let files = files.unwrap_or_default();
    let commits: Vec<_> = files.iter().filter_map(commit_number).collect();
    // Commits are cleaned up from the start, and only up to a checkpoint.
    let has_checkpoint = files
        .iter()
        .any(|it| it.location.as_ref().contains(".checkpoint."));
    let first = commits
        .first()
        .map(|&first| if has_checkpoint { first } else { 0 });
    let mut expected = first.into_iter().flat_map(|first| first..).zip(&commits);
    let gap = expected.find(|it| it.0 != *it.1);
    match gap.map(|(version, _)| root.join(&format!("{LOG}/{version:020}.json"))) {
        Some(Ok(missing)) => missing.unreadable("it is missing"),
        _ => unreadable(root, &error),
    }
}

fn check_commit(bytes: Bytes) -> Result<()> {
    if bytes.is_empty() {
        return exec_err!("it is empty");
    }
    let mut actions = serde_json::Deserializer::from_slice(&bytes).into_iter::<serde_json::Value>();
    actions.try_for_each(|action| action.map(drop).map_err(library_error))
}

fn check_checkpoint(bytes: Bytes) -> Result<()> {
    ParquetRecordBatchReader::try_new(bytes, 1024)?.try_for_each(|batch| Ok(batch.map(drop)?))
}
