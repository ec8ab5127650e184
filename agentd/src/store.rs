//! Small versioned JSON files in the state folder.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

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

pub fn make_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// What `install` has wired, by host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Installations {
    pub hosts: BTreeMap<String, Installation>,
    /// Folders that the user's variables had moved, by their usual place in the home folder.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub moved: BTreeMap<String, PathBuf>,
    /// In an administrator's file alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub managed: Option<palisade_model::Managed>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Installation {
    /// The host's own folder.
    pub folder: PathBuf,
    pub shim: PathBuf,
    /// The runtime folder that the hooks name.
    pub runtime: PathBuf,
    /// By file name, what lets `uninstall` put back the very same bytes.
    pub files: BTreeMap<String, Original>,
    /// The texts of its files before its own sandbox was switched off, if `install` did that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub with_sandbox: Option<Vec<String>>,
    /// What was written into the settings of its own sandbox.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub confined_by: Vec<palisade_adapters::own_sandbox::Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Original {
    /// `None` if there was no file.
    pub text: Option<String>,
    /// The digest of what `install` wrote in its place.
    pub replaced_by: String,
}

/// The digest of each project layer whose permits count, by project.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trust {
    pub projects: BTreeMap<String, String>,
}
