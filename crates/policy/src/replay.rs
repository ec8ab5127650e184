//! Deciding recorded calls again, away from the machine that made them.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use palisade_model::{Access, Action, Decision, Effect, Entry, Finding, Verdict, endpoint};
use palisade_profile::{FileSystem, Node, Profile};

use crate::{Gate, Locations, Policy, Principal, Project, Variables};

/// Profiles kept at once.
const PROFILES: usize = 64;

/// A record does not say which files there were, or where links led.
struct NoFiles;

impl FileSystem for NoFiles {
    fn node(&self, _: &Path) -> Option<Node> {
        None
    }

    fn text(&self, _: &Path) -> Option<String> {
        None
    }
}

/// Who made a call, and where.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scene {
    pub who: Principal,
    pub home: PathBuf,
}

impl Scene {
    pub fn of(decision: &Decision, user: &str, home: &Path) -> Self {
        let (project, program) = (
            decision.project.clone().unwrap_or_default(),
            decision.program.clone().unwrap_or_default(),
        );
        Self {
            who: Principal { host: decision.host.clone(), user: user.into(), project, program },
            home: home.into(),
        }
    }
}

/// What a record says, beside what a policy says now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replayed {
    pub recorded: Effect,
    pub verdict: Effect,
    /// The ids of the rules that stand against it now.
    pub rules: Vec<String>,
}

fn strictest(findings: &[Finding]) -> Effect {
    findings.iter().map(|it| it.effect).max().unwrap_or(Effect::Allow)
}

pub struct Replay {
    pub policy: Policy,
    profiles: HashMap<Scene, (Project, Profile)>,
}

impl Replay {
    pub fn new(policy: Policy) -> Self {
        Self { policy, profiles: HashMap::new() }
    }

    fn gate<'a>(&'a mut self, scene: &'a Scene) -> Gate<'a> {
        let (Scene { who, home }, policy) = (scene, &self.policy);
        if self.profiles.len() >= PROFILES && !self.profiles.contains_key(scene) {
            self.profiles.clear();
        }
        let (project, profile) = self.profiles.entry(scene.clone()).or_insert_with(|| {
            let project = Project {
                root: Some(who.project.clone()).filter(|it| !it.is_empty()),
                ..Project::default()
            };
            let project = project.with(&NoFiles, &policy.added_folders(who), home);
            let variables = Variables {
                home: home.clone(),
                state: vec![home.join(".local/state/palisade")],
                config: home.join(".config/palisade"),
                ..Variables::default()
            };
            let profile =
                policy.profile(who, &Locations::find(policy, &variables, &project, &NoFiles).0);
            (project, profile)
        });
        Gate { policy, profile, who, project, home, files: &NoFiles }
    }

    /// `calls` is how many calls the session has made, this one included.
    pub fn decide(&mut self, scene: &Scene, action: &Action, cwd: &str, calls: u64) -> Verdict {
        self.gate(scene).decide(action, cwd, calls).verdict
    }

    /// For a decision, or a refusal or connection during one. `None` for any other record.
    pub fn again(&mut self, scene: &Scene, entry: &Entry, calls: u64) -> Option<Replayed> {
        let (recorded, findings) = match entry {
            Entry::Decision(it) => {
                let cwd = it.cwd.as_ref().or(it.project.as_ref())?;
                (it.verdict, self.decide(scene, &it.call, cwd, calls).findings)
            }
            Entry::Connection(it) => {
                (Effect::Allow, self.probe(scene, Access::Connect, &endpoint(&it.host, it.port)))
            }
            Entry::Refusal(it) => (
                strictest(&it.findings),
                it.findings
                    .iter()
                    .flat_map(|it| self.probe(scene, it.access, &it.target))
                    .collect(),
            ),
            _ => return None,
        };
        let verdict = strictest(&findings);
        let deciding = findings.iter().filter(|it| it.effect == verdict).flat_map(|it| &it.rules);
        let rules = BTreeSet::from_iter(deciding.map(|it| it.id.clone())).into_iter().collect();
        Some(Replayed { recorded, verdict, rules })
    }

    /// What stands against one access by a running command.
    pub fn probe(&mut self, scene: &Scene, access: Access, target: &str) -> Vec<Finding> {
        self.gate(scene).probe(access, target)
    }
}
