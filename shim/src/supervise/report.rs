//! Telling the daemon what became of a command. Inside a host's own sandbox the daemon is out of
//! reach; the post-tool hook then has the outcome recorded as unconfirmed.

use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use palisade_model::wire::{Reply, Request};
use palisade_model::{Access, Confinement, Finding, Folders, Mode, Outcome, Report, Rule, excerpt};
use palisade_profile::{Ruling, Ticket};
use palisade_sandbox::{Execution, Office, Peers};
use palisade_undo::{Keeper, Kept};
use parking_lot::Mutex;

use super::Job;
use crate::client::{Connection, Error};
use crate::programs::{Launcher, Route, route};

/// The host is waiting meanwhile.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);

/// Refusals shown to the model. `palisade log` has more.
const SHOWN: usize = 5;

pub(crate) struct Reporter {
    job: &'static Job,
    launcher: Option<Launcher>,
    /// With the folder that it keeps things in.
    keeper: Option<(Mutex<Keeper>, File)>,
    /// Findings that count only if the command fails.
    suspicions: Mutex<Vec<Finding>>,
    ticket: &'static Ticket,
    in_host_sandbox: bool,
    peers: Peers,
    daemon: Mutex<Option<Connection>>,
    applied: Mutex<Confinement>,
    findings: Mutex<Vec<Finding>>,
    marks: Mutex<Vec<String>>,
}

impl Reporter {
    pub(super) fn new(job: &'static Job, launcher: Option<Launcher>) -> Self {
        let ticket = &job.ticket;
        let daemon = Connection::open(&ticket.state, PATIENCE);
        // Only a seccomp filter gives this error. A daemon that is merely down opens no network.
        let forbidden = Some(rustix::io::Errno::PERM.raw_os_error());
        let in_host_sandbox =
            matches!(&daemon, Err(Error::Unreachable(error)) if error.raw_os_error() == forbidden);
        Self {
            job,
            launcher: launcher.filter(|_| !in_host_sandbox),
            keeper: (!in_host_sandbox).then(|| keeper(ticket)).flatten(),
            suspicions: Mutex::default(),
            ticket,
            in_host_sandbox,
            peers: if in_host_sandbox { Peers::alone() } else { Peers::join(&ticket.peers) },
            daemon: Mutex::new(daemon.ok()),
            applied: Mutex::default(),
            findings: Mutex::default(),
            marks: Mutex::default(),
        }
    }

    pub(super) fn is_in_host_sandbox(&self) -> bool {
        self.in_host_sandbox
    }

    /// On one connection, which keeps the order. The daemon may be replaced while a command runs.
    fn with_daemon<T>(&self, talk: impl Fn(&mut Connection) -> Result<T, Error>) -> Option<T> {
        let mut daemon = self.daemon.lock();
        let mut answer = daemon.as_mut().map(&talk);
        if let None | Some(Err(Error::Lost(_))) = answer {
            *daemon = Connection::open(&self.ticket.state, PATIENCE).ok();
            answer = daemon.as_mut().map(&talk);
        }
        // A late answer would be taken for the next question's.
        if let Some(Err(Error::Frozen)) = answer {
            *daemon = None;
        }
        answer?.ok()
    }

    pub(super) fn undo_folder(&self) -> Option<BorrowedFd<'_>> {
        self.keeper.as_ref().map(|(_, folder)| folder.as_fd())
    }

    pub(super) fn settle(&self) -> Kept {
        self.keeper().map(|it| it.lock().settle()).unwrap_or_default()
    }

    fn outcome_so_far(&self) -> Outcome {
        let report = if self.ticket.unconfined { Report::Unconfined } else { Report::Confirmed };
        Outcome {
            applied: self.applied.lock().clone(),
            ..Outcome::new(self.ticket.decision, &self.ticket.session, report)
        }
    }

    pub(super) fn started(&self, applied: Confinement) {
        *self.applied.lock() = applied;
        self.with_daemon(|it| it.tell(Request::Started(self.outcome_so_far())));
    }

    /// Returns the refusals to show.
    pub(super) fn ended(&self, exit: Option<i32>, changed: u64) -> Vec<Finding> {
        let suspicions = std::mem::take(&mut *self.suspicions.lock());
        suspicions.into_iter().filter(|_| exit != Some(0)).for_each(|it| self.note(it));
        self.report(&Outcome { exit, changed, ..self.outcome_so_far() })
    }

    pub(super) fn not_run(&self, exit: Option<i32>, why: &str) -> Vec<Finding> {
        self.report(&Outcome {
            confinement: Report::NotRun,
            exit,
            error: Some(why.into()),
            ..self.outcome_so_far()
        })
    }

    fn report(&self, outcome: &Outcome) -> Vec<Finding> {
        // The daemon adds what its proxy refused.
        let mut findings = match self.with_daemon(|it| it.ask(Request::Ended(outcome.clone()))) {
            Some(Reply::Refused(findings)) => findings,
            _ => Vec::new(),
        };
        findings.extend(
            self.findings
                .lock()
                .iter()
                .filter(|it| !findings.contains(it))
                .cloned()
                .collect::<Vec<_>>(),
        );
        findings.into_iter().filter(|it| it.mode == Mode::Enforce).take(SHOWN).collect()
    }
}

