//! The data files that a reader sees: those that the log has, and those that others put beside them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::{Result, exec_err, plan_err};
use datafusion::datasource::listing::PartitionedFile;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStoreExt};

use super::commit::{Entry, Write};
use super::folder::{Folder, REQUESTS_AT_ONCE, found, is_hidden, split};
use super::head::{Head, Position};
use super::log::{Log, gone};
use super::names::{self, Engine};
use super::partitions::{self, Partitioning};
use super::snapshot::Snapshot;
use super::walk::{Scope, walk};
use super::{databricks, staging};
use crate::BucketSpec;

/// A listing starts again if files are removed while it runs.
const ATTEMPTS: usize = 10;

/// Who wrote a file.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    Logged {
        write: Arc<Write>,
        rows: Option<u64>,
    },
    /// A committed write of format 1.
    Marked,
    /// Another engine, whose rows may be in any bucket until they are checked.
    Foreign,
}

/// A data file, with what its path says.
pub(crate) struct ListedFile {
    pub object: ObjectMeta,
    bucket: u32,
    origin: Origin,
    /// The column and the value of each `column=value` folder above it, unescaped.
    pub partition: Vec<(String, String)>,
}

/// A file of a table whose partition columns are known.
#[derive(Clone, Debug)]
pub(crate) struct DataFile {
    pub file: PartitionedFile,
    pub bucket: u32,
    pub origin: Origin,
}

pub(crate) struct Listing {
    /// By path.
    pub files: Vec<ListedFile>,
    pub position: Position,
}

pub(crate) struct Lister<'a> {
    pub log: &'a Log,
    pub folder: &'a Folder,
    pub spec: &'a BucketSpec,
    pub reads_subfolders: bool,
    /// Whether a lost or damaged file is an error. A statement that removes it does not mind.
    pub needs_contents: bool,
}

