//! One change to a table's files. Its format is kept for good: see docs/stored-formats.md.

use std::collections::{BTreeSet, HashSet};

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err, plan_err};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::columns::{Column, SortColumn, counterpart, merged};
use super::folder::{Folder, REQUESTS_AT_ONCE, found, split};
use super::manifest::VERSION;
use super::staging;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Operation {
    Append,
    Overwrite,
    Delete,
    Optimize,
    Vacuum,
    /// The net effect of a run of commits.
    Summary,
}

impl Operation {
    pub fn statement(self) -> &'static str {
        match self {
            Self::Append => "INSERT INTO",
            Self::Overwrite => "INSERT OVERWRITE",
            Self::Delete => "DELETE",
            Self::Optimize => "OPTIMIZE",
            Self::Vacuum => "VACUUM",
            Self::Summary => "a summary",
        }
    }
}

/// A data file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// Below the table's root.
    pub path: String,
    pub size: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    /// For a file that no commit added, its time in microseconds. Its writer may use the name again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modified: Option<i64>,
}

impl Entry {
    /// This version of `object`, which no commit added.
    pub fn unlogged(folder: &Folder, object: &ObjectMeta) -> Self {
        // A unique name needs no time, which a copy of the folder would change.
        let name = object.location.filename().unwrap_or_default().as_bytes();
        let mut texts = name.windows(uuid::fmt::Hyphenated::LENGTH);
        let is_unique = texts.any(|text| text[8] == b'-' && Uuid::try_parse_ascii(text).is_ok());
        let modified = object.last_modified.timestamp_micros();
        Self {
            path: folder.relative(&object.location).to_owned(),
            size: object.size,
            rows: None,
            modified: Some(if is_unique { 0 } else { modified }),
        }
    }
}

/// The id of a write, which is in the name of each of its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct WriteId(pub Uuid);

impl TryFrom<String> for WriteId {
    type Error = uuid::Error;

    fn try_from(text: String) -> Result<Self, uuid::Error> {
        Uuid::try_parse(&text).map(Self)
    }
}

impl From<WriteId> for String {
    fn from(id: WriteId) -> Self {
        id.0.to_string()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Write {
    pub id: WriteId,
    /// The number of its commit, unless that is unordered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<u64>,
    /// How each of its files is sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub order: Vec<SortColumn>,
}

/// What a writer must know of all files before its own. Each commit hands it on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Shape {
    /// Every column that a file has had.
    pub columns: Vec<Column>,
    /// The partition columns, as their folders spell them.
    pub folders: Vec<String>,
}

impl Shape {
    /// Takes in the `written` columns. Refuses one that could not be read beside the earlier files.
    pub fn add_columns(&mut self, written: &[Column]) -> Result<()> {
        for column in written {
            let known = self.columns.iter().map(|it| it.name.as_str());
            let beside = written.iter().map(|it| it.name.as_str());
            let Some(index) = counterpart(known, &column.name, beside) else {
                self.columns.push(column.clone());
                continue;
            };
            let known = &mut self.columns[index];
            if known.type_name != column.type_name {
                let Some(both) = merged(&known.field()?, &column.field()?) else {
                    return plan_err!(
                        "cannot write column '{}' as {}: it is {} in the table's files",
                        column.name,
                        column.type_name,
                        known.type_name
                    );
                };
                *known = Column::of(&both);
            }
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Commit {
    version: u64,
    pub operation: Operation,
    /// One, except in a summary.
    pub writes: Vec<Write>,
    pub shape: Shape,
    pub add: Vec<Entry>,
    pub remove: Vec<Entry>,
    /// Writes that were taken for dead, and must not commit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub abandon: Vec<WriteId>,
}

/// Where a commit is stored.
#[derive(Clone, Copy, Debug)]
pub(super) enum Slot {
    /// The place in the log that only one writer can take. The first is 1.
    Numbered(u64),
    /// An append to a store that cannot exclude a second writer.
    Unordered(Uuid),
}

impl Slot {
    /// The path without an extension.
    pub fn stem(self) -> String {
        match self {
            Self::Numbered(number) => format!("_bucket/log/{number:020}"),
            Self::Unordered(id) => format!("_bucket/unordered/{id}"),
        }
    }

    pub fn path(self) -> String {
        self.stem() + ".json"
    }

    pub async fn read(self, folder: &Folder) -> Result<Commit> {
        let path = self.path();
        Commit::read(folder, &path).await?.ok_or_else(|| {
            let root = &folder.root;
            exec_datafusion_err!("{root}/{path} is missing, so the table's files are unknown")
        })
    }
}

impl Commit {
    pub fn new(operation: Operation) -> Self {
        Self {
            version: VERSION,
            operation,
            writes: Vec::new(),
            shape: Shape::default(),
            add: Vec::new(),
            remove: Vec::new(),
            abandon: Vec::new(),
        }
    }

    pub async fn read(folder: &Folder, relative: &str) -> Result<Option<Self>> {
        let path = folder.path(relative)?;
        let Some(json) = found(folder.read(&path).await)? else {
            return Ok(None);
        };
        match serde_json::from_slice::<Self>(&json) {
            Ok(commit) if commit.version == VERSION => Ok(Some(commit)),
            Ok(Self { version, .. }) => {
                exec_err!("{path} has version {version}, and this release reads only {VERSION}")
            }
            Err(error) => exec_err!("{path} is not a valid commit: {error}"),
        }
    }

    pub fn json(&self) -> Result<Bytes> {
        let json = serde_json::to_vec(self);
        (json.map(Into::into)).map_err(|error| DataFusionError::External(error.into()))
    }

    /// Makes the folder show other engines what this commit, in `slot`, did. Any number of writers
    /// may do so, at once or again.
    pub async fn finish(&self, folder: &Folder, slot: Slot) -> Result<()> {
        let mut moves = Vec::new();
        for write in &self.writes {
            for file in &self.add {
                let staged = folder.path(&staging::staged(write.id.0, &file.path))?;
                let path = folder.path(&file.path)?;
                moves.push(async move { found(folder.store.rename(&staged, &path).await) });
            }
        }
        let moves = stream::iter(moves).buffer_unordered(REQUESTS_AT_ONCE);
        moves.try_collect::<Vec<_>>().await?;
        self.delete_removed(folder).await?;
        let changed = self.add.iter().chain(&self.remove);
        let changed: Vec<_> = changed.map(|file| file.path.as_str()).collect();
        folder.sync_folders(changed).await?;
        let ended = self.writes.iter().map(|write| write.id);
        for WriteId(id) in ended.chain(self.abandon.clone()).collect::<Vec<_>>() {
            staging::clear(folder, id).await?;
        }
        let done = folder.path(&(slot.stem() + ".done"))?;
        folder.store.put(&done, "done".into()).await?;
        Ok(())
    }

    async fn delete_removed(&self, folder: &Folder) -> Result<()> {
        let (mut paths, mut unlogged, mut parents) = (Vec::new(), HashSet::new(), BTreeSet::new());
        for file in &self.remove {
            if file.modified.is_none() {
                paths.push(folder.path(&file.path)?);
            } else {
                parents.insert(split(&file.path).0);
                unlogged.insert((file.path.as_str(), file.size, file.modified));
            }
        }
        for parent in parents {
            let parent = folder.path(parent)?;
            let listing = folder.store.list_with_delimiter(Some(&parent)).await?;
            for object in listing.objects {
                let now = Entry::unlogged(folder, &object);
                if unlogged.contains(&(now.path.as_str(), now.size, now.modified)) {
                    paths.push(object.location);
                }
            }
        }
        folder.delete(paths).await
    }
}
