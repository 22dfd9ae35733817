//! `--tables`: registers a folder of tables.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::TableProvider;
use datafusion::common::{DataFusionError, TableReference, internal_err, plan_datafusion_err};
use datafusion::datasource::empty::EmptyTable;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::SessionContext;
use datafusion_joins::bucket_join::BucketJoinConfig;
use url::Url;

use crate::error::{Error, Result};
use crate::session::Session;
use crate::text::Kind;

/// Opening text means reading it, so a larger table waits for the first query that names it.
const MAX_EAGER_TEXT_BYTES: u64 = 4 << 20;

/// The tables from folders. One that is large or unreadable has a placeholder in the catalog.
#[derive(Default)]
pub(crate) struct FolderTables(Mutex<HashMap<String, Entry>>);

#[derive(Clone)]
struct Entry {
    path: PathBuf,
    kind: Kind,
    registered: Arc<dyn TableProvider>,
    is_open: bool,
}

/// Registers each data file and each table folder in `dir` under its name.
pub(crate) async fn register_tables(session: &Session, dir: &Path) -> Result<()> {
    let unreadable = |error| Error::failed(format_args!("cannot read {}", dir.display()), error);
    let dir = dir.canonicalize().map_err(unreadable)?;
    if lake_format(&dir).is_some() {
        let advice = "it is itself a lake table, so give the folder above it";
        return Err(Error::failed(
            format_args!("cannot read {}", dir.display()),
            advice,
        ));
    }
    let config = session.ctx.copied_config();
    let is_installed = config
        .options()
        .extensions
        .get::<BucketJoinConfig>()
        .is_some();
    let mut found = Vec::new();
    for path in visible_entries(&dir).map_err(unreadable)? {
        match path.is_dir() {
            false => found.extend(kind_of(&path).map(|kind| (kind, path))),
            true => match kind_of_folder(&path, is_installed) {
                Ok(kind) => found.push((kind, path)),
                Err(reason) => log::warn!("--tables skips {}: {reason}", path.display()),
            },
        }
    }
    if found.is_empty() {
        log::warn!("{} holds no data file or table folder", dir.display());
    }
    // An export often lies beside the Parquet file that was made of it, which then keeps the name.
    found.sort_by_key(|(kind, _)| kind.is_text());
    for (kind, path) in found {
        let name = table_name(&path);
        let table = TableReference::bare(name.as_str());
        if kind.is_text() && session.ctx.table_exist(table.clone())? {
            log::warn!("--tables skips {}: table {name} exists", path.display());
            continue;
        }
        session.folder_tables.give_way(&session.ctx, &table).await?;
        let is_eager = !kind.is_text()
            || (path.metadata()).is_ok_and(|it| it.is_file() && it.len() <= MAX_EAGER_TEXT_BYTES);
        let placeholder: Arc<dyn TableProvider> = Arc::new(EmptyTable::new(Schema::empty().into()));
        let registered = session
            .ctx
            .register_table(table.clone(), placeholder.clone());
        registered.map_err(|error| Error::from(error).at(path.display()))?;
        let entry = Entry {
            path,
            kind,
            registered: placeholder,
            is_open: false,
        };
        session.folder_tables.entries().insert(name, entry);
        if is_eager && let Err(error) = session.folder_tables.open(&session.ctx, &table).await {
            log::warn!("queries of {table} will fail: {}", error.strip_backtrace());
        }
    }
    Ok(())
}

impl FolderTables {
    fn entries(&self) -> std::sync::MutexGuard<'_, HashMap<String, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The entry of `table`, unless a statement has dropped or replaced that.
    async fn entry_of(&self, ctx: &SessionContext, table: &TableReference) -> Option<Entry> {
        let entry = self.entries().get(table.table()).cloned()?;
        let current = ctx.table_provider(table.clone()).await.ok()?;
        Arc::ptr_eq(&current, &entry.registered).then_some(entry)
    }

    /// Frees the name `table` if a text file has it, which a script may open in its own way.
    pub(crate) async fn give_way(
        &self,
        ctx: &SessionContext,
        table: &TableReference,
    ) -> Result<(), DataFusionError> {
        if self
            .entry_of(ctx, table)
            .await
            .is_some_and(|it| it.kind.is_text())
        {
            ctx.deregister_table(table.clone())?;
        }
        Ok(())
    }

