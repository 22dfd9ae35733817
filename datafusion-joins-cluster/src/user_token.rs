//! The token that a user's workers and coordinators share on one machine, when they are given none.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use datafusion::common::{Result, config_datafusion_err};
use tempfile::NamedTempFile;

use crate::Token;

const FILE: &str = ".dfjoin_token";

fn path() -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(FILE))
}

/// The token, if a worker has made it.
pub(crate) fn find() -> Result<Option<Token>> {
    let path = path().filter(|path| path.exists());
    path.as_deref().map(read).transpose()
}

/// The token, which the first worker makes.
pub(crate) fn find_or_create() -> Result<Token> {
    let failed = |cause: String| {
        config_datafusion_err!(
            "a worker needs a token, and {cause}: give it a token file or set {}",
            Token::VARIABLE
        )
    };
    let path = path().ok_or_else(|| failed("there is no home folder to keep one in".into()))?;
    if !path.exists() {
        create(&path)
            .map_err(|error| failed(format!("cannot write {}: {error}", path.display())))?;
    }
    read(&path)
}

/// The file is its owner's alone from the start, and appears whole. Of two workers, the first wins.
fn create(path: &Path) -> std::io::Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    writeln!(file, "{}", Token::random().expose())?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

fn read(path: &Path) -> Result<Token> {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&path.metadata()?) & 0o077 != 0 {
        return Err(config_datafusion_err!(
            "other users have access to the token in {}: delete the file, and start the workers again",
            path.display()
        ));
    }
    Token::from_file(path)
}
