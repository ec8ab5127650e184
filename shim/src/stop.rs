//! `palisade stop`: ending every confined command, with no help from the daemon.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use palisade_model::Folders;
use palisade_sandbox::{process, sys};
use rustix::fs::{Mode, OFlags};

const PATIENCE: Duration = Duration::from_secs(3);
/// The name that a supervisor takes.
const NAME: &std::ffi::CStr = c"palisade-super";

/// Makes this supervisor one that `stop` finds, for as long as it keeps the result. That works
/// from inside a host's sandbox too, where it can write nothing and its pid means nothing.
pub(crate) fn enlist(state: &Path) -> io::Result<OwnedFd> {
    nix::sys::prctl::set_name(NAME)?;
    let held = rustix::fs::open(state, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    match Folders::stop_mark(state).exists() {
        true => Err(io::Error::other("the user ran `palisade stop`")),
        false => Ok(held),
    }
}

/// The processes that confined commands run under.
pub fn supervisors(state: &Path) -> BTreeSet<i32> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let Some(wanted) = identity(state) else { return BTreeSet::new() };
    let is_one = |pid: &i32| {
        process::is_named(*pid, NAME.to_bytes())
            && process::descriptors(*pid).any(|it| identity(&it) == Some(wanted))
    };
    process::all().filter(is_one).collect()
}

/// Kills all that is below each supervisor, which then records the outcome and ends. Returns how
/// many there were, and those that are left.
pub fn end_commands(state: &Path) -> (usize, BTreeSet<i32>) {
    let (start, mut seen) = (Instant::now(), BTreeSet::new());
    loop {
        let left = supervisors(state);
        seen.extend(left.iter().copied());
        let parents: HashMap<i32, i32> =
            process::all().filter_map(|it| Some((it, process::parent(it)?))).collect();
        let is_below = |pid: &&i32| {
            let ancestors = std::iter::successors(parents.get(pid), |it| parents.get(it));
            ancestors.take(parents.len()).any(|it| left.contains(it))
        };
        let doomed = Vec::from_iter(parents.keys().filter(is_below));
        if left.is_empty() || start.elapsed() > PATIENCE {
            // One that only waits for a frozen daemon has nothing running.
            let busy = doomed.into_iter().filter(|it| process::is_alive(**it)).copied();
            return (seen.len(), busy.collect());
        }
        // All are stopped first, so that none goes on to its next step as its child dies.
        for signal in [nix::libc::SIGSTOP, nix::libc::SIGKILL] {
            doomed.iter().for_each(|it| drop(sys::send_signal(**it, signal)));
        }
        // On an older kernel, a command can stop its supervisor.
        left.iter().for_each(|it| drop(sys::send_signal(*it, nix::libc::SIGCONT)));
        std::thread::sleep(Duration::from_millis(5));
    }
}
