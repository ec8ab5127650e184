//! What a device keeps of its server.

use std::path::PathBuf;

use jiff::Timestamp;
use palisade_model::{Folders, Server};
use palisade_pack::protocol::Enrolled;
use serde::{Deserialize, Serialize};

use crate::store;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Enrollment {
    pub(super) server: Server,
    pub(super) fleet: Enrolled,
    /// These are envelopes, and are checked again whenever they are read.
    pub(super) rotations: Vec<String>,
    pub(super) pack: Option<String>,
    pub(super) orders: Vec<String>,
    /// What was wrong with the server's last offer.
    pub(super) refused: Vec<String>,
}

/// Apart from the enrolment, because it changes with each batch.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// The server's copy is known to match this ledger so far.
    pub(crate) shipped: u64,
    pub(super) synced: Option<Timestamp>,
    pub(super) error: Option<String>,
}

impl Progress {
    fn file(folders: &Folders) -> PathBuf {
        folders.state.join("shipped.json")
    }

    /// Losing it costs one request, since the server says where to go on.
    pub(crate) fn load(folders: &Folders) -> Self {
        store::load(&Self::file(folders)).ok().flatten().unwrap_or_default()
    }

    pub(super) fn save(&self, folders: &Folders) {
        store::save(&Self::file(folders), self).unwrap_or_else(crate::log);
    }
}
