//! How far a table's log has come, from one listing of `_bucket/`.
//!
//! The listing starts at a commit that is known already. All else that matters sorts after the log.

use std::collections::{BTreeMap, HashMap, HashSet};

use chrono::{DateTime, Utc};
use datafusion::common::Result;
use futures::TryStreamExt;
use object_store::ObjectMeta;
use uuid::Uuid;

use super::commit::{Shape, Slot, Write};
use super::folder::Folder;
use super::manifest;

#[derive(Debug, Default)]
pub(super) struct Head {
    pub manifest: Option<ObjectMeta>,
    /// The numbered commits from where the listing began.
    pub commits: BTreeMap<u64, ObjectMeta>,
    last_finished: u64,
    pub unordered: HashMap<Uuid, ObjectMeta>,
    finished_unordered: HashSet<Uuid>,
    /// The markers of format 1.
    pub started: HashMap<Uuid, DateTime<Utc>>,
    pub committed: HashSet<Uuid>,
}

/// The commits that there were at one time.
#[derive(Clone, Debug, Default)]
pub(crate) struct Position {
    pub(super) number: u64,
    pub(super) unordered: HashSet<Uuid>,
}

impl Position {
    pub fn includes(&self, write: &Write) -> bool {
        match write.commit {
            Some(number) => number <= self.number,
            None => self.unordered.contains(&write.id.0),
        }
    }

    /// The commits that both include.
    pub fn earlier(mut self, other: &Self) -> Self {
        self.number = self.number.min(other.number);
        self.unordered.retain(|id| other.unordered.contains(id));
        self
    }
}

impl Head {
    /// Lists from commit `known` on, or from the start if that is gone.
    pub async fn list(folder: &Folder, known: u64) -> Result<Self> {
        let head = Self::list_from(folder, known).await?;
        match known == 0 || head.commits.contains_key(&known) {
            true => Ok(head),
            false => Self::list_from(folder, 0).await,
        }
    }

    async fn list_from(folder: &Folder, first: u64) -> Result<Self> {
        let offset = folder.path(&Slot::Numbered(first).stem())?;
        let prefix = folder.path("_bucket")?;
        let mut objects = folder.store.list_with_offset(Some(&prefix), &offset);
        let mut head = Self::default();
        while let Some(object) = objects.try_next().await? {
            head.note(folder.relative(&object.location), &object);
        }
        Ok(head)
    }

    fn note(&mut self, path: &str, object: &ObjectMeta) -> Option<()> {
        if path == manifest::PATH {
            self.manifest = Some(object.clone());
        }
        let (folder, name) = path.strip_prefix("_bucket/")?.split_once('/')?;
        let (stem, extension) = name.split_once('.')?;
        let id = || Uuid::try_parse(stem).ok();
        match (folder, extension) {
            ("log", "json") => _ = self.commits.insert(stem.parse().ok()?, object.clone()),
            ("log", "done") => self.last_finished = self.last_finished.max(stem.parse().ok()?),
            ("unordered", "json") => _ = self.unordered.insert(id()?, object.clone()),
            ("unordered", "done") => _ = self.finished_unordered.insert(id()?),
            ("writes", "started") => _ = self.started.insert(id()?, object.last_modified),
            ("writes", "committed") => _ = self.committed.insert(id()?),
            _ => {}
        }
        Some(())
    }

    /// The number of the last commit, or 0.
    pub fn number(&self) -> u64 {
        let last = self.commits.last_key_value().map(|(number, _)| *number);
        // A lost last commit is then an error, and its place is not taken again.
        last.unwrap_or(0).max(self.last_finished)
    }

    pub fn position(&self) -> Position {
        Position {
            number: self.number(),
            unordered: self.unordered.keys().copied().collect(),
        }
    }

    /// The commits whose files may not be in place. A writer finishes them before it adds one.
    pub fn unfinished(&self) -> Vec<Slot> {
        let unordered = self.unordered.keys().copied();
        let unordered = unordered.filter(|id| !self.finished_unordered.contains(id));
        let last = Some(self.number()).filter(|last| *last > self.last_finished);
        (unordered
            .map(Slot::Unordered)
            .chain(last.map(Slot::Numbered)))
        .collect()
    }

    /// What the latest commit says of the table's columns. `None` before the first.
    pub async fn shape(&self, folder: &Folder) -> Result<Option<Shape>> {
        let numbered = Some(self.number()).filter(|number| *number > 0);
        let newest = self.unordered.iter().max_by_key(|it| it.1.last_modified);
        let slots = [
            numbered.map(Slot::Numbered),
            newest.map(|(id, _)| Slot::Unordered(*id)),
        ];
        let mut shape: Option<Shape> = None;
        for slot in slots.into_iter().flatten() {
            let commit = slot.read(folder).await?;
            match &mut shape {
                Some(shape) => shape.add_columns(&commit.shape.columns)?,
                None => shape = Some(commit.shape),
            }
        }
        Ok(shape)
    }
}
