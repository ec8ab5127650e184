//! `install` and `uninstall`. Every edit is worked out before the first is written.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fs};

use palisade_adapters::{HOSTS, Host, Settings, Wiring};
use palisade_agentd::store::{self, Installation, Installations, Original};
use palisade_model::Folders;
use palisade_seal::digest;
use palisade_shim::client;
use serde_json::json;

use super::init::Welcome;
use crate::arguments::{Hosts, Install};
use crate::failure::{Done, Exit, Failure, SUCCESS};
use crate::output::Output;

pub(super) const SANDBOX_COST: &str =
    "Inside the host's own sandbox, Palisade's network rules, grants and undo do not work.";

/// One host's settings as they are on disk.
pub(super) struct Found {
    pub(super) host: &'static dyn Host,
    folder: PathBuf,
    pub(super) settings: Vec<Settings>,
}

impl Found {
    pub(super) fn read(
        host: &'static dyn Host,
        folders: &Folders,
        installed: &Installations,
    ) -> Result<Self, Failure> {
        let folder = folder_of(host, folders, installed);
        let read = |name: &&str| {
            let file = folder.join(name);
            match fs::read_to_string(&file) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    Err(Failure::in_file(&file, error))
                }
                text => Ok(Settings { file, text: text.unwrap_or_default() }),
            }
        };
        Ok(Self {
            host,
            settings: host.settings_files().iter().map(read).collect::<Result<_, _>>()?,
            folder,
        })
    }

    /// The settings without Palisade, and with the host's own sandbox as it was.
    fn unwired(&self, installed: &Installations) -> Result<Vec<Settings>, Failure> {
        let mut settings = self.rewired(None)?;
        let texts = installed.hosts.get(self.host.name()).and_then(|it| it.with_sandbox.clone());
        if let Some(texts) = texts.filter(|_| self.host.sandbox_conflict(&settings).is_none()) {
            let before = Vec::from_iter(
                texts.into_iter().map(|text| Settings { file: PathBuf::new(), text }),
            );
            self.host.hand_over_sandbox(&mut settings, Some(&before)).map_err(Failure::invalid)?;
        }
        Ok(settings)
    }

    pub(super) fn rewired(&self, wiring: Option<&Wiring<'_>>) -> Result<Vec<Settings>, Failure> {
        let mut settings = self.settings.clone();
        let failure = |error| {
            Failure::invalid(error).hint("nothing was changed; mend the file and try again")
        };
        self.host.rewire(&mut settings, wiring).map_err(failure)?;
        Ok(settings)
    }
}

pub(super) fn folder_of(host: &dyn Host, folders: &Folders, installed: &Installations) -> PathBuf {
    // Codex names a hook's file by its folder's real path where the variable sets it.
    let moved = env::var_os(host.folder_variable()).filter(|it| !it.is_empty());
    let moved =
        moved.and_then(|it| fs::canonicalize(&it).or_else(|_| std::path::absolute(it)).ok());
    let known = || installed.hosts.get(host.name()).map(|it| it.folder.clone());
    moved.or_else(known).unwrap_or_else(|| folders.home.join(format!(".{}", host.name())))
}

pub(super) fn is_present(host: &dyn Host, folders: &Folders, installed: &Installations) -> bool {
    let on_path = env::var_os("PATH")
        .is_some_and(|all| env::split_paths(&all).any(|it| it.join(host.name()).is_file()));
    on_path || folder_of(host, folders, installed).is_dir()
}

fn chosen(
    names: &[String],
    folders: &Folders,
    installed: &Installations,
) -> Result<Vec<Found>, Failure> {
    if let Some(unknown) = names.iter().find(|it| palisade_adapters::host(it).is_none()) {
        let known = HOSTS.map(Host::name).join(" and ");
        return Err(Failure::invalid(format!("`{unknown}` is not a host that Palisade supports"))
            .hint(format!("it supports {known}")));
    }
    let wanted = |host: &&dyn Host| match names {
        [] => is_present(*host, folders, installed),
        _ => names.iter().any(|it| it == host.name()),
    };
    HOSTS.into_iter().filter(wanted).map(|it| Found::read(it, folders, installed)).collect()
}

/// A file's new text, or `None` to delete it.
type Edit = (PathBuf, Option<String>);

