//! Files that a program hands over, which may as well be pipes.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use palisade_model::limits::LAYER_BYTES;
use palisade_policy::Source;
use serde::de::DeserializeOwned;

use crate::failure::Failure;

pub(crate) fn text(path: &Path) -> Result<Source, Failure> {
    let read = File::open(path).and_then(|it| io::read_to_string(it.take(LAYER_BYTES as u64 + 1)));
    match read.map_err(|why| Failure::in_file(path, why))? {
        text if text.len() > LAYER_BYTES => {
            Err(Failure::in_file(path, "it is larger than the limit of 16 MiB"))
        }
        text => Ok(Source::new(&path.to_string_lossy(), &text)),
    }
}

pub(crate) fn object<T: DeserializeOwned>(path: &Path) -> Result<T, Failure> {
    match text(path)?.text {
        // Serde would take it for the fields in their order.
        list if list.trim_start().starts_with('[') => {
            Err(Failure::in_file(path, "it is a JSON array, and has to be an object"))
        }
        json => serde_json::from_str(&json).map_err(|why| Failure::in_file(path, why)),
    }
}
