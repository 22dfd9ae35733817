//! Finds the test files that have a join or a subquery.

use std::path::{Path, PathBuf};

use datafusion_sqllogictest::{DFColumnType, read_dir_recursive};
use regex::Regex;
use sqllogictest::Record;
use tempfile::TempDir;

use crate::Result;

const UPSTREAM: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/upstream/datafusion-sqllogictest/test_files"
);
const FOLDER: &str = "test_files";

/// A join, a set operation that is planned as one, a subquery, or a comma between tables.
const JOIN_OR_SUBQUERY: &str =
    r"(?i)\b(join|intersect|except)\b|\(\s*select\b|\bfrom\s+[\w.]+(\s+as)?(\s+\w+)?\s*,";

pub struct TestFile {
    /// Within the folder of test files.
    pub path: PathBuf,
    /// With those of the files that it includes.
    pub records: Vec<Record<DFColumnType>>,
}

/// The tests write beside themselves, so they run in a copy, which becomes the working directory.
pub fn enter_scratch_copy() -> Result<TempDir> {
    let scratch = TempDir::new()?;
    // As deep as in DataFusion's repository, so that no `../..` in a test leaves the copy.
    let root = scratch.path().join("datafusion/sqllogictest");
    for file in read_dir_recursive(UPSTREAM)? {
        let copy = root.join(FOLDER).join(file.strip_prefix(UPSTREAM)?);
        std::fs::create_dir_all(copy.parent().unwrap_or(&root))?;
        std::fs::copy(file, copy)?;
    }
    std::env::set_current_dir(root)?;
    Ok(scratch)
}

pub fn with_joins(words: &[String]) -> Result<Vec<TestFile>> {
    let pattern = Regex::new(JOIN_OR_SUBQUERY)?;
    let is_wanted = |path: &Path| {
        let name = path.to_string_lossy();
        name.ends_with(".slt") && (words.is_empty() || words.iter().any(|word| name.contains(word)))
    };
    let mut paths = read_dir_recursive(FOLDER)?;
    paths.sort();
    let mut files = Vec::new();
    for full_path in paths {
        let path = full_path.strip_prefix(FOLDER)?.to_owned();
        if is_wanted(&path) {
            let records = sqllogictest::parse_file(&full_path)?;
            let mut statements = records.iter().filter_map(sql_of);
            if statements.any(|sql| pattern.is_match(sql)) {
                files.push(TestFile { path, records });
            }
        }
    }
    if files.is_empty() {
        return Err("no file with a join or a subquery has such a name".into());
    }
    Ok(files)
}

/// The file and the line of a statement or a query, as `joins.slt:12`.
pub fn place_of(record: &Record<DFColumnType>) -> Option<String> {
    let (Record::Statement { loc, .. } | Record::Query { loc, .. }) = record else {
        return None;
    };
    let file = Path::new(loc.file());
    let file = file.strip_prefix(FOLDER).unwrap_or(file);
    Some(format!("{}:{}", file.display(), loc.line()))
}

pub fn sql_of(record: &Record<DFColumnType>) -> Option<&str> {
    match record {
        Record::Statement { sql, .. } | Record::Query { sql, .. } => Some(sql),
        _ => None,
    }
}
