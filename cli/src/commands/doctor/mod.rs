mod hosts;
mod production;

use std::collections::BTreeMap;
use std::process::Command;

use palisade_ledger::Pins;
use palisade_model::wire::Status;
use palisade_model::{CheckStatus, Confinement, Examination, Folders, Mode, Printable, excerpt};
use palisade_sandbox::{Brokerage, Kernel};
use palisade_shim::client;
use serde::Serialize;
use serde_json::json;

pub(super) use self::hosts::examine_hosts;
use self::production::production_checks;
use crate::failure::{Done, Exit};
use crate::output::Output;

#[derive(Serialize)]
pub(super) struct Check {
    pub(super) name: &'static str,
    status: CheckStatus,
    pub(super) detail: String,
    #[serde(skip)]
    exit: Exit,
}

fn ok(name: &'static str, detail: impl ToString) -> Check {
    Check { name, status: CheckStatus::Ok, detail: detail.to_string(), exit: Exit::Success }
}

fn warn(name: &'static str, detail: impl ToString) -> Check {
    Check { status: CheckStatus::Warn, ..ok(name, detail) }
}

fn fail(name: &'static str, exit: Exit, detail: impl ToString) -> Check {
    Check { status: CheckStatus::Fail, exit, ..ok(name, detail) }
}

pub(super) fn doctor(folders: &Folders, production: bool, output: Output) -> Done {
    let status = super::status::of_daemon(folders);
    let (kernel, found, mut checks) = examine(folders, status.as_deref());
    checks.extend(hosts::version_checks(&examine_hosts(folders).unwrap_or_default()));
    let (unrecorded, more) = audit(folders);
    checks.extend(more);
    let last_sync = status.iter().filter_map(|it| it.fleet.as_ref()?.error.as_ref());
    checks.extend(last_sync.map(|it| warn("fleet", format_args!("the last sync failed: {it}"))));

    if production {
        checks.extend(production_checks(folders, status.as_deref().ok(), &found));
    }
    let exit =
        checks.iter().map(|it| it.exit).find(|it| *it != Exit::Success).unwrap_or(Exit::Success);
    let width = checks.iter().map(|it| it.name.len()).fold(7, usize::max);
    let lines: Vec<String> = checks
        .iter()
        .map(|it| format!("{:<4}  {:<width$} {}", it.status.name(), it.name, Printable(&it.detail)))
        .collect();
    let value = json!({
        "ok": exit == Exit::Success,
        "landlock_abi": kernel.landlock_abi,
        "broker": kernel.broker > Brokerage::None,
        "protections": found.protections,
        "missing": found.missing,
        "hooks": found.hooks,
        "unrecorded_sessions": unrecorded,
        "checks": checks,
    });
    output.result(&value, lines.join("\n"))?;
    Ok(exit as i32)
}

fn for_fleet(checks: Vec<Check>) -> Vec<palisade_model::Check> {
    let each = |Check { name, status, detail, .. }| palisade_model::Check {
        name: name.into(),
        status,
        detail: excerpt(&detail, 500),
    };
    checks.into_iter().map(each).collect()
}

pub(super) fn examine_for_fleet(folders: &Folders, status: &Status) -> Examination {
    let (_, found, mut checks) = examine(folders, Ok(status));
    // The daemon is in no project.
    checks
        .iter_mut()
        .filter(|it| it.name == "policy" && it.status == CheckStatus::Ok)
        .for_each(|it| it.detail = "enforced".into());
    Examination { checks: for_fleet(checks), ..found }
}

pub(super) fn audit_for_fleet(folders: &Folders) -> Examination {
    // A failure raises an alert, so it must not come of a write that was under way.
    let (unrecorded_sessions, checks) = Some(audit(folders))
        .filter(|(_, it)| it.iter().all(|it| it.exit == Exit::Success))
        .unwrap_or_else(|| audit(folders));
    Examination { unrecorded_sessions, checks: for_fleet(checks), ..Examination::default() }
}

fn examine(
    folders: &Folders,
    status: Result<&Status, &client::Error>,
) -> (Kernel, Examination, Vec<Check>) {
    let pack = status.ok().and_then(|it| it.fleet.as_ref()?.pack.as_ref());
    let config = palisade_agentd::read_user_layer(folders)
        .ok()
        .and_then(|it| palisade_policy::Config::parse(&it.config?).ok());
    let kernel = Kernel::probe_fully(config.filter(|_| pack.is_none()).unwrap_or_default().kernel);
    let confinement = Confinement::of(|it| kernel.gives(it));
    let mut checks = kernel_checks(kernel, &confinement);
    let required = pack.iter().filter(|it| it.mode == Mode::Enforce).flat_map(|it| &it.require);
    checks.extend(required.filter(|it| confinement.missing.contains(it)).map(|it| {
        fail(
            "fleet",
            Exit::Missing,
            format_args!(
                "no command runs: the pack requires {}, which this kernel lacks",
                it.describe().0
            ),
        )
    }));
    checks.push(shim_check());
    checks.extend(palisade_agentd::store::load::<palisade_model::Pins>(&folders.pins()).err().map(
        |why| {
            fail(
                "pins",
                Exit::Invalid,
                format_args!("{why}; MCP calls are denied until it is mended or deleted"),
            )
        },
    ));
    match status {
        Ok(status) => checks.extend(daemon_checks(folders, status)),
        Err(error) => checks.push(fail("daemon", Exit::Internal, error)),
    }
    let mut hooks = BTreeMap::new();
    match examine_hosts(folders) {
        Ok(hosts) => hosts.into_iter().for_each(|it| {
            hooks.insert(it.host.name().into(), it.hooks);
            checks.extend(it.checks);
        }),
        Err(failure) => checks.push(fail("hosts", Exit::Internal, failure.message)),
    }
    let Confinement { protections, missing } = confinement;
    (
        kernel,
        Examination {
            landlock_abi: kernel.landlock_abi,
            protections,
            missing,
            hooks,
            ..Examination::default()
        },
        checks,
    )
}

