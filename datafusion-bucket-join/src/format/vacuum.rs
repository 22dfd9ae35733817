//! Deletes what dead writers left.

use std::collections::HashMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use datafusion::common::Result;
use uuid::Uuid;

use super::commit::WriteId;
use super::folder::{is_hidden, split};
use super::names::write_of;
use super::staging::{self, EXPIRY, STAGING, SUFFIX};
use super::transaction::Transaction;

/// A writer of format 1 shows that it is alive only by adding files.
const FORMAT_1_EXPIRY: Duration = Duration::from_secs(24 * 3600);

/// Deletes the files that can never be read, and has `transaction` abandon the dead writes. Gives
/// the number of data files that go.
///
/// Staged files are deleted only after the commit, which a writer that was merely slow would see.
pub(crate) async fn vacuum(transaction: &mut Transaction) -> Result<u64> {
    let folder = transaction.folder().clone();
    let now = transaction.now().await?;
    let is_older = |time: DateTime<Utc>, age| (now - time).to_std().is_ok_and(|it| it > age);
    let (head, snapshot) = transaction.log.snapshot(&folder).await?;

    let mut staged: HashMap<Uuid, (DateTime<Utc>, u64)> = HashMap::new();
    let mut unmarked: HashMap<Uuid, Vec<_>> = HashMap::new();
    let mut removed = Vec::new();
    for object in folder.list("").await? {
        let path = folder.relative(&object.location);
        if let Some(id) = path.strip_prefix(STAGING).and_then(write_of) {
            let (latest, files) = staged.entry(id).or_default();
            *latest = object.last_modified.max(*latest);
            *files += u64::from(path.ends_with(SUFFIX));
        } else if let Some(id) = write_of(split(path).1)
            && head.started.contains_key(&id)
            && !head.committed.contains(&id)
            && !path.split('/').any(is_hidden)
        {
            unmarked.entry(id).or_default().push(object);
        }
    }
    for files in unmarked.into_values() {
        if (files.iter()).all(|file| is_older(file.last_modified, FORMAT_1_EXPIRY)) {
            removed.extend(files.into_iter().map(|file| file.location));
        }
    }
    let mut count = removed.len() as u64;
    folder.delete(removed).await?;

    staged.remove(&transaction.id());
    for (id, (latest, files)) in staged {
        let is_locked = staging::is_locked(&folder, id).await;
        if !is_locked.unwrap_or_else(|| !is_older(latest, EXPIRY)) {
            transaction.commit.abandon.push(WriteId(id));
            count += if snapshot.writes.contains_key(&id) {
                0
            } else {
                files
            };
        }
    }
    Ok(count)
}
