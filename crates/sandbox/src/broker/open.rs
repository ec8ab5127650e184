//! Opening and truncating.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use palisade_model::Access;
use palisade_profile::Kind;
use rustix::fs::{FileType, Mode, OFlags, ftruncate};
use rustix::io::Errno;

use super::caller::Caller;
use super::calls::At;
use super::target::{Target, open_exactly, through};
use super::{Broker, Outcome, Reply};
use crate::process;

/// `open` ignores flags that it does not know, and `openat2` refuses them.
const KNOWN_FLAGS: u32 = 0o37777703;

impl Broker {
    pub(super) fn open(
        &'static self,
        caller: &Caller,
        at: At,
        flags: OFlags,
        mode: Mode,
    ) -> Outcome {
        if flags.contains(OFlags::PATH) {
            return Ok(Reply::Proceed);
        }
        let access = flags & OFlags::ACCMODE;
        let reads = access != OFlags::WRONLY;
        let (temporary, exclusive) =
            (flags.contains(OFlags::TMPFILE), flags.contains(OFlags::CREATE | OFlags::EXCL));
        // The flags are in registers, so these cannot change under us. Landlock before ABI 3
        // would let an open that is not for writing truncate.
        let may_proceed = !(reads && self.plan.brokers_reads
            || ![OFlags::WRONLY, OFlags::RDWR].contains(&access) && flags.contains(OFlags::TRUNC));

        let target =
            match Target::at(caller, at, !exclusive && !flags.contains(OFlags::NOFOLLOW), false) {
                Err(_) if may_proceed => return Ok(Reply::Proceed),
                found => found?,
            };
        let creates = !target.found.exists && flags.contains(OFlags::CREATE);
        let writes = creates || access != OFlags::RDONLY || flags.contains(OFlags::TRUNC);
        let is_folder = target.found.kind == Kind::Folder;
        match target.found.exists {
            true if exclusive => return Err(Errno::EXIST),
            true if target.is(FileType::Symlink) => return Err(Errno::LOOP),
            true if is_folder && writes && !temporary => return Err(Errno::ISDIR),
            true if !is_folder && (target.ends_in_slash || temporary) => return Err(Errno::NOTDIR),
            false if !creates => return Err(Errno::NOENT),
            false if target.ends_in_slash => return Err(Errno::ISDIR),
            _ => {}
        }

        if writes && let Some(reply) = self.open_in_memory(caller, &target, flags, mode) {
            return reply;
        }
        // Folders can always be listed.
        let wanted = [(writes, Access::Write), (reads && !is_folder, Access::Read)];
        for (_, access) in
            wanted.iter().filter(|(wanted, access)| *wanted && !self.is_held(*access, &target))
        {
            // The command may read back a hidden file that it makes itself.
            if *access == Access::Write || !(creates || self.may_compare(caller, &target)) {
                self.require(caller, *access, &target)?;
            }
        }
        if !writes && let Some(reply) = self.open_untrusted_git_config(caller, &target, flags) {
            return reply;
        }
        if writes && !temporary && (creates || target.is(FileType::RegularFile)) {
            self.keep(caller, &target);
        }
        if target.is(FileType::Fifo) {
            self.end_abandoned_waits();
        }
        if is_folder
            && !writes
            && self.plan.search.is_some()
            && !self.plan.covers(Access::Read, &target.path().join("\0"))
        {
            return self.open_for(caller, target, flags, Mode::empty()).map(|reply| match reply {
                Reply::File { file, close_on_exec } => {
                    self.hand_over_watched(caller, file, close_on_exec)
                }
                other => other,
            });
        }
        let granted = wanted
            .iter()
            .all(|(wanted, access)| !wanted || self.plan.covers(*access, target.path()));
        if may_proceed && granted && !target.nameless {
            return Ok(Reply::Proceed);
        }
        if creates || temporary {
            self.adopt_umask(caller)?;
        }
        self.open_for(
            caller,
            target,
            flags,
            if creates || temporary { mode } else { Mode::empty() },
        )
    }

    pub(super) fn truncate(&self, caller: &Caller, at: At, length: u64) -> Outcome {
        let target = Target::at(caller, at, true, false)?;
        let file = target.existing()?;
        self.require(caller, Access::Write, &target)?;
        self.keep(caller, &target);
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        ftruncate(rustix::fs::open(through(file), flags, Mode::empty())?, length)
            .map(|()| Reply::Done)
    }

    fn open_for(
        &'static self,
        caller: &Caller,
        target: Target,
        flags: OFlags,
        mode: Mode,
    ) -> Outcome {
        let close_on_exec = flags.contains(OFlags::CLOEXEC);
        let flags =
            OFlags::from_bits_retain(flags.bits() & KNOWN_FLAGS) | OFlags::NOCTTY | OFlags::CLOEXEC;
        let waits = target.is(FileType::Fifo) && !flags.contains(OFlags::NONBLOCK);
        let may_block = target.is(FileType::CharacterDevice) && !target.path().ends_with("null");
        let terminal =
            (target.path().as_os_str() == "/dev/tty").then(|| terminal_of(caller)).transpose()?;
        let is_terminal = |fd: &OwnedFd| std::io::IsTerminal::is_terminal(fd);
        let inherited = terminal
            .as_ref()
            .and_then(|_| (0..3).filter_map(|it| caller.duplicate(it).ok()).find(is_terminal));
        let open = move || {
            let file = match (&terminal, &target.node) {
                (Some(terminal), _) => {
                    rustix::fs::open(through(terminal), flags - OFlags::NOFOLLOW, mode)
                }
                // A pseudo-terminal's master finds its file system by the path that it was opened by.
                (_, Some((fd, _))) if !target.path().ends_with("ptmx") => {
                    let created = if flags.contains(OFlags::TMPFILE) {
                        OFlags::empty()
                    } else {
                        OFlags::CREATE
                    };
                    rustix::fs::open(
                        through(fd),
                        flags.difference(OFlags::NOFOLLOW | created),
                        mode,
                    )
                }
                _ => open_exactly(target.path(), flags, mode),
            };
            // After `su`, a terminal opens only by way of a descriptor that is open on it.
            let file =
                file.or_else(|error| inherited.filter(|_| error == Errno::ACCESS).ok_or(error));
            Ok(Reply::File { file: file?, close_on_exec })
        };
        if waits || may_block { self.later(caller, waits, open) } else { open() }
    }
}

/// `/dev/tty` is another device to each process.
fn terminal_of(caller: &Caller) -> Result<OwnedFd, Errno> {
    let device = u64::from(process::terminal(caller.thread).ok_or(Errno::NXIO)?);
    let named = PathBuf::from(format!("/dev/pts/{}", rustix::fs::minor(device)));
    let is_it = |fd: &OwnedFd| {
        let stat = rustix::fs::fstat(fd);
        stat.is_ok_and(|it| {
            it.st_rdev == device && FileType::from_raw_mode(it.st_mode).is_char_device()
        })
    };
    let candidates = [named].into_iter().chain((0..3).map(|it| caller.link_to(it)));
    let mut held = candidates
        .filter_map(|it| rustix::fs::open(it, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok());
    held.find(is_it).ok_or(Errno::NXIO)
}
