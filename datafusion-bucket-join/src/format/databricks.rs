//! The markers with which Databricks commits to a plain folder.
//!
//! A transaction puts `_started_ID` into each folder that it writes, `-tid-ID-` into the names of
//! its files, and at last `_committed_ID`, which lists the files that it added and removed. The
//! removed files stay until they are vacuumed.

use std::collections::{HashMap, HashSet};

use datafusion::common::{Result, plan_datafusion_err};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use serde::Deserialize;

use super::folder::{Folder, REQUESTS_AT_ONCE, is_hidden, split};

#[derive(Deserialize)]
struct Committed {
    added: HashSet<String>,
    removed: Vec<String>,
}

/// Takes out of `objects` the files that were replaced, and those that no transaction committed.
pub(super) async fn hide_stale(table: &Folder, objects: &mut Vec<ObjectMeta>) -> Result<()> {
    // The files that count, by folder and transaction.
    let mut added: HashMap<(String, String), HashSet<String>> = HashMap::new();
    let mut reads = Vec::new();
    for object in objects.iter() {
        let (folder, name) = split(table.relative(&object.location));
        let key = |id: &str| (folder.to_owned(), id.to_owned());
        if let Some(id) = name.strip_prefix("_started_") {
            added.entry(key(id)).or_default();
        } else if let Some(id) = name.strip_prefix("_committed_")
            && !folder.split('/').any(is_hidden)
        {
            reads.push(read(table, object, key(id)));
        }
    }
    let reads = stream::iter(reads).buffer_unordered(REQUESTS_AT_ONCE);
    let mut removed = HashSet::new();
    for (key, marker) in reads.try_collect::<Vec<_>>().await? {
        removed.extend(marker.removed.into_iter().map(|it| (key.0.clone(), it)));
        added.insert(key, marker.added);
    }
    if !added.is_empty() {
        objects.retain(|object| {
            let (folder, name) = split(table.relative(&object.location));
            let key = |text: &str| (folder.to_owned(), text.to_owned());
            let id = name
                .split("-tid-")
                .nth(1)
                .and_then(|it| it.split('-').next());
            let committed = id.and_then(|id| added.get(&key(id)));
            committed.is_none_or(|files| files.contains(name)) && !removed.contains(&key(name))
        });
    }
    Ok(())
}

async fn read<K>(table: &Folder, object: &ObjectMeta, key: K) -> Result<(K, Committed)> {
    let path = &object.location;
    let marker = serde_json::from_slice(&table.read(path).await?).map_err(|error| {
        plan_datafusion_err!(
            "{path} is a commit marker of Databricks that cannot be read, so the files beside it \
             may hold overwritten rows: {error}"
        )
    })?;
    Ok((key, marker))
}
