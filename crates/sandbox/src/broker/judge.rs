//! Looking a target up in the Profile, and saying what was refused.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use palisade_model::{Access, rule_id};
use palisade_profile::{Kind, Ruling};
use rustix::fs::Access as Permission;
use rustix::io::Errno;

use super::Broker;
use super::caller::Caller;
use super::target::Target;

/// A ruling, and the path that it is for.
pub(super) type Judged<'a> = (&'a Path, &'a Ruling);

impl Broker {
    pub(super) fn ruling<'a>(&'a self, access: Access, target: &'a Target) -> Judged<'a> {
        let judged = self.terms.profile.resolved(access, &target.found);
        // Another name for a guarded file is as guarded.
        let Some((_, stat)) = target.node.as_ref().filter(|(_, it)| it.st_nlink > 1) else {
            return judged;
        };
        let is_same = |path: &&Path| {
            path.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (stat.st_dev, stat.st_ino))
        };
        let twins = self.terms.ticket.found.linked.iter().map(AsRef::as_ref).filter(is_same);
        let mut rulings = twins.map(|it| (it, self.terms.profile.path(access, it, Kind::File)));
        rulings.find(|(_, it)| !self.terms.accepts(it)).unwrap_or(judged)
    }

    pub(super) fn is_writable(&self, target: &Target) -> bool {
        self.terms.accepts(self.ruling(Access::Write, target).1)
    }

    pub(super) fn is_held(&self, access: Access, target: &Target) -> bool {
        let file = target.node.as_ref().map(|(_, it)| (it.st_dev, it.st_ino));
        self.plan.held.iter().any(|it| Some(it.file) == file && it.accesses.contains(&access))
    }

    pub(super) fn require(
        &self,
        caller: &Caller,
        access: Access,
        target: &Target,
    ) -> Result<(), Errno> {
        let judged @ (_, ruling) = self.ruling(access, target);
        if self.terms.accepts(ruling) && !ruling.is_watched() {
            return Ok(());
        }
        // A deleted secret is still one. Otherwise a file with no name is the holder's own.
        if target.nameless && (access == Access::Write || !ruling.is_forbidden()) {
            return Ok(());
        }
        // What would have failed anyway is no refusal of Palisade's.
        let (path, needed) = match (target.found.exists, access) {
            (true, Access::Write) => (target.path(), Permission::EXISTS),
            (true, _) => (target.path(), Permission::READ_OK),
            (false, Access::Write) => {
                (target.path().parent().unwrap_or(target.path()), Permission::WRITE_OK)
            }
            (false, _) => {
                return if self.terms.accepts(ruling) { Ok(()) } else { Err(Errno::ACCESS) };
            }
        };
        if !target.nameless && !self.terms.accepts(ruling) {
            rustix::fs::access(path, needed)?;
        }
        self.enforce(caller, access, judged)
    }

    /// Notes all that is not plainly allowed, and fails if it is refused.
    pub(super) fn enforce(
        &self,
        caller: &Caller,
        access: Access,
        (path, ruling): Judged<'_>,
    ) -> Result<(), Errno> {
        let checks_out =
            access == Access::Write && ruling.is_forbidden() && !path.iter().any(|it| it == ".git");
        let advice =
            (checks_out && caller.is_git()).then(|| super::git::checkout_advice(caller, path));
        let is_credential =
            ruling.enforced.rules.iter().any(|it| it.id == rule_id::HIDE_CREDENTIALS)
                && access == Access::Read
                || !self.terms.accepts(ruling) && path.ends_with("docker.sock");
        let advice = advice.or_else(|| is_credential.then(|| self.preset_advice(caller)).flatten());
        self.enforce_on(
            access,
            &path.to_string_lossy(),
            ruling,
            advice.as_deref().unwrap_or_default(),
        )
    }

    fn preset_advice(&self, caller: &Caller) -> Option<String> {
        let name = crate::process::status(caller.process(), "Name:")?;
        let program = name.split(' ').next()?;
        let preset = palisade_profile::preset_for(program)?;
        let has_grants = self.terms.profile.programs.iter().any(|it| it == program);
        (!has_grants)
            .then(|| format!(" `palisade allow preset {preset}` gives it to that program alone."))
    }

    pub(super) fn enforce_on(
        &self,
        access: Access,
        target: &str,
        ruling: &Ruling,
        advice: &str,
    ) -> Result<(), Errno> {
        let accepted = self.terms.accepts(ruling);
        for mut finding in ruling.findings(access, target) {
            let enforced = finding.mode == palisade_model::Mode::Enforce;
            if let Some(rule) = finding.rules.last_mut().filter(|_| enforced) {
                rule.reason += advice;
            }
            if !(enforced && accepted) {
                self.office.note(finding);
            }
        }
        if accepted && self.office.mark(&ruling.marks) { Ok(()) } else { Err(Errno::ACCESS) }
    }
}
