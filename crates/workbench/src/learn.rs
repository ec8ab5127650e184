//! From what monitor mode noted to the few permits that would have let it through.
//!
//! It answers only the want of a permit. It never lifts a forbid, and never proposes what would
//! hand over a credential or let a command run something later, outside the sandbox.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use palisade_model::{
    Access, Action, Effect, Entry, Finding, Layer, Printable, Record, excerpt, is_broad,
};
use palisade_policy::{Grant, Replay, Scene, quoted, split_endpoint};
use serde::Serialize;

/// Parts of the names of files, sockets and variables that give access to secrets.
const SECRET_WORDS: [&str; 20] = [
    "secret",
    "token",
    "credential",
    "passw",
    "auth",
    "cookie",
    "keyring",
    "keychain",
    "keystore",
    "vault",
    "wallet",
    "private",
    "ssh",
    "gpg",
    "gnupg",
    "id_rsa",
    ".key",
    ".pem",
    ".env",
    "netrc",
];
/// Sockets whose servers act with the user's whole authority.
const POWERFUL_SOCKETS: [&str; 12] = [
    "agent",
    "docker",
    "podman",
    "containerd",
    "libvirt",
    "lxd",
    "bus",
    "systemd",
    "tmux",
    "screen",
    "x11",
    "wayland",
];
/// Under the home folder: what other programs run or obey.
const RUN_LATER: [&str; 17] = [
    ".config/autostart",
    ".config/systemd",
    ".config/environment.d",
    ".config/git",
    ".config/fish",
    ".config/nvim",
    ".config/pip",
    ".config/uv",
    ".config/Code",
    ".local/share/applications",
    ".local/share/systemd",
    ".local/lib",
    ".vim",
    ".emacs.d",
    ".oh-my-zsh",
    ".vscode",
    ".rustup",
];
const TOOL_HOMES: [&str; 11] = [
    ".cargo", ".gradle", ".m2", ".claude", ".codex", ".gemini", ".docker", ".nvm", ".pyenv",
    ".bun", "go",
];
const SYSTEM: [&str; 10] =
    ["/etc", "/usr", "/bin", "/sbin", "/lib", "/boot", "/proc", "/sys", "/dev", "/var/spool"];

#[derive(Serialize)]
pub struct Proposal {
    pub access: Access,
    pub target: String,
    pub times: u64,
    pub rule: String,
}

#[derive(Serialize)]
pub struct Withheld {
    pub access: Access,
    pub target: String,
    pub why: String,
}

#[derive(Default, Serialize)]
pub struct Lesson {
    pub rules: Vec<Proposal>,
    pub withheld: Vec<Withheld>,
    /// Some command met more than is recorded, so a second round may find more.
    pub incomplete: bool,
}

struct Need {
    times: u64,
    /// The first call that had it.
    by: String,
    is_fetch: bool,
}

pub struct Learner<'a> {
    /// The policy as it is now, enforced, and the project that is being learned.
    today: (&'a mut Replay, &'a Scene),
    commands: BTreeMap<u64, String>,
    needs: BTreeMap<(Access, String), Need>,
    withheld: BTreeMap<(Access, String), String>,
    incomplete: bool,
    pub calls: u64,
}

/// Why no rule is proposed for an access that only lacks a permit.
fn danger(access: Access, target: &str, home: &Path) -> Option<&'static str> {
    let (path, own) = (Path::new(target), Path::new(target).strip_prefix(home).ok());
    let lower = own.unwrap_or(path).to_string_lossy().to_lowercase();
    let has = |words: &[&str]| words.iter().any(|it| lower.contains(it));
    let is_dot_file = own.is_some_and(|it| {
        it.components().count() == 1
            && lower.starts_with('.')
            && !lower.contains("cache")
            && (lower.ends_with("rc")
                || has(&[
                    "profile", "login", "logout", "env", "aliases", "config", ".conf", "history",
                ]))
    });
    let in_tool_home = own.is_some_and(|it| TOOL_HOMES.iter().any(|name| it.starts_with(name)))
        && !has(&["cache", "tmp", "log"]);
    let runs_later = is_dot_file
        || in_tool_home
        || own.is_some_and(|it| RUN_LATER.iter().any(|name| it.starts_with(name)))
        || path.iter().any(|it| it == "bin" || it == ".git");
    match access {
        Access::Connect => (has(&["169.254.", "metadata.google", "fd00:ec2"])
            || lower.ends_with(":2375"))
        .then_some("it hands out credentials"),
        _ if has(&SECRET_WORDS) => Some("its name suggests a credential"),
        Access::ConnectSocket => {
            has(&POWERFUL_SOCKETS).then_some("its server would act outside the sandbox")
        }
        Access::Write if runs_later => {
            Some("what is written there runs later, outside the sandbox")
        }
        Access::Write if SYSTEM.iter().any(|it| path.starts_with(it)) && own.is_none() => {
            Some("it is part of the system")
        }
        Access::Read | Access::Write | Access::Execute => {
            is_broad(path, home).then_some("it holds too much else")
        }
        _ => Some("no grant covers it"),
    }
}

