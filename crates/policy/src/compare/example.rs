//! From the solver's model to a call, which the gate's own evaluation then confirms.

use std::path::{Path, PathBuf};

use palisade_model::{Access, Effect, Situation, Vouched, endpoint, shell_word};
use palisade_profile::{Kind, Pattern, Ruling};
use serde::Serialize;

use super::solver::Model;
use super::terrain::{Terrain, samples};
use crate::entities::Resource;
use crate::{Locations, Policy, Principal};

/// Something that the new policy lets further than the old.
#[derive(Debug, Serialize)]
pub struct Example {
    pub access: Access,
    /// A path, `HOST:PORT`, a variable, a command line or `SERVER/TOOL`.
    pub target: String,
    /// What else must hold, in words.
    pub circumstances: Vec<String>,
    pub old: Effect,
    pub new: Effect,
    pub old_rules: Vec<String>,
    pub new_rules: Vec<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Sides<'a> {
    pub(super) policies: [&'a Policy; 2],
    pub(super) locations: &'a Locations,
    pub(super) terrain: &'a Terrain,
    pub(super) access: Access,
}

fn id(uid: Option<&cedar_policy::EntityUid>) -> String {
    uid.map(|it| it.id().unescaped().into()).unwrap_or_default()
}

/// `usual` is the asker that needs no mention. Then comes the model's own.
fn askers(model: &Model, usual: &Principal) -> Vec<(Principal, Vec<String>)> {
    let agent = model.0.request.principal();
    let text = |name| model.attribute(agent, name).as_str().unwrap_or_default().to_string();
    let situation = Situation {
        marks: model.get("marks"),
        vouched: Vouched { evidence: model.get("evidence"), scopes: model.get("scopes") },
        ..usual.situation.clone()
    };
    let list = |what: &str, names: &std::collections::BTreeSet<String>| {
        (!names.is_empty()).then(|| {
            format!("with the {what} {}", Vec::from_iter(names.iter().cloned()).join(", "))
        })
    };
    let own = [id(agent), text("host")].map(|host| {
        let who = Principal {
            host,
            user: text("user"),
            project: model.get("project"),
            program: model.get("program"),
            situation: situation.clone(),
            vouched: None,
        };
        let named = [
            ("from the host", &who.host),
            ("by the user", &who.user),
            ("in the project", &who.project),
            ("by the program", &who.program),
        ];
        let words = named
            .into_iter()
            .filter(|(_, it)| !it.is_empty())
            .map(|(what, it)| format!("{what} {it}"));
        let sets = [
            list("marks", &situation.marks),
            list("evidence", &situation.vouched.evidence),
            list("scopes", &situation.vouched.scopes),
        ];
        let words = words.chain(sets.into_iter().flatten()).collect();
        (who, words)
    });
    [(usual.clone(), Vec::new())].into_iter().chain(own).collect()
}

impl Sides<'_> {
    fn widened(
        &self,
        target: &str,
        circumstances: &[String],
        [old, new]: [&Ruling; 2],
    ) -> Option<Example> {
        let ids = |it: &Ruling| it.enforced.rules.iter().map(|it| it.id.clone()).collect();
        (new.enforced.effect < old.enforced.effect).then(|| Example {
            access: self.access,
            target: target.into(),
            circumstances: circumstances.into(),
            old: old.enforced.effect,
            new: new.enforced.effect,
            old_rules: ids(old),
            new_rules: ids(new),
        })
    }

    pub(super) fn confirm(&self, model: &Model, usual: &Principal) -> Option<Example> {
        askers(model, usual).into_iter().find_map(|(who, mut words)| {
            let own = model.get("own");
            words.extend(
                (own && self.access != Access::Listen)
                    .then(|| "where a command of the project listens".into()),
            );
            match self.access {
                Access::Connect | Access::Listen | Access::Run | Access::Call => {
                    self.confirm_asked(model, &who, words, own)
                }
                _ => self.confirm_tabulated(model, &who, &words, own),
            }
        })
    }