impl Lister<'_> {
    pub async fn list(&self, scope: &Scope<'_>) -> Result<Listing> {
        let (log, table) = (self.log, self.folder);
        for _ in 0..ATTEMPTS {
            // A listing is not atomic. It is sure to hold the files only of earlier commits.
            let had_objects = log.had_objects.load(Relaxed);
            let (head, snapshot) = log.snapshot(table).await?;
            let mut objects = match walk(table, scope).await? {
                None if had_objects => return Err(gone(&table.root)),
                None => Vec::new(),
                Some(objects) => objects,
            };
            databricks::hide_stale(table, &mut objects).await?;
            objects.retain(|it| !table.relative(&it.location).split('/').any(is_hidden));
            log.had_objects.fetch_or(!objects.is_empty(), Relaxed);
            let by_path = |it: ObjectMeta| (table.relative(&it.location).to_owned(), it);
            let mut objects: HashMap<_, _> = objects.into_iter().map(by_path).collect();
            let logged = self.logged(&snapshot, scope, &mut objects).await;

            let (later_head, later) = log.snapshot(table).await?;
            let has_moved_on = later.writes.len() != snapshot.writes.len();
            if later.tombstones.len() != snapshot.tombstones.len()
                || (logged.is_err() && has_moved_on)
            {
                continue;
            }
            let mut files = logged?;
            for (path, object) in objects {
                if let Some(origin) = self.unlogged(&object, &head, &later_head, &later)? {
                    files.push((path, object, origin));
                }
            }
            files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            let describe = |(path, object, origin): (String, ObjectMeta, Origin)| {
                self.describe(&path, object, origin).map_err(|error| {
                    let root = &table.root;
                    error.context(format!("{root}/{path} is no file of a bucketed table"))
                })
            };
            return Ok(Listing {
                files: files.into_iter().map(describe).collect::<Result<_>>()?,
                position: snapshot.position.clone(),
            });
        }
        exec_err!(
            "{} kept changing while it was listed. Try again",
            table.root
        )
    }

    /// The files in `scope` that the log has. Takes them out of `objects`.
    async fn logged(
        &self,
        snapshot: &Snapshot,
        scope: &Scope<'_>,
        objects: &mut HashMap<String, ObjectMeta>,
    ) -> Result<Vec<(String, ObjectMeta, Origin)>> {
        let (mut files, mut searches) = (Vec::new(), Vec::new());
        for (folder, entries) in &snapshot.folders {
            if !(scope.keeps)(folder) {
                continue;
            }
            for (name, entry) in entries {
                let write = names::write_of(name).and_then(|id| snapshot.writes.get(&id));
                let Some(write) = write else {
                    return exec_err!("the log has {}, which no write of it made", entry.path);
                };
                match objects.remove(&entry.path) {
                    Some(object) => files.push((entry, write, object)),
                    None => searches.push(self.find_unlisted(entry, write)),
                }
            }
        }
        let searches = stream::iter(searches).buffered(REQUESTS_AT_ONCE);
        files.extend(searches.try_collect::<Vec<_>>().await?);
        let mut logged = Vec::with_capacity(files.len());
        for (entry, write, mut object) in files {
            if object.size != entry.size && self.needs_contents {
                let state = format!("has {} bytes, not {}", object.size, entry.size);
                return damaged(&object.location, &state);
            }
            object.size = entry.size;
            let (write, rows) = (write.clone(), entry.rows);
            logged.push((entry.path.clone(), object, Origin::Logged { write, rows }));
        }
        Ok(logged)
    }

    /// A file is staged until its commit is finished, and may move at any time. It moves only one way.
    async fn find_unlisted<'a>(
        &self,
        entry: &'a Entry,
        write: &'a Arc<Write>,
    ) -> Result<(&'a Entry, &'a Arc<Write>, ObjectMeta)> {
        let (table, path) = (self.folder, self.folder.path(&entry.path)?);
        if !self.needs_contents {
            let object = ObjectMeta {
                location: path,
                last_modified: Default::default(),
                size: entry.size,
                e_tag: None,
                version: None,
            };
            return Ok((entry, write, object));
        }
        let staged = table.path(&staging::staged(write.id.0, &entry.path))?;
        // S3 answers "forbidden" for a missing object if the right to list is limited by prefix.
        let object = match table.store.head(&staged).await {
            Ok(object) => Some(object),
            Err(_) => found(table.store.head(&path).await)?,
        };
        match object {
            Some(object) => Ok((entry, write, object)),
            None => damaged(&path, "is missing"),
        }
    }

    /// Who wrote `object`, which the log did not have before the listing. `None` if it does not count.
    fn unlogged(
        &self,
        object: &ObjectMeta,
        before: &Head,
        after: &Head,
        later: &Snapshot,
    ) -> Result<Option<Origin>> {
        let id = object.location.filename().and_then(names::write_of);
        // The log has removed such a file, or added it since.
        if id.is_some_and(|id| later.writes.contains_key(&id))
            || (later.tombstones).contains(&Entry::unlogged(self.folder, object))
        {
            return Ok(None);
        }
        Ok(match id {
            Some(id) if before.committed.contains(&id) => {
                if object.size == 0 && self.needs_contents {
                    return damaged(&object.location, "is empty");
                }
                Some(Origin::Marked)
            }
            Some(id) if after.started.contains_key(&id) => None,
            _ => (object.size > 0).then_some(Origin::Foreign),
        })
    }

    fn describe(&self, path: &str, object: ObjectMeta, origin: Origin) -> Result<ListedFile> {
        let (folders, name) = split(path);
        let mut folders: Vec<_> = folders.split_terminator('/').collect();
        if Engine::of(self.spec) == Engine::Iceberg && folders.first() == Some(&"data") {
            folders.remove(0);
        }
        let is_from_iceberg =
            Engine::of(self.spec) == Engine::Iceberg && matches!(origin, Origin::Foreign);
        let (mut bucket, mut partition, mut plain_folder) = (None, Vec::new(), None);
        for folder in folders {
            if names::is_hive_acid(folder) {
                return plan_err!(
                    "its folder '{folder}' is of a transactional (ACID) Hive table, whose folders \
                     hold deleted rows and copies of rows. Have Hive write it to an external table"
                );
            }
            let Some((column, value)) = partitions::pairs(folder).pop() else {
                plain_folder = Some(folder);
                continue;
            };
            match names::bucket_of_folder(self.spec, &column, &value)? {
                Some(number) => bucket = Some(number),
                None if is_from_iceberg => {
                    partition.extend(partitions::pairs(&partitions::from_iceberg(folder)));
                }
                None => partition.push((column, value)),
            }
        }
        let bucket = bucket.map_or_else(|| names::bucket_of_file(self.spec, name), Ok)?;
        // Such a folder may hold a backup or a part of the table, so neither guess is safe.
        if let Some(folder) = plain_folder.filter(|_| !self.reads_subfolders) {
            return plan_err!(
                "its folder '{folder}' is no partition. To read such folders, set \
                 datafusion.execution.listing_table_ignore_subdirectory to false. To hide one, \
                 start its name with _"
            );
        }
        Ok(ListedFile {
            object,
            bucket,
            origin,
            partition,
        })
    }
}

fn damaged<T>(path: &object_store::path::Path, state: &str) -> Result<T> {
    exec_err!(
        "{path} was committed to the table, but {state}. Restore it, or replace its partition \
         with INSERT OVERWRITE or DELETE"
    )
}

impl ListedFile {
    pub fn is_foreign(&self) -> bool {
        matches!(self.origin, Origin::Foreign)
    }
}

impl Listing {
    /// The files, each with its partition's values.
    pub fn data_files(self, partitioning: &Partitioning) -> Result<Vec<DataFile>> {
        let mut files: Vec<DataFile> = Vec::with_capacity(self.files.len());
        let mut last_folders = None;
        for listed in self.files {
            let values = match files.last() {
                Some(last) if last_folders.as_ref() == Some(&listed.partition) => {
                    last.file.partition_values.clone()
                }
                _ => partitioning.values(&listed.partition, listed.object.location.as_ref())?,
            };
            last_folders = Some(listed.partition);
            files.push(DataFile {
                file: PartitionedFile::new_from_meta(listed.object).with_partition_values(values),
                bucket: listed.bucket,
                origin: listed.origin,
            });
        }
        Ok(files)
    }
}

impl DataFile {
    pub fn is_foreign(&self) -> bool {
        matches!(self.origin, Origin::Foreign)
    }

    /// How a commit that removes the file names it.
    pub fn entry(&self, table: &Folder) -> Entry {
        let object = &self.file.object_meta;
        let Origin::Logged { rows, .. } = self.origin else {
            return Entry::unlogged(table, object);
        };
        let published = staging::published(&object.location);
        let path = table.relative(published.as_ref().unwrap_or(&object.location));
        Entry {
            path: path.to_owned(),
            size: object.size,
            rows,
            modified: None,
        }
    }
}