impl<'a> Learner<'a> {
    pub fn new(today: (&'a mut Replay, &'a Scene)) -> Self {
        Self {
            today,
            commands: BTreeMap::new(),
            needs: BTreeMap::new(),
            withheld: BTreeMap::new(),
            incomplete: false,
            calls: 0,
        }
    }

    /// A decision's refusals must follow it.
    pub fn take(&mut self, Record { seq, entry, .. }: &Record) {
        if let Entry::Decision(it) = entry
            && it.privacy.is_full()
            && it.project.as_deref().unwrap_or_default() == self.today.1.who.project
        {
            self.calls += 1;
            self.commands.insert(*seq, excerpt(&it.call.summary(), 60));
        }
        let Some(by) = self.commands.get(&entry.decision().unwrap_or(*seq)).cloned() else {
            return;
        };
        self.incomplete |= matches!(entry, Entry::Refusal(it) if it.last);
        let is_fetch =
            matches!(entry, Entry::Decision(it) if !matches!(it.call, Action::Shell { .. }));
        entry
            .findings()
            .iter()
            .for_each(|it| self.note(it, &by, is_fetch && it.access == Access::Connect));
    }

    fn note(&mut self, finding: &Finding, by: &str, is_fetch: bool) {
        let (access, target) = (
            if finding.access == Access::Execute { Access::Read } else { finding.access },
            &finding.target,
        );
        let is_want = |it: &Finding| {
            it.rules.iter().all(|it| it.layer == Layer::Default || it.id == "ask-new-domain")
        };
        let is_own_kind = matches!(access, Access::Run | Access::Call)
            || finding.rules.iter().any(|it| it.id == "private-address");
        let now =
            self.today.0.with_gate(self.today.1, |gate| gate.probe(finding.access, target).verdict);
        let standing = if is_own_kind {
            Some(finding)
        } else {
            now.findings.iter().find(|it| !is_want(it)).or(now.findings.first())
        };
        let Some(standing) = standing.filter(|_| {
            now.verdict != Effect::Allow || matches!(access, Access::Run | Access::Call)
        }) else {
            return;
        };
        let ids = Vec::from_iter(standing.rules.iter().map(|it| &*it.id)).join(", ");
        let why = match (is_want(standing), standing.effect) {
            (true, _) => danger(access, target, &self.today.1.home).map(String::from),
            (_, Effect::Ask) => Some(format!("{ids} asks first, as it is meant to")),
            _ => Some(format!("{ids} forbids it")),
        };
        match why {
            Some(why) => drop(self.withheld.insert((access, target.clone()), why)),
            None => {
                let need = self.needs.entry((access, target.clone())).or_insert(Need {
                    times: 0,
                    by: by.into(),
                    is_fetch,
                });
                (need.times, need.is_fetch) = (need.times + 1, need.is_fetch && is_fetch);
            }
        }
    }