/// The checks that read the ledger, and the sessions that are not in it.
fn audit(folders: &Folders) -> (Vec<String>, Vec<Check>) {
    if !folders.ledger().exists() {
        return Default::default();
    }
    let mut checks = vec![match palisade_ledger::verify(&folders.ledger(), &Pins::default()) {
        Ok(verified) => ok("ledger", format_args!("{} records verify", verified.records)),
        Err(fault) => fail("ledger", Exit::Unverified, fault),
    }];
    let unrecorded = super::transcripts::unrecorded_sessions(folders);
    checks.extend((!unrecorded.is_empty()).then(|| {
        warn(
            "hosts",
            format_args!("sessions that used tools and left no records: {}", unrecorded.join(", ")),
        )
    }));
    (unrecorded, checks)
}

pub(super) fn stopped(folders: &Folders) -> &'static str {
    match palisade_agentd::is_stopped(folders) {
        true => "stopped: every call is denied until `palisade resume`",
        false => "stopped by the fleet's admin: every call is denied",
    }
}

fn kernel_checks(kernel: Kernel, confinement: &Confinement) -> Vec<Check> {
    if kernel.landlock_abi == 0 {
        return vec![fail("kernel", Exit::Missing, palisade_sandbox::Error::NoLandlock)];
    }
    let broker = match kernel.broker {
        Brokerage::Full => "the broker",
        Brokerage::Files => "a broker for files alone (pidfd_getfd is refused)",
        Brokerage::None => "no broker",
    };
    let given: Vec<&str> = confinement.protections.iter().map(|it| it.describe().0).collect();
    let missing = confinement.missing.iter().map(|it| it.describe());
    let missing =
        missing.map(|(name, meaning)| warn("kernel", format_args!("missing {name}: {meaning}")));
    [ok(
        "kernel",
        format_args!("Landlock ABI {} with {broker}: {}", kernel.landlock_abi, given.join(" ")),
    )]
    .into_iter()
    .chain(missing)
    .chain(
        (kernel.landlock_abi == 1)
            .then(|| warn("kernel", "Landlock ABI 1 refuses renames and links between folders")),
    )
    .chain((kernel.broker < Brokerage::Full).then(|| warn("kernel", "commands may reach their own servers only after `palisade allow connect`, and may get no Unix sockets")))
    .chain((kernel.broker == Brokerage::None)
            .then(|| warn("kernel", "undo and grants to one program need the broker")),
    )
    .collect()
}

fn shim_check() -> Check {
    let expected = concat!("palisade-shim ", env!("CARGO_PKG_VERSION"), "\n");
    match client::sibling("palisade-shim")
        .and_then(|it| Ok((Command::new(&it).arg("--version").output()?, it)))
    {
        Ok((said, path)) if said.stdout == expected.as_bytes() => ok("shim", path.display()),
        Ok((_, path)) => fail(
            "shim",
            Exit::Missing,
            format_args!("{} is another version; install both again", path.display()),
        ),
        Err(error) => fail(
            "shim",
            Exit::Missing,
            format_args!("palisade-shim does not run from beside palisade: {error}"),
        ),
    }
}

fn daemon_checks(folders: &Folders, status: &Status) -> Vec<Check> {
    let mut checks =
        vec![ok("daemon", format_args!("pid {}, version {}", status.pid, status.version))];
    checks.extend(status.policy_errors.iter().map(|it| fail("policy", Exit::Invalid, it)));
    checks.extend(status.policy.as_ref().map(|_| match (status.mode, &status.project) {
        (Mode::Monitor, _) => warn("policy", "monitor mode: refusals are recorded and not applied"),
        (_, Some(project)) => ok("policy", format_args!("enforced; the project here is {project}")),
        (_, None) => {
            ok("policy", "enforced; this folder cannot be a project, so an agent cannot write here")
        }
    }));
    checks.extend(status.stopped.then(|| warn("policy", stopped(folders))));
    if let Some(fleet) = &status.fleet {
        checks.extend(
            fleet
                .pack
                .iter()
                .map(|it| ok("fleet", format_args!("pack {} version {}", it.name, it.version))),
        );
        checks.extend(fleet.orders.iter().chain(&fleet.warnings).map(|it| warn("fleet", it)));
    }
    if status.untrusted_permits > 0 {
        let count = status.untrusted_permits;
        checks.push(warn(
            "policy",
            format_args!(
                "{count} of the project's permits count only after `palisade policy trust`"
            ),
        ));
    }
    checks
}