impl Office for Reporter {
    fn note(&self, finding: Finding) {
        if finding.target.starts_with("/proc/")
            && ["/uid_map", "/gid_map", "/setgroups"].iter().any(|it| finding.target.ends_with(it))
        {
            let reason = "A confined command cannot set up a sandbox of its own. Give Chromium --no-sandbox.";
            let rules = vec![Rule::fail_closed("nested-sandbox", reason)];
            return self.note_on_failure(Finding {
                target: "a user namespace's id map".into(),
                rules,
                ..finding
            });
        }
        let finding = Finding { program: self.ticket.program.clone(), ..finding };
        let mut findings = self.findings.lock();
        if !is_routine(&finding) && finding.room_after(&findings, &self.ticket.home) > 0 {
            findings.push(finding.clone());
            drop(findings);
            self.with_daemon(|it| {
                it.tell(Request::Refused { origin: self.ticket.origin(), finding: finding.clone() })
            });
        }
    }

    fn mark(&self, marks: &[String]) -> bool {
        if marks.is_empty() {
            return true;
        }
        let mut set = self.marks.lock();
        let new = Vec::from_iter(marks.iter().filter(|it| !set.contains(it)).cloned());
        // Out of the daemon's reach, its post-tool hook sets every mark that the command could.
        let request = || Request::Mark { origin: self.ticket.origin(), marks: new.clone() };
        let is_set = new.is_empty()
            || self.in_host_sandbox
            || matches!(self.with_daemon(|it| it.ask(request())), Some(Reply::Done));
        set.extend(new.iter().filter(|_| is_set).cloned());
        is_set
    }

    fn may_connect(&self, address: SocketAddr) -> bool {
        let answer = self
            .with_daemon(|it| it.ask(Request::Connect { origin: self.ticket.origin(), address }));
        matches!(answer, Some(Reply::Done))
    }

    fn peers(&self) -> &Peers {
        &self.peers
    }

    fn note_on_failure(&self, finding: Finding) {
        let mut suspicions = self.suspicions.lock();
        if suspicions.len() < SHOWN && !suspicions.contains(&finding) {
            suspicions.push(finding);
        }
    }

    fn keeper(&self) -> Option<&Mutex<Keeper>> {
        self.keeper.as_ref().map(|(keeper, _)| keeper)
    }

    fn divert(&self, execution: &Execution<'_>) -> io::Result<Option<OwnedFd>> {
        let Some(launcher) = &self.launcher else {
            return if self.ticket.holder().is_some() {
                Err(io::ErrorKind::PermissionDenied.into())
            } else {
                Ok(None)
            };
        };
        match route(self.job, execution) {
            Route::Here => Ok(None),
            Route::Withheld(word) => {
                let reason = format!(
                    "It ran without its own grants, since `{}` could pass them on.",
                    excerpt(&word, 80)
                );
                let ruling = Ruling::denied_by(Rule::fail_closed("grants-withheld", reason));
                let findings = ruling.findings(
                    Access::Inherit,
                    &format!("the grants of {}", execution.path.display()),
                );
                findings.into_iter().for_each(|it| self.note_on_failure(it));
                Ok(None)
            }
            Route::Granted(program, file) => {
                launcher.launch(Some(program), file, execution).map(Some)
            }
            Route::Ordinary => launcher.launch(None, execution.path.clone(), execution).map(Some),
        }
    }
}

fn keeper(ticket: &Ticket) -> Option<(Mutex<Keeper>, File)> {
    ticket.project.as_ref()?;
    let open = || File::open(&ticket.undo);
    let folder = open().or_else(|_| fs::create_dir_all(&ticket.undo).and_then(|()| open())).ok()?;
    let ignores =
        Folders::from_env().map(|it| it.config.with_file_name("git/ignore")).unwrap_or_default();
    let roots = ticket.roots().map(Into::into).collect();
    Some((
        Mutex::new(Keeper::new(ticket.undo.join(ticket.decision.to_string()), roots, &ignores)),
        folder,
    ))
}

/// What programs try in passing and do as well without. It would bury the refusals that matter.
fn is_routine(Finding { access, target, .. }: &Finding) -> bool {
    match access {
        Access::Write => target.contains("/__pycache__") || target.starts_with("/proc/"),
        Access::ConnectSocket => {
            ["/run/nscd/", "/run/systemd/userdb/", "/run/systemd/resolve/", "/var/lib/sss/"]
                .iter()
                .any(|it| target.starts_with(it))
        }
        _ => false,
    }
}