    /// Whether a permit for all of `folder` would take in nothing that is withheld or forbidden.
    fn may_cover(&mut self, access: Access, folder: &Path) -> bool {
        let holds_a_forbid = |gate: &palisade_policy::Gate<'_>| {
            let mut named = gate.profile.table(access).places_below(folder).iter();
            named.any(|it| {
                gate.profile
                    .path(access, it.0.as_ref(), palisade_profile::Kind::File)
                    .is_forbidden()
            })
        };
        danger(access, &folder.to_string_lossy(), &self.today.1.home).is_none()
            && !self.withheld.keys().any(|(_, it)| Path::new(it).starts_with(folder))
            && !self.today.0.with_gate(self.today.1, holds_a_forbid)
    }

    /// The deepest folder around what was used in one program's part of the file system.
    fn generalise(&mut self, access: Access, path: &Path) -> PathBuf {
        let home = &self.today.1.home;
        let area = path.ancestors().take_while(|it| !is_broad(it, home)).last().unwrap_or(path);
        let fellows = self
            .needs
            .keys()
            .filter(|(other, it)| *other == access && Path::new(it).starts_with(area))
            .map(|(_, it)| Path::new(it));
        let fellows = Vec::from_iter(fellows);
        let common = path
            .ancestors()
            .find(|folder| fellows.iter().all(|it| it.starts_with(folder)))
            .unwrap_or(path);
        // A name with a time or a process id in it will be another one next time.
        let is_passing = common.file_name().is_some_and(|it| {
            it.as_encoded_bytes().iter().filter(|it| it.is_ascii_digit()).count() >= 4
                || it.to_string_lossy().contains("tmp")
        });
        let choices = [
            common.parent().filter(|_| is_passing && fellows.len() == 1),
            Some(common),
            path.parent().filter(|_| common != path),
        ];
        let choices = choices.map(|it| it.map(PathBuf::from));
        choices.into_iter().flatten().find(|it| self.may_cover(access, it)).unwrap_or(path.into())
    }

    pub fn finish(mut self) -> Lesson {
        let (home, mut merged) =
            (self.today.1.home.clone(), BTreeMap::<(Access, String), Need>::new());
        for key @ (access, target) in &Vec::from_iter(self.needs.keys().cloned()) {
            let target = match access {
                Access::Read | Access::Write => {
                    self.generalise(*access, target.as_ref()).to_string_lossy().into()
                }
                _ => target.clone(),
            };
            let Some(Need { times, by, is_fetch }) = self.needs.get(key) else { continue };
            merged
                .entry((*access, target))
                .or_insert(Need { times: 0, by: by.clone(), is_fetch: *is_fetch })
                .times += times;
        }
        let is_inside = |access: &Access, target: &String| {
            merged.keys().any(|(other, it)| {
                other == access
                    && it != target
                    && target.starts_with('/')
                    && Path::new(target).starts_with(it)
            })
        };
        let portable = |target: &str| {
            Path::new(target)
                .strip_prefix(&home)
                .map_or(target.into(), |it| format!("~/{}", it.display()))
        };
        let propose = |((access, target), need): (&(Access, String), &Need)| {
            let target = portable(target);
            let mut grant = Grant::new(*access, &target, None)
                .ok()
                .filter(|_| *access != Access::Connect || split_endpoint(&target).is_ok())?;
            grant.fetch_only = need.is_fetch;
            let (id, reason) =
                (grant.id().replacen("allow", "learned", 1), format!("Needed by `{}`.", need.by));
            Some(Proposal {
                access: *access,
                target,
                times: need.times,
                rule: format!(
                    "@id({})\n@reason({})\n{}\n",
                    quoted(&id),
                    quoted(&reason),
                    grant.conditions()
                ),
            })
        };
        Lesson {
            rules: merged
                .iter()
                .filter(|((access, target), _)| !is_inside(access, target))
                .filter_map(propose)
                .collect(),
            withheld: self
                .withheld
                .into_iter()
                .map(|((access, target), why)| Withheld { access, target: portable(&target), why })
                .collect(),
            incomplete: self.incomplete,
        }
    }
}

impl Lesson {
    /// As a Cedar file. What is withheld is not named there, since the file may be shared.
    pub fn cedar(&self) -> String {
        let rules: String = self.rules.iter().map(|it| format!("\n{}", it.rule)).collect();
        format!(
            "// Learned from recorded work. Read each rule, and delete those that the work should not need.\n{rules}"
        )
    }

    pub fn withheld_lines(&self) -> impl Iterator<Item = String> {
        self.withheld.iter().map(|it| {
            Printable(&format!("{} {}: {}", it.access.gerund(), excerpt(&it.target, 200), it.why))
                .to_string()
        })
    }
}
