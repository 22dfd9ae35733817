//! Finds a table's files, and checks those whose buckets are relied on.

use std::collections::HashSet;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::logical_expr::Expr;

use super::partition_filter::PartitionFilter;
use super::{BucketedTable, catalog, footers};
use crate::format::{DataFile, Folder, Lister, Listing, Partition, Position, Scope};
use crate::scan::Extent;
use crate::{BucketJoinConfig, Verify};

/// Enough to find a wrong declaration early. No answer rests on this sample.
const SAMPLED_FILES: usize = 8;

/// What a statement needs of a table's files.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Needs {
    Contents,
    /// Only which files there should be. A lost one is no error.
    Names,
}

impl BucketedTable {
    pub(super) fn folder(&self, state: &dyn Session) -> Result<Folder> {
        Folder::at(&self.location, state.runtime_env())
    }

    /// The files of the partitions that pass `filters`, and the commits that they reflect.
    pub(super) async fn files(
        &self,
        state: &dyn Session,
        filters: &[Expr],
        needs: Needs,
    ) -> Result<(Vec<DataFile>, Position)> {
        let filter = PartitionFilter::try_new(state, &self.partitioning, filters)?;
        let (files, position, is_all) = if let Some(catalog) = &self.catalog {
            let files = catalog.files(state, filters).await?;
            let files = catalog::accept(files, self.spec(), &self.partitioning.columns)?;
            (files, Position::default(), filters.is_empty())
        } else {
            let folder = self.folder(state)?;
            let listing = self
                .list(&folder, reads_subfolders(state), &filter.scope(), needs)
                .await?;
            let position = listing.position.clone();
            (
                listing.data_files(&self.partitioning)?,
                position,
                filter.keeps_all(),
            )
        };
        if is_all {
            self.verifier
                .keep_only(files.iter().map(|it| it.file.path()));
        }
        Ok((filter.prune(files)?, position))
    }

    /// The files of `partitions`.
    pub(super) async fn files_of(
        &self,
        folder: &Folder,
        reads_subfolders: bool,
        partitions: &HashSet<Partition>,
        needs: Needs,
    ) -> Result<Vec<DataFile>> {
        let leading: HashSet<_> = (partitions.iter())
            .flat_map(|values| (0..=values.len()).map(|length| &values[..length]))
            .collect();
        let keeps = |folder: &str| leading.contains(&self.partitioning.leading_values(folder)[..]);
        let scope = Scope {
            depth: self.partitioning.columns.len(),
            keeps: Box::new(keeps),
        };
        let listing = self.list(folder, reads_subfolders, &scope, needs).await?;
        self.check_folders(&listing)?;
        let mut files = listing.data_files(&self.partitioning)?;
        files.retain(|it| partitions.contains(&it.file.partition_values));
        Ok(files)
    }

    pub(super) async fn list(
        &self,
        folder: &Folder,
        reads_subfolders: bool,
        scope: &Scope<'_>,
        needs: Needs,
    ) -> Result<Listing> {
        let lister = Lister {
            log: &self.log,
            folder,
            spec: self.spec(),
            reads_subfolders,
            needs_contents: needs == Needs::Contents,
        };
        lister.list(scope).await
    }

    /// Checks the declaration against a few of `files`, or against all under `verify = 'full'`.
    pub(super) async fn verify_declaration(
        &self,
        state: &dyn Session,
        files: &[DataFile],
    ) -> Result<()> {
        if verify(state) == Verify::Full {
            return self
                .verify(state, files.iter().collect(), Extent::AllRows)
                .await;
        }
        let mut sample: Vec<_> = files.iter().filter(|file| file.is_foreign()).collect();
        if sample.len() > SAMPLED_FILES {
            let spread = |i| sample[i * (sample.len() - 1) / (SAMPLED_FILES - 1)];
            sample = (0..SAMPLED_FILES).map(spread).collect();
        }
        self.verify(state, sample, Extent::FirstRows).await
    }

    /// Checks those of `files` that have not passed to this `extent`.
    pub(super) async fn verify(
        &self,
        state: &dyn Session,
        files: Vec<&DataFile>,
        extent: Extent,
    ) -> Result<()> {
        let files = files.iter().map(|it| (&it.file.object_meta, it.bucket));
        let due = self.verifier.due(files, extent);
        if due.is_empty() || verify(state) == Verify::Off {
            return Ok(());
        }
        for (object, _) in &due {
            footers::forget_if_stale(state, object);
        }
        let scan = self.scan_of_no_files(state).await?;
        match self.verifier.check(&scan, due, extent, state.task_ctx()) {
            Some(check) => check.await,
            None => Ok(()),
        }
    }
}

pub(super) fn verify(state: &dyn Session) -> Verify {
    BucketJoinConfig::of(state.config_options()).verify
}

pub(super) fn reads_subfolders(state: &dyn Session) -> bool {
    !(state.config_options().execution).listing_table_ignore_subdirectory
}
