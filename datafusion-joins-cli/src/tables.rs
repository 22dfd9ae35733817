//! `--tables`: registers a folder of Parquet tables.

use std::fs;
use std::path::{Path, PathBuf};

use datafusion_joins::bucket_join::BucketJoinConfig;
use url::Url;

use crate::error::{Error, Result};
use crate::session::Session;

/// Registers each `NAME.parquet` file and each table folder in `dir` as table NAME.
pub(crate) async fn register_tables(session: &Session, dir: &Path) -> Result<()> {
    let unreadable = |error| Error::failed(format_args!("cannot read {}", dir.display()), error);
    let dir = dir.canonicalize().map_err(unreadable)?;
    let config = session.ctx.copied_config();
    let reads_manifests = config
        .options()
        .extensions
        .get::<BucketJoinConfig>()
        .is_some();
    let mut registered = 0;
    for path in visible_entries(&dir).map_err(unreadable)? {
        if path.is_dir() {
            if let Some(reason) = why_not_a_table(&path, reads_manifests) {
                log::warn!("--tables skips {}: {reason}", path.display());
                continue;
            }
        } else if !is_parquet(&path) {
            continue;
        }
        register(session, &path)
            .await
            .map_err(|error| error.at(path.display()))?;
        registered += 1;
    }
    if registered == 0 {
        log::warn!("{} holds no Parquet file or table folder", dir.display());
    }
    Ok(())
}

/// Goes through SQL, so that a table opens exactly as CREATE EXTERNAL TABLE would open it.
async fn register(session: &Session, path: &Path) -> Result<()> {
    // A URL, because a plain path that holds `[` or `*` would be read as a pattern.
    let url = if path.is_dir() {
        Url::from_directory_path(path)
    } else {
        Url::from_file_path(path)
    };
    let url = url.map_err(|()| Error::Failed("the path cannot be written as a URL".into()))?;
    let sql = format!(
        "CREATE EXTERNAL TABLE \"{}\" STORED AS PARQUET LOCATION '{}'",
        table_name(path).replace('"', "\"\""),
        url.as_str().replace('\'', "%27"),
    );
    session.plan(&sql).await?;
    Ok(())
}

/// A name that needs no quotes is folded to lower case, as SQL folds it in a query.
fn table_name(path: &Path) -> String {
    let name = if is_parquet(path) {
        path.file_stem()
    } else {
        path.file_name()
    };
    let name = name.unwrap_or_default().to_string_lossy();
    if name.chars().all(|c| c.is_alphanumeric() || c == '_') {
        name.to_ascii_lowercase()
    } else {
        name.into_owned()
    }
}

fn why_not_a_table(folder: &Path, reads_manifests: bool) -> Option<&'static str> {
    let metadata = visible_entries(&folder.join("metadata")).unwrap_or_default();
    let is_iceberg = metadata
        .iter()
        .any(|file| file.to_string_lossy().ends_with(".metadata.json"));
    let is_bucketed = reads_manifests && folder.join("_bucket/manifest.json").is_file();
    if is_iceberg || folder.join("_delta_log").is_dir() {
        Some("the files of a Delta or Iceberg table may hold deleted rows")
    } else if !is_bucketed && !holds_parquet(folder) {
        Some("it holds no .parquet file")
    } else {
        None
    }
}

/// Looks where DataFusion looks: in the folder, and in `column=value` folders beneath it.
fn holds_parquet(folder: &Path) -> bool {
    let entries = visible_entries(folder).unwrap_or_default();
    entries.iter().any(|path| {
        if path.is_dir() {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.contains('=') && holds_parquet(path)
        } else {
            path.extension().is_some_and(|end| end == "parquet")
        }
    })
}

fn is_parquet(path: &Path) -> bool {
    path.extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("parquet"))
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
