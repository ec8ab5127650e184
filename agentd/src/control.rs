//! `pause`, `stop` and `resume`. Their state is in files, so that it outlasts the daemon.

use std::fs;
use std::io::ErrorKind;

use jiff::Timestamp;
use palisade_model::{Control, Entry, Folders, Rule};
use serde::{Deserialize, Serialize};

use crate::daemon::Daemon;
use crate::{Error, at, store};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Pause {
    pub(crate) until: Option<Timestamp>,
}

pub fn is_stopped(folders: &Folders) -> bool {
    Folders::stop_mark(&folders.state).exists()
}

/// The mark is empty, so that it can be made on a full disk, and with no daemon.
pub fn mark_stopped(folders: &Folders) -> Result<(), Error> {
    let mark = Folders::stop_mark(&folders.state);
    let made = store::make_private_folder(&folders.state).and_then(|()| fs::File::create(&mark));
    made.and_then(|it| it.sync_all()).map_err(at(&mark))
}

impl Daemon {
    /// Why every call is denied, if it is.
    pub(crate) fn stop_rule(&self) -> Option<Rule> {
        let own = || {
            Rule::fail_closed(
                "emergency-stop",
                "The user ran `palisade stop`. Nothing runs until they run `palisade resume`.",
            )
        };
        self.with_policies(|it| it.fleet.stop_rule())
            .or_else(|| is_stopped(&self.folders).then(own))
    }

    /// What loosens is recorded before it takes effect.
    pub(crate) fn control(&self, control: Control) -> Result<(), String> {
        self.recorder.record(Entry::Control(control.clone()))?;
        let remove = |path: std::path::PathBuf| match fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(at(&path)(error)),
            _ => Ok(()),
        };
        let changed = match control {
            Control::Pause { until } => {
                let until = until.parse().map_err(|error: jiff::Error| error.to_string())?;
                store::save(&self.folders.pause(), &Pause { until: Some(until) })
            }
            Control::Stop => mark_stopped(&self.folders),
            Control::Resume => remove(self.folders.pause())
                .and_then(|()| remove(Folders::stop_mark(&self.folders.state))),
        };
        self.calls.lock().policy_changed(None);
        changed.map_err(|error| error.to_string())
    }
}
