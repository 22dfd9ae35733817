//! What all statements that change a table have in common.

use std::collections::HashSet;
use std::fmt;

use datafusion::catalog::Session;
use datafusion::common::cast::as_uint64_array;
use datafusion::common::{Result, plan_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use datafusion::prelude::DataFrame;

use super::files::{Needs, reads_subfolders};
use super::{BucketedTable, columns};
use crate::format::columns::{Column, SortColumn, same_name};
use crate::format::names::Engine;
use crate::format::{
    DataFile, Folder, Listing, Operation, Origin, Partition, Removal, Scope, Shape, Transaction,
};
use crate::write::TableWriter;

/// A statement that is planned, and may run.
#[derive(Debug)]
pub(super) struct Change {
    pub table: BucketedTable,
    pub operation: Operation,
    pub writer: TableWriter,
    /// The shape of the table's files, if it has no commit to say so.
    first: Shape,
    reads_subfolders: bool,
}

impl Change {
    pub async fn plan(
        table: &BucketedTable,
        state: &dyn Session,
        operation: Operation,
    ) -> Result<Self> {
        if table.catalog.is_some() {
            return plan_err!("cannot write to a table whose files come from a catalog");
        }
        let (spec, columns) = (table.spec().clone(), table.columns.clone());
        let partitioning = table.partitioning.clone();
        let writer = TableWriter::try_new(spec, columns, partitioning, table.format.options())?;
        let folder = table.folder(state)?;
        let first = match table.log.has_commits(&folder).await? {
            true => Shape::default(),
            false => table.adopt_files(state, &folder).await?,
        };
        Ok(Self {
            table: table.clone(),
            operation,
            writer,
            first,
            reads_subfolders: reads_subfolders(state),
        })
    }

    pub async fn begin(&self, context: &TaskContext) -> Result<Transaction> {
        let table = &self.table;
        let folder = Folder::at(&table.location, &context.runtime_env())?;
        let columns = Column::all(self.writer.stored_schema().fields());
        let written = (columns, SortColumn::all(table.write_order_exprs()));
        Transaction::begin(
            table.log.clone(),
            folder,
            self.operation,
            self.first.clone(),
            written,
        )
        .await
    }

    /// The files of `partitions`, without those that were committed after `transaction`'s base.
    pub async fn files(
        &self,
        transaction: &Transaction,
        partitions: &HashSet<Partition>,
        needs: Needs,
    ) -> Result<Vec<DataFile>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let (table, folder) = (&self.table, transaction.folder());
        let mut files = (table.files_of(folder, self.reads_subfolders, partitions, needs)).await?;
        files.retain(|file| match &file.origin {
            Origin::Logged { write, .. } => transaction.base.includes(write),
            Origin::Marked | Origin::Foreign => true,
        });
        Ok(files)
    }

    /// Has `transaction` remove `files`, and conflict with any other that rewrites `partitions`.
    pub fn remove(
        &self,
        transaction: &mut Transaction,
        files: &[DataFile],
        partitions: HashSet<Partition>,
    ) -> Result<()> {
        let is_iceberg = Engine::of(self.table.spec()) == Engine::Iceberg;
        if let Some(foreign) = files.iter().find(|file| is_iceberg && file.is_foreign()) {
            return plan_err!(
                "{} would delete {}, which the metadata of an Iceberg table may name",
                self.operation.statement(),
                foreign.file.path()
            );
        }
        let files = files.iter().map(|file| file.entry(transaction.folder()));
        let removal = Removal {
            files: files.collect(),
            partitions,
            partitioning: self.table.partitioning.clone(),
        };
        transaction.remove(removal);
        Ok(())
    }
}

impl DisplayAs for Change {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (location, spec) = (&self.table.location, self.table.spec());
        let statement = self.operation.statement();
        match format {
            DisplayFormatType::TreeRender => {
                write!(
                    f,
                    "statement={statement}\nlocation={location}\nlayout={spec}"
                )
            }
            _ => write!(
                f,
                "BucketedTableSink({statement}, location={location}, layout={spec})"
            ),
        }
    }
}

impl BucketedTable {
    /// Checks the files that are there before the first commit, and gives their shape. Under a wrong
    /// declaration a write would mix two layouts, and record the wrong one.
    async fn adopt_files(&self, state: &dyn Session, folder: &Folder) -> Result<Shape> {
        let scope = Scope::all();
        let listing = (self.list(folder, reads_subfolders(state), &scope, Needs::Names)).await?;
        self.check_folders(&listing)?;
        // Another engine sees only its own spelling, which an earlier write of ours may not have kept.
        let model = (listing.files.iter()).min_by_key(|file| !file.is_foreign());
        let spelling = |name: &String| {
            let folders = model.iter().flat_map(|file| &file.partition);
            let mut names = folders.map(|(column, _)| column);
            names.find(|it| same_name(it, name)).unwrap_or(name).clone()
        };
        let partition_columns = self.partitioning.columns.iter();
        let folders = partition_columns.map(|it| spelling(it.name())).collect();

        let mut files = listing.data_files(&self.partitioning)?;
        files.retain(|it| {
            it.file.object_meta.size > 0 && !matches!(it.origin, Origin::Logged { .. })
        });
        self.verify_declaration(state, &files).await?;
        let objects: Vec<_> = files.iter().map(|it| &it.file.object_meta).collect();
        let (footers, declared) = (self.footers(state)?, self.columns.file_schema());
        let stored = columns::infer(&footers, &objects, Some(declared)).await?;
        let columns = Column::all(stored.fields());
        Ok(Shape { columns, folders })
    }

    /// Refuses to change a table whose folders are not those of its partition columns.
    pub(super) fn check_folders(&self, listing: &Listing) -> Result<()> {
        // The files of an Iceberg table hold their partition's columns themselves.
        if Engine::of(self.spec()) == Engine::Iceberg {
            return Ok(());
        }
        let columns = &self.partitioning.columns;
        for file in &listing.files {
            let mut folders = file.partition.iter().zip(columns);
            if file.partition.len() != columns.len()
                || !folders.all(|((name, _), column)| same_name(name, column.name()))
            {
                return plan_err!(
                    "cannot write to the table: PARTITIONED BY does not name the folders of {}, in their order",
                    file.object.location
                );
            }
        }
        Ok(())
    }
}

/// Runs `statement`, and gives the count that it reports.
pub(super) async fn count(statement: DataFrame) -> Result<u64> {
    let mut count = 0;
    for batch in statement.collect().await? {
        count += as_uint64_array(batch.column(0))?
            .values()
            .iter()
            .sum::<u64>();
    }
    Ok(count)
}
