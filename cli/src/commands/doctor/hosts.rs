//! Whether a host's hooks are in place, and nothing in its settings defeats them.

use std::fs;
use std::path::Path;

use palisade_adapters::{Host, Settings, Wiring};
use palisade_agentd::store::Installations;
use palisade_model::Folders;

use super::{Check, fail, ok, warn};
use crate::commands::install::{Found, SANDBOX_COST};
use crate::commands::project;
use crate::failure::{Exit, Failure};

pub(in crate::commands) fn host_checks(
    host: &'static dyn Host,
    folders: &Folders,
    installed: &Installations,
) -> Vec<Check> {
    let name = host.name();
    let hooks =
        host_check(host, folders, installed).unwrap_or_else(|it| fail(name, it.exit, it.message));
    let mut settings =
        Found::read(host, folders, installed).map(|it| it.settings).unwrap_or_default();
    let mut conflict = host.sandbox_conflict(&settings);
    // A project can switch Claude's sandbox on.
    if let Some(root) = project(folders).ok().and_then(|it| it.root).filter(|_| name == "claude") {
        let files = ["settings.json", "settings.local.json"]
            .map(|it| Path::new(&root).join(".claude").join(it));
        settings = files
            .map(|file| Settings { text: fs::read_to_string(&file).unwrap_or_default(), file })
            .into();
        conflict = conflict.or(host.sandbox_conflict(&settings));
    }
    let conflict = conflict.filter(|_| installed.hosts.contains_key(name)).map(|why| {
        warn(
            name,
            format_args!("{why}. {SANDBOX_COST} See `palisade install {name} --replace-sandbox`"),
        )
    });
    [hooks].into_iter().chain(conflict).collect()
}

fn host_check(
    host: &'static dyn Host,
    folders: &Folders,
    installed: &Installations,
) -> Result<Check, Failure> {
    let (name, found) = (host.name(), Found::read(host, folders, installed)?);
    let Some(installation) = installed.hosts.get(name) else {
        return Ok(warn(name, format_args!("not gated; run `palisade install {name}`")));
    };
    let folders = Folders { runtime: installation.runtime.clone(), ..folders.clone() };
    let intact = found.rewired(Some(&Wiring { shim: &installation.shim, folders: &folders }))?
        == found.settings;
    Ok(match host.switched_off(&found.settings) {
        Some(why) => fail(name, Exit::Internal, why),
        None if intact && installation.shim.is_file() => ok(name, "hooks installed"),
        None => fail(
            name,
            Exit::Internal,
            format_args!("its hooks were changed or removed; run `palisade install {name}`"),
        ),
    })
}
