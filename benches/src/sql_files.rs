//! Finds the `.sql` files in a folder.

use std::path::{Path, PathBuf};

use crate::Result;

/// The files, sorted by name. A folder without any is an error.
pub fn list(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(dir)? {
        let path = entry?.path();
        if path
            .extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("sql"))
        {
            files.push(path);
        }
    }
    if files.is_empty() {
        return Err("it holds no .sql file".into());
    }
    files.sort();
    Ok(files)
}

pub fn name(file: &Path) -> String {
    file.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}
