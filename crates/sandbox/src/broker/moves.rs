//! Renames and hard links, which can carry a file across a rule.

use std::fs;
use std::path::Path;

use palisade_model::{Access, Rule};
use palisade_profile::{Kind, Ruling};
use rustix::fs::{AtFlags, CWD, FileType, RenameFlags, linkat, renameat_with};
use rustix::io::Errno;

use super::caller::Caller;
use super::calls::At;
use super::target::{Target, through};
use super::{Broker, Outcome, Reply, errno};
use crate::Stillness;

impl Broker {
    pub(super) fn rename(&self, caller: &Caller, from: At, to: At, flags: u32) -> Outcome {
        let flags = RenameFlags::from_bits_retain(flags);
        let (from, mut to) =
            (Target::at(caller, from, false, false)?, Target::at(caller, to, false, false)?);
        from.existing()?;
        let exchanges = flags.contains(RenameFlags::EXCHANGE);
        if from.ends_in_dots || to.ends_in_dots {
            return Err(Errno::BUSY);
        } else if flags.contains(RenameFlags::WHITEOUT) {
            return Err(Errno::PERM);
        } else if flags.contains(RenameFlags::NOREPLACE) && to.found.exists {
            return Err(Errno::EXIST);
        } else if !exchanges {
            to.found.kind = from.found.kind;
        }
        if !exchanges && let Some(reply) = self.replace_git_config(caller, &from, &to) {
            return reply;
        }
        // Or another command could put a secret into the folder after the look at it.
        let moves_a_folder = [&from, &to].iter().any(|it| it.is(FileType::Directory));
        let still = moves_a_folder.then(|| Stillness::keep(&self.terms.ticket.state));
        let mut moves_a_secret = matches!(still, Some(None));
        moves_a_secret |= self.require_move(caller, &from, &to)?;
        if exchanges {
            to.existing()?;
            moves_a_secret |= self.require_move(caller, &to, &from)?;
        }
        let _still = still.filter(|_| !moves_a_secret);
        let _moving = moves_a_secret.then(|| self.interrupt_stillness(&from)).transpose()?;

        let ((from_folder, from_name), (to_folder, to_name)) = (from.entry()?, to.entry()?);
        let rename = || {
            self.keep_moved(caller, &from, &to);
            renameat_with(&from_folder, &from_name, &to_folder, &to_name, flags)
                .map(|()| Reply::Done)
        };
        if exchanges {
            self.keep_moved(caller, &to, &from);
            rename()?;
        } else if from.path() != to.path() {
            self.discarding(caller, &to, rename)?;
        }
        // Another command, or a call that Landlock grants, may have changed it since the check.
        let mut arrived = self.require_contents(caller, to.path(), from.path(), to.path());
        if exchanges {
            arrived = arrived
                .and_then(|_| self.require_contents(caller, from.path(), to.path(), from.path()));
        }
        if arrived.is_err() {
            renameat_with(&to_folder, &to_name, &from_folder, &from_name, flags)?;
        }
        arrived.map(|_| Reply::Done)
    }

    fn interrupt_stillness(&self, moved: &Target) -> Result<Stillness, Errno> {
        Stillness::interrupt(&self.terms.ticket.state).ok_or_else(|| {
            let reason =
                "A hidden file cannot move while a search runs. Try again when that has ended.";
            let ruling = Ruling::denied_by(Rule::fail_closed("search-running", reason));
            let _ = self.enforce_on(Access::Write, &moved.path().to_string_lossy(), &ruling, "");
            Errno::BUSY
        })
    }

    /// To other commands, which have none of this one's approvals.
    fn may_be_hidden(&self, path: &Path) -> bool {
        !self.terms.profile.path(Access::Read, path, Kind::File).permits(&[])
    }

    /// Says whether a hidden file would move.
    fn require_move(&self, caller: &Caller, from: &Target, to: &Target) -> Result<bool, Errno> {
        self.require(caller, Access::Write, from)?;
        self.require(caller, Access::Write, to)?;
        self.require_still_hidden(caller, from, to)?;
        // Under its new name, what is in a folder could be read with no mark.
        if from.found.kind == Kind::Folder
            && !self.office.mark(&self.terms.profile.marks_below(Access::Read, from.path()))
        {
            return Err(Errno::ACCESS);
        }
        self.require_contents(caller, from.path(), from.path(), to.path())
    }

    fn require_still_hidden(
        &self,
        caller: &Caller,
        from: &Target,
        to: &Target,
    ) -> Result<(), Errno> {
        if from.found.kind == Kind::File && self.terms.permits(Access::Read, to.path(), Kind::File)
        {
            self.require(caller, Access::Read, from)?;
        }
        Ok(())
    }

