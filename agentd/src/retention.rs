//! Dropping the ledger's oldest segments, when asked to or by the `retention` setting.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use palisade_ledger::{Cutoff, Pins};

use palisade_model::{Folders, Prune};

use crate::daemon::Daemon;
use crate::fleet::Progress;

const CHECK_EVERY: Duration = Duration::from_secs(3600);

pub fn older_than(age: Duration) -> Cutoff {
    Cutoff::Time(Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN))
}

/// What `cutoff` lets go, and whether more would but for records that the fleet has yet to get.
pub fn prunable(
    folders: &Folders,
    cutoff: Cutoff,
) -> Result<(Option<Prune>, bool), palisade_ledger::Error> {
    let found = palisade_ledger::prunable(&folders.ledger(), cutoff)?;
    let shipped = folders.enrollment().exists().then(|| Progress::load(folders).shipped);
    match shipped.filter(|shipped| found.is_some_and(|it| it.before > *shipped)) {
        Some(shipped) => {
            Ok((palisade_ledger::prunable(&folders.ledger(), Cutoff::Record(shipped))?, true))
        }
        None => Ok((found, false)),
    }
}

impl Daemon {
    pub(crate) fn prune(&self, cutoff: Cutoff) -> Result<(), String> {
        let (_alone, ledger) = (self.pruning.lock(), self.folders.ledger());
        let (found, _) = prunable(&self.folders, cutoff).map_err(|it| it.to_string())?;
        let Some(prune) = found else { return Ok(()) };
        // Otherwise a prune would excuse whatever had been deleted or changed before it.
        let signer = self.recorder.signer();
        palisade_ledger::verify(&ledger, &Pins { key: Some(signer.verifier()), ..Pins::default() })
            .map_err(|fault| {
                format!("nothing is pruned, as the ledger does not verify: {fault}")
            })?;
        self.recorder.with_writer(|it| it.prune(prune)).map_err(|it| it.to_string())
    }

    /// The cutoff that the setting calls for, at most once an hour.
    pub(crate) fn retention_due(&self) -> Option<Cutoff> {
        let age = (*self.retention.lock())?;
        let mut checked = self.retention_checked.lock();
        checked.is_none_or(|it| it.elapsed() > CHECK_EVERY).then(|| {
            *checked = Some(Instant::now());
            older_than(age)
        })
    }
}
