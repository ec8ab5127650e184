//! Each session's marks and counts. They are durable before the call that changes them runs, and
//! outlast the session's end, since a host can resume a session with all that it has read.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use palisade_model::wire::Origin;
use palisade_model::{Entry, Marked};
use palisade_policy::{History, Policy, Principal};

use crate::daemon::Daemon;
use crate::{store, tokens};

const FORGOTTEN_AFTER: Duration = Duration::from_secs(90 * 86_400);

/// Whoever holds it is alone in reading and changing a history.
pub(crate) struct Histories {
    folder: PathBuf,
}

impl Histories {
    pub(crate) fn new(state: &Path) -> Self {
        let folder = state.join("histories");
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            if entry
                .metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|it| it.elapsed().is_ok_and(|age| age > FORGOTTEN_AFTER))
            {
                let _ = fs::remove_file(entry.path());
            }
        }
        Self { folder }
    }

    fn file(&self, host: &str, session: &str) -> PathBuf {
        self.folder
            .join(format!("{}.json", palisade_seal::short_digest(format!("{host:?}{session:?}"))))
    }

    pub(crate) fn read(&self, host: &str, session: &str) -> Result<History, String> {
        store::load(&self.file(host, session))
            .map(Option::unwrap_or_default)
            .map_err(|why| format!("the session's history cannot be read: {why}"))
    }

    pub(crate) fn write(&self, host: &str, session: &str, history: &History) -> Result<(), String> {
        store::save(&self.file(host, session), history)
            .map_err(|why| format!("the session's history cannot be saved: {why}"))
    }
}

impl Daemon {
    /// Adds to `who` what its session has done, and what the tokens on this device vouch for.
    pub(crate) fn situate(
        &self,
        who: &mut Principal,
        policy: &Policy,
        session: &str,
        history: &History,
    ) {
        who.situation = policy.situation(history);
        let credentials = if policy.needs_tokens() {
            tokens::credentials(&self.folders, session, &who.project)
        } else {
            Vec::new()
        };
        policy.vouch(who, &credentials, Timestamp::now());
    }

    /// A running command's principal, as its session stands now.
    pub(crate) fn principal_of(
        &self,
        origin: &Origin,
        policy: &Policy,
    ) -> Result<Principal, String> {
        let mut who = self.principal(&origin.host, &origin.project, origin.program.as_deref());
        let history = policy
            .needs_history()
            .then(|| self.histories.lock().read(&origin.host, &origin.session))
            .transpose()?;
        self.situate(&mut who, policy, &origin.session, &history.unwrap_or_default());
        Ok(who)
    }

    /// `assumed` is for a command that nobody could watch.
    pub(crate) fn mark(
        &self,
        origin: &Origin,
        marks: &[String],
        assumed: bool,
    ) -> Result<(), String> {
        let Origin { decision, host, session, .. } = origin;
        let histories = self.histories.lock();
        let mut history = histories.read(host, session)?;
        let new =
            Vec::from_iter(marks.iter().filter(|it| history.marks.insert((*it).clone())).cloned());
        if !new.is_empty() {
            histories.write(host, session, &history)?;
            self.marked.send_replace(());
            self.recorder.record(Entry::Mark(Marked {
                decision: *decision,
                session: session.clone(),
                marks: new,
                assumed,
            }))?;
        }
        Ok(())
    }
}
