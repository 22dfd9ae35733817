//! A write, from its start to its commit. See docs/stored-formats.md.
//!
//! ```text
//! begin -> stage files -> finish the last commit -> create the next one -> finish it
//!                              ^                         |
//!                              +--- its place is taken --+
//! ```
//!
//! Creating the commit is the one step that changes the table. A writer that dies before it leaves
//! only staged files. One that dies after it leaves a commit for the next writer to finish.

use std::collections::HashSet;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::common::{DataFusionError, Result, exec_err};
use object_store::PutMode;
use tokio::sync::OwnedRwLockReadGuard;
use uuid::Uuid;

use super::columns::{Column, SortColumn};
use super::commit::{Commit, Entry, Operation, Shape, Slot, Write, WriteId};
use super::folder::{Folder, is_hidden, is_taken};
use super::head::{Head, Position};
use super::log::{Log, gone};
use super::partitions::{Partition, Partitioning};
use super::snapshot::summarize;
use super::staging::{self, Staging};

/// How often the put of a commit may fail without another writer having taken its place.
const ATTEMPTS: usize = 3;

/// What a write takes out of the table.
pub(crate) struct Removal {
    pub files: Vec<Entry>,
    /// Any other commit to one of these since the write's base, except an append, is a conflict.
    pub partitions: HashSet<Partition>,
    pub partitioning: Partitioning,
}

/// A write that has not committed. Dropping it deletes its files in the background.
pub(crate) struct Transaction {
    pub(super) log: Arc<Log>,
    staging: Staging,
    pub(super) commit: Commit,
    /// The table as the write found it.
    pub base: Position,
    written: Vec<Column>,
    order: Vec<SortColumn>,
    removal: Option<Removal>,
    is_ordered: bool,
    /// Where the commit was last put.
    attempt: Option<Slot>,
}

impl Transaction {
    /// Starts a write of the columns `written`, sorted by `order`. `first` is the shape of the
    /// table's files, in case it has no commit.
    pub async fn begin(
        log: Arc<Log>,
        folder: Folder,
        operation: Operation,
        first: Shape,
        (mut written, order): (Vec<Column>, Vec<SortColumn>),
    ) -> Result<Self> {
        let (head, stored) = log.head(&folder).await?;
        if let Some(stored) = stored {
            stored.check_partition_types(&log.declared()?.1)?;
        }
        let mut commit = Commit::new(operation);
        commit.shape = head.shape(&folder).await?.unwrap_or(first);
        let adds_files = !matches!(operation, Operation::Delete | Operation::Vacuum);
        if !adds_files && !commit.shape.columns.is_empty() {
            written.clear();
        }
        commit.shape.add_columns(&written)?;
        let staging = Staging::open(folder).await?;
        let is_ordered = match is_ordered(&log, &staging, operation).await {
            Ok(is_ordered) => is_ordered,
            Err(error) => {
                staging.close().await;
                return Err(error);
            }
        };
        Ok(Self {
            log,
            staging,
            commit,
            base: head.position(),
            written,
            order,
            removal: None,
            attempt: None,
            is_ordered,
        })
    }

    pub fn id(&self) -> Uuid {
        self.staging.id
    }

    pub fn folder(&self) -> &Folder {
        &self.staging.folder
    }

    /// The partition columns, as the table's folders spell them.
    pub fn folder_names(&self) -> &[String] {
        &self.commit.shape.folders
    }

    /// The time by the store's clock.
    pub async fn now(&self) -> Result<DateTime<Utc>> {
        self.staging.now().await
    }

    /// Where to write the file that is to have the relative `path`, whose name holds [`Self::id`],
    /// and a guard to hold until it is written.
    pub async fn stage(&self, path: &str) -> Result<(String, OwnedRwLockReadGuard<()>)> {
        if path.split('/').any(is_hidden) {
            return exec_err!("cannot write {path}: readers would take it for a hidden file");
        }
        let guard = self.staging.upload_guard().await;
        Ok((staging::staged(self.id(), path), guard))
    }

    pub fn add(&mut self, files: Vec<Entry>) {
        self.commit.add.extend(files);
    }

    pub fn added(&self) -> &[Entry] {
        &self.commit.add
    }

    pub fn remove(&mut self, mut removal: Removal) {
        self.commit.remove = std::mem::take(&mut removal.files);
        self.removal = Some(removal);
    }