    fn confirm_asked(
        &self,
        model: &Model,
        who: &Principal,
        mut words: Vec<String>,
        own: bool,
    ) -> Option<Example> {
        let (parts, is_exact) = self.terrain.place(model.get("at"))?;
        let mut parts = parts.clone();
        parts.extend((!is_exact || parts.is_empty()).then(|| "unnamed".into()));
        let (name, command);
        let (target, resource) = match self.access {
            Access::Run => {
                let program = Some(id(model.0.request.resource()))
                    .filter(|it| !it.is_empty())
                    .unwrap_or("some-program".into());
                let (subcommand, dynamic, removes_project): (String, bool, bool) =
                    (model.get("subcommand"), model.get("dynamic"), model.get("removesProject"));
                command = palisade_shell::Command {
                    program,
                    subcommand,
                    flags: model.get("flags"),
                    words: model.get("words"),
                    dynamic,
                    ..Default::default()
                };
                let rest = command
                    .words
                    .iter()
                    .filter(|it| **it != command.subcommand && !command.flags.contains(*it));
                let line = [&command.program, &command.subcommand]
                    .into_iter()
                    .chain(&command.flags)
                    .chain(rest)
                    .filter(|it| !it.is_empty());
                words.extend(dynamic.then(|| "with a word that is known only when it runs".into()));
                words.extend(removes_project.then(|| "which removes the project".into()));
                (
                    Vec::from_iter(line.map(|it| shell_word(it))).join(" "),
                    Resource::Program { command: &command, removes_project },
                )
            }
            Access::Call => {
                parts.resize(2, "unnamed".into());
                let (mutating, calls) = (
                    model.attribute(model.0.request.resource(), "mutating") == true,
                    model.get("callsThisSession"),
                );
                words.extend((calls > 1).then(|| format!("as call {calls} of its session")));
                words.extend(mutating.then(|| "if the tool changes something".into()));
                (
                    parts.join("/"),
                    Resource::Tool { server: &parts[0], name: &parts[1], mutating, calls },
                )
            }
            _ => {
                parts.reverse();
                name = if parts == ["unnamed"] { "example.com".into() } else { parts.join(".") };
                let (port, fetch) = (model.get("port"), model.get("fetch"));
                words.extend(bool::then(fetch, || "from a fetch tool".into()));
                (endpoint(&name, port), Resource::Domain { name: &name, port, fetch })
            }
        };
        self.widened(
            &target,
            &words,
            self.policies.map(|it| it.rule_on(who, self.access, &resource, own)).each_ref(),
        )
    }

    fn confirm_tabulated(
        &self,
        model: &Model,
        who: &Principal,
        words: &[String],
        own: bool,
    ) -> Option<Example> {
        let (parts, is_exact) = self.terrain.place(model.get("at"))?;
        let place: PathBuf = [String::from("/")].iter().chain(parts).collect();
        let matching: Vec<&Pattern> = model
            .get::<Vec<usize>>("matching")
            .iter()
            .filter_map(|it| self.terrain.patterns.get(*it))
            .filter(|it| place.starts_with(&it.base))
            .take(8)
            .collect();
        let profiles = self.policies.map(|it| it.profile(who, self.locations));
        let paths = if is_exact { vec![place] } else { samples(&place, &matching) };
        let confirm = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            match self.access {
                Access::Inherit => {
                    self.widened(&name, words, profiles.each_ref().map(|it| it.variable(&name)))
                }
                Access::ConnectSocket if own => self.widened(
                    &path.to_string_lossy(),
                    words,
                    profiles
                        .each_ref()
                        .map(|it| it.ruling(it.own_sockets.find(path, Kind::File, &it.rulings))),
                ),
                access => self.widened(
                    &path.to_string_lossy(),
                    words,
                    profiles.each_ref().map(|it| it.path(access, path, Kind::File)),
                ),
            }
        };
        paths.iter().find_map(|it| confirm(it))
    }
}
