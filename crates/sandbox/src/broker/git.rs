//! Git must write the very files that could redirect it. Where the built-in rule alone protects
//! one, the broker reads what is to be written, and writes a harmless version itself.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use palisade_model::{Access, Layer, Rule, rule_id};
use palisade_profile::{Disk, FileSystem, Kind, Ruling, resolve};
use rustix::fs::{
    AtFlags, FileType, MemfdFlags, Mode, OFlags, memfd_create, openat, renameat, unlinkat,
};
use rustix::io::Errno;

use super::caller::Caller;
use super::target::{Target, open_exactly, through};
use super::{Broker, Outcome, Reply, errno, git_config};

/// The rule on git's config protects this name too, so that no command can open a draft.
const DRAFT: &str = "config.new";
const CONFIG_BYTES: u64 = 1 << 20;
const MOST_PENDING: usize = 16;

/// A protected file that git writes in place. It gets a file in memory instead.
pub(super) struct Pending {
    path: PathBuf,
    written: File,
    /// What it must come to hold, and its mode. `None` for a `.git` or `commondir` file.
    original: Option<(String, Mode)>,
}

impl Broker {
    pub(super) fn is_only_git_config(&self, ruling: &Ruling) -> bool {
        matches!(&ruling.enforced.rules[..], [rule] if rule.id == rule_id::PROTECT_GIT_CONFIG && rule.layer == Layer::Builtin)
    }

    /// One of the files that make the project's own repository.
    pub(super) fn is_own_git_file(&self, path: &Path) -> bool {
        let own = self.terms.ticket.project.as_ref().map(|it| Path::new(it).join(".git"));
        let is_named = |it: &Path| {
            self.terms.profile.write.patterns.iter().any(|pattern| it == Path::new(&pattern.base))
        };
        own.as_deref() == Some(path) || path.parent().is_some_and(is_named)
    }

    /// A nested repository or worktree may be deleted; the project's own, once that is approved.
    pub(super) fn may_delete_git_file(&self, target: &Target) -> bool {
        let (_, ruling) = self.ruling(Access::Write, target);
        let approved = self
            .terms
            .ticket
            .approved
            .iter()
            .any(|it| it.id == rule_id::ASK_REMOVE_PROJECT && it.layer == Layer::Builtin);
        (approved
            && ruling.firmness() == 2
            && ruling.enforced.rules.iter().all(|it| it.id.starts_with("protect-")))
            || (self.is_only_git_config(ruling) && !self.is_own_git_file(target.path()))
    }

    fn dangerous_setting(&self, old: &str, new: &str, config: &Path) -> Option<String> {
        git_config::dangerous_change(old, new, |folder| {
            let found = resolve(&Disk, &config.with_file_name(folder), true);
            found.links.is_empty() && self.terms.permits_inside(Access::Write, &found.path)
        })
    }

    /// Whether the file at `now` may arrive at `to` inside a folder that is moved.
    pub(super) fn is_harmless_git_config(&self, ruling: &Ruling, now: &Path, to: &Path) -> bool {
        use std::os::unix::fs::MetadataExt;
        let has_one_name = now.symlink_metadata().is_ok_and(|it| it.is_file() && it.nlink() == 1);
        let Some(text) = Disk
            .text(now)
            .filter(|_| has_one_name && self.is_only_git_config(ruling) && is_config(to))
        else {
            return false;
        };
        // A fresh copy, in case a descriptor is still open on it.
        self.dangerous_setting("", &text, to).is_none()
            && write_afresh(now, text.as_bytes(), Mode::from_raw_mode(0o644)).is_ok()
    }