    /// Checks all that lies at `now`, for a move from `from` to `to`. Says whether any is hidden.
    fn require_contents(
        &self,
        caller: &Caller,
        now: &Path,
        from: &Path,
        to: &Path,
    ) -> Result<bool, Errno> {
        let ruled = |path| {
            self.terms.survey(Access::Write, path).denied
                || self.terms.survey(Access::Read, path).denied
        };
        let kind = now.symlink_metadata().map_err(errno)?.file_type();
        let mut holds_a_secret = !kind.is_dir() && self.may_be_hidden(from);
        if kind.is_symlink() && !self.plan.covers(Access::Write, to) {
            self.require_room_for_link(caller, to)?;
        }
        let mut folders = Vec::from_iter(
            (kind.is_dir() && (ruled(from) || ruled(to))).then(std::path::PathBuf::new),
        );
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(now.join(&folder)).map_err(errno)? {
                let (name, kind) = entry
                    .and_then(|it| Ok((folder.join(it.file_name()), it.file_type()?)))
                    .map_err(errno)?;
                let paths = [now, from, to].map(|it| it.join(&name));
                self.require_same_rules(
                    caller,
                    &paths,
                    if kind.is_dir() { Kind::Folder } else { Kind::File },
                )?;
                if kind.is_symlink()
                    && self.has_protected_below(&paths[2])
                    && !self.has_protected_below(&paths[1])
                {
                    self.require_room_for_link(caller, &paths[2])?;
                }
                holds_a_secret = holds_a_secret || !kind.is_dir() && self.may_be_hidden(&paths[1]);
                folders.extend(kind.is_dir().then_some(name));
            }
        }
        Ok(holds_a_secret)
    }

    fn has_protected_below(&self, path: &Path) -> bool {
        self.terms
            .profile
            .write
            .samples_below(path)
            .iter()
            .any(|it| !self.terms.permits(Access::Write, it, Kind::File))
    }

    /// A protected file may travel with its folder only while the same rules protect it.
    fn require_same_rules(
        &self,
        caller: &Caller,
        [now, from, to]: &[std::path::PathBuf; 3],
        kind: Kind,
    ) -> Result<(), Errno> {
        let profile = self.terms.profile;
        let read = profile.path(Access::Read, from, kind);
        if kind == Kind::File
            && !self.terms.accepts(read)
            && self.terms.permits(Access::Read, to, kind)
        {
            return self.enforce(caller, Access::Read, (from, read));
        }
        let (before, after) =
            (profile.path(Access::Write, from, kind), profile.path(Access::Write, to, kind));
        match (self.terms.accepts(before), self.terms.accepts(after)) {
            (true, true) => Ok(()),
            (false, false) if before == after && before.firmness() == 2 => Ok(()),
            (true, false) if self.is_harmless_git_config(after, now, to) => Ok(()),
            (false, true) if self.is_only_git_config(before) && !self.is_own_git_file(from) => {
                Ok(())
            }
            (false, _) => self.enforce(caller, Access::Write, (from, before)),
            (true, false) => self.enforce(caller, Access::Write, (to, after)),
        }
    }

    pub(super) fn link(&self, caller: &Caller, from: At, to: At, flags: AtFlags) -> Outcome {
        let from = Target::at(
            caller,
            from,
            flags.contains(AtFlags::SYMLINK_FOLLOW),
            flags.contains(AtFlags::EMPTY_PATH),
        )?;
        let (file, to) = (from.existing()?, Target::at(caller, to, false, false)?);
        if to.found.exists {
            return Err(Errno::EXIST);
        }
        // The new name would be a way to write the old. Programs take this error as a cue to copy.
        if self.ruling(Access::Write, &from).1.firmness() == 1 && !from.nameless {
            return Err(Errno::XDEV);
        }
        self.require(caller, Access::Write, &from)?;
        self.require(caller, Access::Write, &to)?;
        self.require_still_hidden(caller, &from, &to)?;
        if from.is(FileType::Symlink) {
            self.require_room_for_link(caller, to.path())?;
        }
        let _linking =
            self.may_be_hidden(from.path()).then(|| self.interrupt_stillness(&from)).transpose()?;
        self.keep(caller, &from);
        self.keep(caller, &to);
        let (folder, name) = to.entry()?;
        linkat(CWD, through(file), folder, name, AtFlags::SYMLINK_FOLLOW).map(|()| Reply::Done)
    }
}
