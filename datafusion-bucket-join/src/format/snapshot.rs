//! The sum of a table's commits.
//!
//! Every 16th commit is followed by a summary of the last 16, every 256th by one of the last 256,
//! and so on. A reader then needs a few dozen objects for any history, and a writer's share of the
//! summaries does not grow with the table, as its share of whole checkpoints would.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::Result;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStoreExt};
use uuid::Uuid;

use super::commit::{Commit, Entry, Operation, Slot, Write};
use super::folder::{Folder, REQUESTS_AT_ONCE, split};
use super::head::{Head, Position};

const FAN_IN: u64 = 16;

#[derive(Clone, Debug, Default)]
pub(super) struct Snapshot {
    pub position: Position,
    /// The object of the last commit, which tells this table from a later one in its place.
    last: Option<ObjectMeta>,
    pub writes: HashMap<Uuid, Arc<Write>>,
    /// The files that commits have added and not removed, by folder and name.
    pub folders: BTreeMap<String, BTreeMap<String, Entry>>,
    /// The removed files that no commit had added, without their row counts.
    pub tombstones: HashSet<Entry>,
}

impl Snapshot {
    /// Brings `snapshot` up to `head`, which was listed from its last commit on.
    pub async fn update(snapshot: &mut Arc<Self>, folder: &Folder, head: &Head) -> Result<()> {
        let known = &snapshot.position;
        if snapshot.last.as_ref() != head.commits.get(&known.number)
            || !(known.unordered.iter()).all(|id| head.unordered.contains_key(id))
        {
            *snapshot = Arc::default();
        }
        let known = &snapshot.position;
        let unordered = head.unordered.keys();
        let reads: Vec<_> = (unordered.filter(|id| !known.unordered.contains(id)))
            .map(|id| Slot::Unordered(*id).read(folder))
            .collect();
        // Unordered commits only add files, which numbered ones may remove.
        let reads = stream::iter(reads).buffered(REQUESTS_AT_ONCE);
        let mut commits: Vec<_> = reads.try_collect().await?;
        commits.extend(read_run(folder, known.number, head.number(), u64::MAX).await?);
        if commits.is_empty() {
            return Ok(());
        }
        let snapshot = Arc::make_mut(snapshot);
        commits.into_iter().for_each(|it| snapshot.apply(it));
        snapshot.position = head.position();
        snapshot.last = head.commits.get(&head.number()).cloned();
        Ok(())
    }

    fn apply(&mut self, commit: Commit) {
        let writes = commit.writes.into_iter();
        (self.writes).extend(writes.map(|write| (write.id.0, Arc::new(write))));
        for file in commit.remove {
            let (folder, name) = split(&file.path);
            if file.modified.is_some() {
                self.tombstones.insert(Entry { rows: None, ..file });
            } else if let Some(files) = self.folders.get_mut(folder) {
                files.remove(name);
                if files.is_empty() {
                    self.folders.remove(folder);
                }
            }
        }
        for file in commit.add {
            let (folder, name) = split(&file.path);
            let files = self.folders.entry(folder.to_owned()).or_default();
            files.insert(name.to_owned(), file);
        }
    }
}

/// Writes the summaries that end at commit `number`.
pub(super) async fn summarize(folder: &Folder, number: u64) -> Result<()> {
    let mut length = FAN_IN;
    while number.is_multiple_of(length) {
        let mut summary = Commit::new(Operation::Summary);
        let mut added = BTreeMap::new();
        for commit in read_run(folder, number - length, number, length / FAN_IN).await? {
            summary.writes.extend(commit.writes);
            let removed = commit.remove.into_iter();
            (summary.remove).extend(removed.filter(|file| added.remove(&file.path).is_none()));
            added.extend(commit.add.into_iter().map(|file| (file.path.clone(), file)));
        }
        summary.add = added.into_values().collect();
        let path = folder.path(&summary_path(number, length))?;
        folder.store.put(&path, summary.json()?.into()).await?;
        length *= FAN_IN;
    }
    Ok(())
}

/// Sorts before the log, so that the listing of its head passes over the summaries.
fn summary_path(last: u64, length: u64) -> String {
    format!("_bucket/digests/{:020}-{last:020}.json", last - length + 1)
}

/// The commits after `done` and up to `last`, in summaries of at most `longest` where there are any.
fn read_run(
    folder: &Folder,
    mut done: u64,
    last: u64,
    longest: u64,
) -> BoxFuture<'_, Result<Vec<Commit>>> {
    let mut reads = Vec::new();
    while done < last {
        let mut length = 1_u64;
        while (length.checked_mul(FAN_IN))
            .is_some_and(|more| done.is_multiple_of(more) && more <= longest.min(last - done))
        {
            length *= FAN_IN;
        }
        done += length;
        reads.push((done, length));
    }
    let read = move |(end, length): (u64, u64)| async move {
        if length == 1 {
            return Ok(vec![Slot::Numbered(end).read(folder).await?]);
        }
        // A summary only saves requests. Its writer may have died, or not have come to it yet.
        match Commit::read(folder, &summary_path(end, length)).await {
            Ok(Some(summary)) => Ok(vec![summary]),
            _ => read_run(folder, end - length, end, length / FAN_IN).await,
        }
    };
    let runs = stream::iter(reads).map(read).buffered(FAN_IN as usize);
    runs.try_concat().boxed()
}