    /// Git writes `config.lock`, then renames it.
    pub(super) fn replace_git_config(
        &self,
        caller: &Caller,
        from: &Target,
        to: &Target,
    ) -> Option<Outcome> {
        let (_, ruling) = self.ruling(Access::Write, to);
        let (file, stat) = from.node.as_ref().filter(|_| from.is(FileType::RegularFile))?;
        let replace = || {
            self.require(caller, Access::Write, from)?;
            self.require(caller, Access::Read, from)?;
            let mut new = String::new();
            File::open(through(file))
                .and_then(|it| it.take(CONFIG_BYTES).read_to_string(&mut new))
                .map_err(errno)?;
            if let Some(key) =
                self.dangerous_setting(&Disk.text(to.path()).unwrap_or_default(), &new, to.path())
            {
                let advice =
                    format!(" `{}` is not known to be one.", palisade_model::excerpt(&key, 80));
                self.enforce_on(Access::Write, &to.path().to_string_lossy(), ruling, &advice)?;
            }
            write_afresh(to.path(), new.as_bytes(), Mode::from_raw_mode(stat.st_mode))?;
            let (folder, name) = from.entry()?;
            unlinkat(folder, name, AtFlags::empty()).map(|()| Reply::Done)
        };
        (self.is_only_git_config(ruling) && is_config(to.path())).then(replace)
    }

    pub(super) fn open_in_memory(
        &self,
        caller: &Caller,
        target: &Target,
        flags: OFlags,
        mode: Mode,
    ) -> Option<Outcome> {
        let path = target.path();
        let is_link = path.ends_with(".git") || path.ends_with("commondir");
        let open = |original: Option<String>| {
            self.adopt_umask(caller)?;
            let written = File::from(memfd_create("git", MemfdFlags::CLOEXEC)?);
            let file: OwnedFd = written.try_clone().map_err(errno)?.into();
            let mut pending = self.pending.lock();
            if pending.len() == MOST_PENDING {
                pending.remove(0);
            }
            pending.push(Pending {
                path: path.into(),
                written,
                original: original.map(|it| (it, mode)),
            });
            Ok(Reply::File { file, close_on_exec: flags.contains(OFlags::CLOEXEC) })
        };
        let offered = || {
            self.is_only_git_config(self.ruling(Access::Write, target).1)
                && !self.is_own_git_file(path)
        };
        if is_link {
            return (offered() && caller.is_git()).then(|| open(None));
        }
        let is_refused = !target.found.exists && !self.is_writable(target) && caller.is_git();
        is_refused.then(|| self.original_text(target))?.map(|it| open(Some(it)))
    }

    /// A git that holds a credential must not take orders from a config that a command wrote. It
    /// gets a copy, which cannot change after the check.
    pub(super) fn open_untrusted_git_config(
        &self,
        caller: &Caller,
        target: &Target,
        flags: OFlags,
    ) -> Option<Outcome> {
        self.terms.ticket.holder()?;
        let named =
            is_config(target.path()) || target.found.links.iter().any(|(_, it)| is_config(it));
        let (file, stat) =
            target.node.as_ref().filter(|_| named && !target.is(FileType::Directory))?;
        let open = || {
            let text = Disk.text(&through(file)).ok_or(Errno::ACCESS)?;
            if let Some(key) = self.dangerous_setting("", &text, target.path()) {
                let reason = format!(
                    "Any command can write this config, and its `{key}` could pass a credential on."
                );
                let ruling = Ruling::denied_by(Rule::fail_closed("untrusted-git-config", reason));
                self.enforce_on(Access::Read, &target.path().to_string_lossy(), &ruling, "")?;
            }
            let copy = File::from(memfd_create("config", MemfdFlags::CLOEXEC)?);
            copy.write_all_at(text.as_bytes(), 0).map_err(errno)?;
            rustix::fs::fchmod(&copy, Mode::from_raw_mode(stat.st_mode))?;
            Ok(Reply::File { file: copy.into(), close_on_exec: flags.contains(OFlags::CLOEXEC) })
        };
        let writable =
            self.terms.profile.is_within_reach(&target.found, &self.terms.ticket.approved);
        (writable && caller.is_git()).then(open)
    }

