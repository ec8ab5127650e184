use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::{KeyError, Signer};

#[derive(Debug, thiserror::Error)]
pub enum KeyFileError {
    #[error("cannot use the key {}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    #[error("the key {} is damaged: {}", .0.display(), .1)]
    Damaged(PathBuf, KeyError),
}

/// The key at `path`, if there is one.
pub fn load(path: &Path) -> Result<Option<Signer>, KeyFileError> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(|error| KeyFileError::Io(path.into(), error))?,
    };
    text.trim_start_matches('\u{feff}')
        .trim()
        .parse()
        .map(Some)
        .map_err(|error| KeyFileError::Damaged(path.into(), error))
}

/// Reads the key at `path`, making one first if there is none. Racing callers get the same key.
pub fn load_or_create(path: &Path) -> Result<Signer, KeyFileError> {
    load_or(path, Signer::generate)
}

pub fn load_or_create_named(path: &Path, name: &str) -> Result<Signer, KeyFileError> {
    load_or(path, || Signer::generate_named(name))
}

fn load_or(path: &Path, new: impl FnOnce() -> io::Result<Signer>) -> Result<Signer, KeyFileError> {
    if let Some(signer) = load(path)? {
        return Ok(signer);
    }
    let failed = |error| KeyFileError::Io(path.into(), error);
    new().and_then(|signer| create(path, &signer)).map_err(failed)?;
    load(path)?.ok_or_else(|| failed(ErrorKind::NotFound.into()))
}

fn create(path: &Path, signer: &Signer) -> io::Result<()> {
    let folder = path.parent().ok_or(ErrorKind::InvalidInput)?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{}", signer.to_secret_text())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != ErrorKind::AlreadyExists => Err(lost.error),
        _ => File::open(folder)?.sync_all(),
    }
}