    /// Opens `table`, if it stands for a placeholder.
    pub(crate) async fn open(
        &self,
        ctx: &SessionContext,
        table: &TableReference,
    ) -> Result<(), DataFusionError> {
        let Some(mut entry) = self.entry_of(ctx, table).await.filter(|it| !it.is_open) else {
            return Ok(());
        };
        // A URL, because a plain path that holds `[` or `*` would be read as a pattern.
        let url = match entry.path.is_dir() {
            true => Url::from_directory_path(&entry.path),
            false => Url::from_file_path(&entry.path),
        };
        let url = url.map_err(|()| plan_datafusion_err!("{table} has a path that is no URL"))?;
        // Through SQL, so that it opens exactly as CREATE EXTERNAL TABLE would open it.
        let sql = format!(
            "CREATE EXTERNAL TABLE \"{}\" STORED AS {} LOCATION '{}'",
            table.table().replace('"', "\"\""),
            entry.kind.format,
            url.as_str().replace('\'', "%27"),
        );
        let state = ctx.state();
        let opened = async {
            let LogicalPlan::Ddl(DdlStatement::CreateExternalTable(command)) =
                state.create_logical_plan(&sql).await?
            else {
                return internal_err!("CREATE EXTERNAL TABLE has another plan");
            };
            state.table_factories()[entry.kind.format]
                .create(&state, &command)
                .await
        };
        let opened = opened.await.map_err(|error| {
            plan_datafusion_err!("cannot open {}: {}", entry.path.display(), error.message())
        })?;
        ctx.deregister_table(table.clone())?;
        ctx.register_table(table.clone(), opened.clone())?;
        (entry.registered, entry.is_open) = (opened, true);
        self.entries().insert(table.table().to_owned(), entry);
        Ok(())
    }
}

fn kind_of(path: &Path) -> Option<Kind> {
    Kind::of(&path.file_name()?.to_string_lossy())
}

/// A name that needs no quotes is folded to lower case, as SQL folds it in a query.
fn table_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = &name[..name.len() - kind_of(path).map_or(0, |it| it.suffix_length)];
    if name.chars().all(|c| c.is_alphanumeric() || c == '_') {
        name.to_ascii_lowercase()
    } else {
        name.to_owned()
    }
}

fn lake_format(folder: &Path) -> Option<&'static str> {
    let metadata = visible_entries(&folder.join("metadata")).unwrap_or_default();
    let is_metadata = |file: &PathBuf| crate::lake::is_metadata(&file.to_string_lossy());
    let lakes = [
        ("DELTA", folder.join("_delta_log").is_dir()),
        ("HUDI", folder.join(".hoodie").is_dir()),
        ("ICEBERG", metadata.iter().any(is_metadata)),
    ];
    lakes.into_iter().find(|it| it.1).map(|it| it.0)
}

fn kind_of_folder(folder: &Path, is_installed: bool) -> Result<Kind, &'static str> {
    if let Some(format) = lake_format(folder) {
        let refusal = "the files of a Delta, Iceberg or Hudi table may hold deleted rows";
        return is_installed.then(|| Kind::of_folder(format)).ok_or(refusal);
    }
    let is_bucketed = is_installed && folder.join("_bucket/manifest.json").is_file();
    // DataFusion finds files in a folder only by these.
    let mut extensions = [".parquet", ".csv", ".json"].into_iter();
    let extension = extensions.find(|extension| is_bucketed || holds(folder, extension));
    (extension.and_then(Kind::of)).ok_or("it holds no .parquet, .csv or .json file")
}

/// Looks where DataFusion looks: in the folder, and in `column=value` folders beneath it.
fn holds(folder: &Path, extension: &str) -> bool {
    let entries = visible_entries(folder).unwrap_or_default();
    entries.iter().any(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        match path.is_dir() {
            true => name.contains('=') && holds(path, extension),
            false => name.trim_end_matches(".gz").ends_with(extension),
        }
    })
}

/// Writers keep their own files under names that start with `.` or `_`.
fn visible_entries(dir: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if !entry.file_name().to_string_lossy().starts_with(['.', '_']) {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}