    /// Git always makes another brokered call before it relies on such a file.
    pub(super) fn settle_git_files(&self) {
        self.pending.lock().retain(|Pending { path, written, original }| {
            if let Some((text, mode)) = original {
                return self.awaits_copy(path, written, text, *mode);
            }
            let mut bytes = [0; 4096];
            let length = written.read_at(&mut bytes, 0).unwrap_or(0);
            let Some(line) =
                str::from_utf8(&bytes[..length]).ok().and_then(|it| it.strip_suffix('\n'))
            else {
                return true;
            };
            if self.points_to_protected_repository(path, line) {
                let _ = write_afresh(path, &bytes[..length], Mode::from_raw_mode(0o644));
            } else {
                let ruling = self.terms.profile.path(Access::Write, path, Kind::File);
                let _ = self.enforce_on(
                    Access::Write,
                    &path.to_string_lossy(),
                    ruling,
                    " This would point git at an unprotected folder.",
                );
            }
            false
        });
    }

    fn points_to_protected_repository(&self, path: &Path, line: &str) -> bool {
        if path.ends_with("commondir") {
            return line == "../..";
        }
        let Some(folder) =
            line.strip_prefix("gitdir: ").filter(|it| !it.contains(char::is_control))
        else {
            return false;
        };
        let found = resolve(&Disk, &path.with_file_name(folder), true);
        let protected = |name| {
            self.terms
                .profile
                .path(Access::Write, &found.path.join(name), Kind::File)
                .is_forbidden()
        };
        let planted =
            found.links.iter().any(|(link, _)| self.terms.permits(Access::Write, link, Kind::File));
        !planted && protected("config") && protected("commondir")
    }
}

/// How the user finishes what git began, when it could not write `path`.
pub(super) fn checkout_advice(caller: &Caller, path: &Path) -> String {
    let line = std::fs::read(format!("/proc/{}/cmdline", caller.thread)).unwrap_or_default();
    let runs = |words: &[&str]| {
        line.split(|it| *it == 0).any(|it| words.iter().any(|word| it == word.as_bytes()))
    };
    if runs(&["clone"]) {
        advice(&format!("`git -C {} checkout -f HEAD`", word(top_of(path))))
    } else if runs(&["merge", "pull", "rebase", "cherry-pick", "revert"]) {
        advice("`palisade undo` if files changed, then the same git command,")
    } else if runs(&["--no-recurse-submodules"]) && runs(&["reset"]) {
        // That is how `git worktree add` checks out, and it takes the folder away after a failure.
        advice("the `git worktree add` again, for the branch that now exists,")
    } else {
        restore_advice(path)
    }
}

pub(super) fn restore_advice(path: &Path) -> String {
    let (top, file) = (word(top_of(path)), word(path));
    advice(&format!("`git -C {top} checkout -- {file} || git -C {top} clean -f -- {file}`"))
}

fn advice(step: &str) -> String {
    format!(" Git left this file as it was. To finish, the user runs {step} outside the agent.")
}

fn top_of(path: &Path) -> &Path {
    path.ancestors().find(|it| it.join(".git").exists()).unwrap_or(path)
}

fn word(path: &Path) -> String {
    palisade_model::shell_word(&path.to_string_lossy())
}

fn is_config(path: &Path) -> bool {
    path.ends_with("config") || path.ends_with("config.worktree")
}

/// Writes a new file, on which no command can have a descriptor.
fn write_afresh(path: &Path, contents: &[u8], mode: Mode) -> Result<(), Errno> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let folder = open_exactly(folder, OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?;
    // Beside a `.git` file a draft would be unprotected, and litter.
    let draft = if name == ".git" { name } else { DRAFT.as_ref() };
    let _ = unlinkat(&folder, draft, AtFlags::empty());
    let file = openat(
        &folder,
        draft,
        OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
        mode,
    )?;
    File::from(file).write_all(contents).map_err(errno)?;
    renameat(&folder, draft, &folder, name)
}