pub(super) fn install(
    folders: &Folders,
    Install { hosts: arguments, replace_sandbox }: &Install,
    output: Output,
) -> Done {
    let shim = client::sibling("palisade-shim")?;
    if !shim.is_file() {
        return Err(Failure::new(Exit::Missing, format!("{} is missing", shim.display()))
            .hint("install both binaries side by side"));
    }
    let mut installed: Installations = store::load(&folders.installations())?.unwrap_or_default();
    let hosts = chosen(&arguments.hosts, folders, &installed)?;
    if hosts.is_empty() {
        return Err(Failure::new(Exit::Missing, "no agent host was found")
            .hint("name one: palisade install claude codex"));
    }

    let (before, mut edits) = (installed.clone(), Vec::new());
    let (mut welcome, terminal) =
        (Welcome::default(), output.terminal().filter(|_| !arguments.dry_run));
    let root = super::project(folders)
        .ok()
        .and_then(|it| it.root)
        .filter(|it| Path::new(it).join(".git").exists());
    let wiring = Wiring { shim: &shim, folders };
    let wired: Vec<_> =
        hosts.iter().map(|it| it.rewired(Some(&wiring))).collect::<Result<_, _>>()?;
    if let Err(failure) = welcome.allow_hosts(folders, root.as_deref(), arguments.dry_run) {
        welcome = Welcome::default();
        output.warnings(&[format!("no registry was allowed: {}", failure.message)]);
    }
    welcome.offer_presets(folders, terminal.as_ref())?;
    for (found, mut wired) in hosts.iter().zip(wired) {
        let name = found.host.name();
        let mut with_sandbox = before.hosts.get(name).and_then(|it| it.with_sandbox.clone());
        if let Some(why) = found.host.sandbox_conflict(&wired) {
            let command = format!("palisade install {name} --replace-sandbox");
            if *replace_sandbox
                || welcome.offer(terminal.as_ref(), &format!("{why}. {SANDBOX_COST}"), &command)
            {
                with_sandbox = Some(found.settings.iter().map(|it| it.text.clone()).collect());
                found.host.hand_over_sandbox(&mut wired, None).map_err(Failure::invalid)?;
            }
        }
        output.warnings(
            found
                .host
                .switched_off(&wired)
                .map(|it| format!("{it}, so no call is gated"))
                .as_slice(),
        );
        let mut files = BTreeMap::new();
        for ((name, old), (new, bare)) in found
            .host
            .settings_files()
            .iter()
            .zip(&found.settings)
            .zip(wired.into_iter().zip(found.unwired(&before)?))
        {
            let text = match untouched_original(&before, found, old) {
                Some(original) => original,
                None if old.text.trim().is_empty() => old.file.exists().then(|| old.text.clone()),
                None => Some(bare.text),
            };
            files.insert(name.to_string(), Original { text, replaced_by: digest(&new.text) });
            edits.extend((new.text != old.text).then_some((new.file, Some(new.text))));
        }
        installed.hosts.insert(
            found.host.name().into(),
            Installation {
                folder: found.folder.clone(),
                shim: shim.clone(),
                runtime: folders.runtime.clone(),
                files,
                with_sandbox,
            },
        );
    }
    if !arguments.dry_run && installed != before {
        installed.moved = palisade_discover::moved_folders(&folders.home);
        store::save(&folders.installations(), &installed)?;
    }
    let closing =
        "Palisade is in the path of {hosts}. Start it as usual; restart it if it is running.";
    apply(&edits, &hosts, arguments, closing, &welcome, output)
}

/// What `settings` held before `install`, if nobody has edited it since.
fn untouched_original(
    installed: &Installations,
    found: &Found,
    settings: &Settings,
) -> Option<Option<String>> {
    let installation =
        installed.hosts.get(found.host.name()).filter(|it| it.folder == found.folder)?;
    let original = installation.files.get(settings.file.file_name()?.to_str()?)?;
    (original.replaced_by == digest(&settings.text)).then(|| original.text.clone())
}

pub(super) fn uninstall(folders: &Folders, arguments: &Hosts, output: Output) -> Done {
    let mut installed: Installations = store::load(&folders.installations())?.unwrap_or_default();
    let hosts = chosen(&arguments.hosts, folders, &installed)?;
    let mut edits = Vec::new();
    for found in &hosts {
        for (old, new) in found.settings.iter().zip(found.unwired(&installed)?) {
            if new.text != old.text && !old.text.trim().is_empty() {
                edits.push((
                    new.file,
                    untouched_original(&installed, found, old).unwrap_or(Some(new.text)),
                ));
            }
        }
    }
    apply(
        &edits,
        &hosts,
        arguments,
        "Palisade is not in the path of {hosts}. The ledger and the policy stay.",
        &Welcome::default(),
        output,
    )?;
    if !arguments.dry_run
        && hosts.iter().filter_map(|it| installed.hosts.remove(it.host.name())).count() > 0
    {
        store::save(&folders.installations(), &installed)?;
    }
    SUCCESS
}

fn apply(
    edits: &[Edit],
    hosts: &[Found],
    arguments: &Hosts,
    closing: &str,
    welcome: &Welcome,
    output: Output,
) -> Done {
    let mut lines = Vec::new();
    for (file, text) in edits {
        match text {
            _ if arguments.dry_run => {}
            Some(text) => store::replace(file, text.as_bytes())?,
            None => fs::remove_file(file).map_err(|error| Failure::in_file(file, error))?,
        }
        let verb =
            [["Removed", "Wrote"], ["Would remove", "Would write"]][usize::from(arguments.dry_run)];
        lines.push(format!("{} {}", verb[usize::from(text.is_some())], file.display()));
    }
    lines.extend(welcome.lines.iter().cloned());
    let names: Vec<&str> = hosts.iter().map(|it| it.host.name()).collect();
    if arguments.dry_run {
        lines.push("Nothing was changed.".into());
    } else {
        lines.push(closing.replace(
            "{hosts}",
            &if names.is_empty() { "any host".into() } else { names.join(" and ") },
        ));
    }
    let files: Vec<&Path> = edits.iter().map(|(file, _)| file.as_path()).collect();
    output.result(
        &json!({ "hosts": names, "changed": files, "dry_run": arguments.dry_run, "allowed": welcome.allowed, "offers": welcome.offers }),
        lines.join("\n"),
    )?;
    SUCCESS
}
