//! In which call a program is to run.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use palisade_model::Access;
use palisade_profile::{Disk, Resolved, program_files, resolve};
use palisade_sandbox::Execution;

use super::vet;
use crate::supervise::Job;

/// Programs that run what a project tells them to, so nothing that they start gets their grants.
const RUNNERS: &str = "npm npx pnpm yarn bun deno pip pip3 uv poetry pipenv tox cargo go make \
    cmake ninja just mvn gradle bundle composer terraform tofu gh";

pub(crate) enum Route {
    Here,
    /// Here, though it has grants, because of this argument.
    Withheld(String),
    /// As a call with this program's grants, from this file.
    Granted(String, PathBuf),
    /// As a call with no grants.
    Ordinary,
}

pub(super) fn is_among(name: &str, names: &str) -> bool {
    names.split_whitespace().any(|it| it == name)
}

/// Whether a file is the project's, or one that a command can write.
pub(super) fn is_the_agents(job: &Job, found: &Resolved) -> bool {
    let Job { profile, ticket, .. } = job.outermost();
    profile.is_within_reach(found, &ticket.approved)
        || ticket.roots().any(|it| found.path.starts_with(it))
}

pub(super) fn is_hidden(job: &Job, found: &Resolved) -> bool {
    let Job { profile, ticket, .. } = job.outermost();
    found.exists && !profile.resolved(Access::Read, found).1.permits(&ticket.approved)
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    identity(a).is_some_and(|it| Some(it) == identity(b))
}

/// The user's own program `name`, if that is what is being executed.
fn genuine(job: &Job, name: &str, execution: &Execution<'_>) -> Option<PathBuf> {
    let files =
        program_files(name, &env::var_os("PATH")?).into_iter().map(|it| resolve(&Disk, &it, true));
    files
        .filter(|it| !is_the_agents(job, it))
        .map(|it| it.path)
        .find(|it| is_same_file(it, &execution.file.path))
}

pub(crate) fn route(job: &Job, execution: &Execution<'_>) -> Route {
    let name = execution.path.file_name().unwrap_or_default().to_string_lossy();
    let holder = job.ticket.holder();
    if holder.is_some() && execution.first {
        return Route::Here;
    }
    // As git's credential helper, gh does what its own rules forbid.
    let is_helper = holder.is_some_and(|it| it.starts_with("git") && name == "gh");
    let has_grants =
        job.profile.programs.iter().any(|it| *it == name) && holder != Some(&name) && !is_helper;
    if let Some(file) = has_grants.then(|| genuine(job, &name, execution)).flatten() {
        return match (vet::objection(job, &name, execution), holder) {
            (None, _) => Route::Granted(name.into(), file),
            (Some(_), Some(holder)) if holder.starts_with("git") && name == "git" => Route::Here,
            (Some(_), Some(_)) => Route::Ordinary,
            (Some(vet::Objection::Argument(word)), None) => Route::Withheld(word),
            (Some(vet::Objection::NeedsNone), None) => Route::Here,
        };
    }
    match holder {
        Some(holder) if !inherits(job, holder, &name, execution) => Route::Ordinary,
        _ => Route::Here,
    }
}

/// Whether a program that `holder` starts is part of it, and so keeps its grants.
fn inherits(job: &Job, holder: &str, name: &str, execution: &Execution<'_>) -> bool {
    let shim = crate::client::sibling("palisade-shim").unwrap_or_default();
    if execution.file.links.is_empty() && execution.file.path == shim {
        return true;
    }
    let runs_the_agents_script = || {
        let mut arguments = execution.words.iter().skip(1).map(|it| it.to_string_lossy());
        let takes_code =
            |it: &str| it.starts_with('-') && !it.starts_with("--") && it.ends_with(['c', 'e']);
        let script = arguments
            .find(|it| !it.starts_with('-') || takes_code(it))
            .filter(|it| !takes_code(it));
        script.is_some_and(|it| {
            let found = resolve(&Disk, &execution.cwd.join(&*it), true);
            found.exists && is_the_agents(job, &found)
        })
    };
    let is_interpreter = palisade_profile::is_interpreter(name);
    let runs_the_project = match is_among(holder, RUNNERS) {
        true => execution.forked,
        false => is_among(name, RUNNERS) && !(holder.starts_with("git") && name == "gh"),
    };
    !(is_the_agents(job, execution.file)
        || runs_the_project
        || is_interpreter && runs_the_agents_script())
}
