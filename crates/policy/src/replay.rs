//! Deciding recorded calls again, away from the machine that made them.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use palisade_model::{Access, Action, Decision, Effect, Entry, Finding, Mode, Verdict, endpoint};
use palisade_profile::{FileSystem, Node, Profile};

use serde::Serialize;

use crate::locate::PATH_ACCESSES;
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

/// A verdict, and whether it was only recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Said {
    Allow,
    MonitoredAsk,
    MonitoredDeny,
    Ask,
    Deny,
}

impl Said {
    /// What is enforced, if anything is.
    pub fn of(findings: &[Finding]) -> Self {
        let each = findings.iter().map(|it| match (it.effect, it.mode) {
            (Effect::Allow, _) => Self::Allow,
            (Effect::Ask, Mode::Monitor) => Self::MonitoredAsk,
            (Effect::Deny, Mode::Monitor) => Self::MonitoredDeny,
            (Effect::Ask, Mode::Enforce) => Self::Ask,
            (Effect::Deny, Mode::Enforce) => Self::Deny,
        });
        each.max().unwrap_or(Self::Allow)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::MonitoredAsk => "ask (monitored)",
            Self::MonitoredDeny => "deny (monitored)",
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }
}

/// What a record says, beside what a policy says now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replayed {
    pub recorded: Said,
    pub verdict: Said,
    /// The ids of the rules that stand against it now.
    pub rules: Vec<String>,
}

impl Replayed {
    pub fn new(recorded: Said, findings: &[Finding]) -> Self {
        let verdict = Said::of(findings);
        let deciding = findings
            .iter()
            .filter(|it| Said::of(std::slice::from_ref(it)) == verdict)
            .flat_map(|it| &it.rules);
        Self {
            recorded,
            verdict,
            rules: BTreeSet::from_iter(deciding.map(|it| it.id.clone())).into_iter().collect(),
        }
    }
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
        let mut findings = match entry {
            Entry::Decision(it) => {
                self.decide(scene, &it.call, it.cwd.as_ref().or(it.project.as_ref())?, calls)
                    .findings
            }
            Entry::Connection(it) => {
                self.probe(scene, Access::Connect, &endpoint(&it.host, it.port))
            }
            Entry::Refusal(_) => Vec::new(),
            _ => return None,
        };
        // A finding names the file that a link led to, which cannot be worked out again.
        let is_decision = matches!(entry, Entry::Decision(_));
        for finding in
            entry.findings().iter().filter(|it| !is_decision || PATH_ACCESSES.contains(&it.access))
        {
            findings.extend(self.probe(scene, finding.access, &finding.target));
        }
        Some(Replayed::new(Said::of(entry.findings()), &findings))
    }

    /// What stands against one access by a running command.
    pub fn probe(&mut self, scene: &Scene, access: Access, target: &str) -> Vec<Finding> {
        self.gate(scene).probe(access, target)
    }
}