    /// Commits if `outcome` is a success, and otherwise deletes the files.
    pub async fn end<T>(mut self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            self.staging.close().await;
            return outcome;
        }
        // A task of its own, so that a statement that is cancelled now leaves no commit half finished.
        let committed = tokio::spawn(async move {
            let committed = self.commit().await;
            self.staging.close().await;
            committed
        });
        let joined = committed.await;
        joined.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??;
        outcome
    }

    async fn commit(&mut self) -> Result<()> {
        let folder = self.folder().clone();
        let taken = self.take_slot(&folder).await;
        let Some(slot) = taken.map_err(|error| self.with_doubt(error))? else {
            return Ok(());
        };
        self.staging.stop_heartbeat();
        if let Err(error) = self.commit.finish(&folder, slot).await {
            log::warn!(
                "the change to {} is committed, but other engines will see it whole only after \
                 the next write or VACUUM: {error}",
                folder.root
            );
        }
        if let Slot::Numbered(number) = slot
            && let Err(error) = summarize(&folder, number).await
        {
            log::warn!("cannot summarize the log of {}: {error}", folder.root);
        }
        Ok(())
    }

    /// Stores the commit. `None` if it would change nothing.
    async fn take_slot(&mut self, folder: &Folder) -> Result<Option<Slot>> {
        let id = self.id();
        let files = self.commit.add.iter();
        let staged: Vec<_> = files.map(|file| staging::staged(id, &file.path)).collect();
        folder.sync_folders(staged).await?;
        let Commit {
            add,
            remove,
            abandon,
            ..
        } = &self.commit;
        let is_empty = add.is_empty() && remove.is_empty() && abandon.is_empty();
        let (mut checked, mut failures) = (self.base.number, 0);
        loop {
            let (head, stored) = self.log.head(folder).await?;
            if let Some(slot) = self.catch_up(folder, &head, checked).await? {
                return Ok(Some(slot));
            }
            checked = head.number();
            for slot in head.unfinished() {
                let finished = slot.read(folder).await?.finish(folder, slot).await;
                finished.map_err(|error| error.context("cannot finish an earlier commit"))?;
            }
            let is_insert = matches!(
                self.commit.operation,
                Operation::Append | Operation::Overwrite
            );
            let stored = match stored {
                Some(stored) => stored,
                None if is_empty && !is_insert => return Ok(None),
                None => self.log.create_manifest(folder).await?,
            };
            if is_empty {
                return Ok(None);
            }
            let declared = &self.log.declared()?.1;
            stored.check_partition_types(declared)?;
            stored.upgrade(declared, folder).await?;

            let number = self.is_ordered.then_some(checked + 1);
            self.commit.writes = vec![Write {
                id: WriteId(id),
                commit: number,
                order: self.order.clone(),
            }];
            let (slot, mode) = match number {
                Some(number) => (Slot::Numbered(number), PutMode::Create),
                None => (Slot::Unordered(id), PutMode::Overwrite),
            };
            // A request that fails may still take effect, so the files must now stay.
            (self.staging.may_be_committed, self.attempt) = (true, Some(slot));
            let Err(error) = folder.put(&slot.path(), self.commit.json()?, mode).await else {
                return Ok(Some(slot));
            };
            let holder = Commit::read(folder, &slot.path()).await.ok().flatten();
            match holder {
                Some(holder) if self.is_own(&holder) => return Ok(Some(slot)),
                Some(_) => self.staging.may_be_committed = false,
                None if failures + 1 < ATTEMPTS => failures += 1,
                None => return Err(error),
            }
            if self.staging.may_be_committed && is_taken(&error) {
                // S3 answers so while another put of the object is under way.
                tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            }
        }
    }

    /// Checks the commits after number `checked` against this one. Gives its slot if it is among them.
    async fn catch_up(
        &mut self,
        folder: &Folder,
        head: &Head,
        checked: u64,
    ) -> Result<Option<Slot>> {
        if head.number() < checked {
            return Err(gone(&folder.path(&Slot::Numbered(checked).path())?));
        }
        for slot in (checked + 1..=head.number()).map(Slot::Numbered) {
            let other = slot.read(folder).await?;
            if self.is_own(&other) {
                return Ok(Some(slot));
            }
            // The slot of an earlier attempt is another's.
            self.staging.may_be_committed &= !self.is_ordered;
            self.check_against(&other)?;
            self.commit.shape = other.shape;
            self.commit.shape.add_columns(&self.written)?;
        }
        Ok(None)
    }

    fn is_own(&self, commit: &Commit) -> bool {
        commit.writes.iter().any(|write| write.id.0 == self.id())
    }

    fn check_against(&self, other: &Commit) -> Result<()> {
        let (statement, root) = (self.commit.operation.statement(), &self.folder().root);
        if other.abandon.contains(&WriteId(self.id())) {
            return exec_err!(
                "{statement} showed no sign of life for so long that VACUUM deleted its files. \
                 It changed nothing in {root}. Run it again"
            );
        }
        let Some(removal) = self
            .removal
            .as_ref()
            .filter(|_| other.operation != Operation::Append)
        else {
            return Ok(());
        };
        for file in other.add.iter().chain(&other.remove) {
            if (removal.partitions).contains(&removal.partitioning.of_file(&file.path)?) {
                return exec_err!(
                    "{statement} conflicts with the {} that changed {root}/{} meanwhile, and \
                     changed nothing. Run it again",
                    other.operation.statement(),
                    file.path
                );
            }
        }
        Ok(())
    }

    /// Warns that a retry might add the rows twice, if so.
    fn with_doubt(&self, error: DataFusionError) -> DataFusionError {
        let Some(slot) = self.attempt.filter(|_| self.staging.may_be_committed) else {
            return error;
        };
        error.context(format!(
            "cannot commit the write; it took effect only if {}/{} exists and has the id {}",
            self.folder().root,
            slot.path(),
            self.id()
        ))
    }
}

/// Whether the commit can have a number. Only an append can do without.
async fn is_ordered(log: &Log, staging: &Staging, operation: Operation) -> Result<bool> {
    let excludes = match log.excludes.get() {
        Some(excludes) => *excludes,
        None => staging.store_excludes().await?,
    };
    log.excludes.get_or_init(|| excludes);
    if !excludes && operation != Operation::Append {
        return exec_err!(
            "{} must exclude other writers, and the store of {} cannot: it has no conditional \
             put (If-None-Match). Only INSERT INTO works there",
            operation.statement(),
            staging.folder.root
        );
    }
    Ok(excludes)
}
