//! Small versioned JSON files in the state folder.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use palisade_profile::{Disk, resolve};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, at};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    contents: T,
}

/// `None` if there is no such file.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(at(path))?,
    };
    match serde_json::from_slice(&bytes).map_err(io::Error::from).map_err(at(path))? {
        Versioned { version: VERSION, contents } => Ok(Some(contents)),
        Versioned { version, .. } => {
            Err(at(path)(io::Error::other(format!("version {version} is from a later Palisade"))))
        }
    }
}

pub fn save<T: Serialize>(path: &Path, contents: &T) -> Result<(), Error> {
    replace(
        path,
        &serde_json::to_vec(&Versioned { version: VERSION, contents }).map_err(io::Error::from)?,
    )
}

/// Replaces a file whole or not at all. A link to it and its permissions are kept.
pub fn replace(path: &Path, contents: &[u8]) -> Result<(), Error> {
    let write = || {
        let path = resolve(&Disk, path, true).path;
        let folder = path.parent().ok_or(ErrorKind::InvalidInput)?;
        make_private_folder(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(contents)?;
        if let Ok(old) = fs::metadata(&path) {
            draft.as_file().set_permissions(old.permissions())?;
        }
        draft.as_file().sync_data()?;
        draft.persist(&path).map(drop).map_err(|it| it.error)
    };
    write().map_err(at(path))
}

pub(crate) fn make_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
