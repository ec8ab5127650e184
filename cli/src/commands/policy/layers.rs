//! A policy's layers, read with no daemon: those in force, or those that a path holds.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use palisade_agentd::store::{self, Trust};
use palisade_agentd::{
    PROJECT_FOLDER, read_file, read_folder, read_project_layer, read_user_layer,
};
use palisade_model::{Folders, Mode};
use palisade_pack::{MANIFEST_FILE, Pack};
use palisade_policy::{
    Circumstances, FleetLayer, LayerFiles, Machine, Policy, Problem, ProjectLayer, Replay, Scene,
    Source, UserLayer,
};
use palisade_profile::{Disk, resolve};
use palisade_workbench::{NAMED_PACKS, compile_controls};

use crate::commands::{pack, project, user_name};
use crate::failure::Failure;

#[derive(Clone, Default)]
pub(crate) struct Layers {
    pub(crate) fleet: Option<Arc<FleetLayer>>,
    pub(crate) user: LayerFiles,
    pub(crate) project: LayerFiles,
    /// Whether the project's permits count.
    pub(crate) trusted: bool,
    /// Where the tests of a policy that was named lie.
    pub(crate) folder: Option<PathBuf>,
}

fn base_name(source: &Source) -> &str {
    source.name.rsplit('/').next().unwrap_or_default()
}

fn overlay(files: &mut LayerFiles, over: &LayerFiles) {
    files.policies.retain(|it| !over.policies.iter().any(|new| base_name(new) == base_name(it)));
    files.policies.extend(over.policies.iter().cloned());
    files.config = over.config.clone().or(files.config.take());
}

impl Layers {
    pub(crate) fn in_force(folders: &Folders, root: Option<&str>) -> Result<Self, Problem> {
        let layers = Self {
            fleet: palisade_agentd::pack_in_force(folders)?.map(Arc::new),
            user: read_user_layer(folders)?,
            ..Self::default()
        };
        layers.in_project(folders, root)
    }

    pub(crate) fn in_project(self, folders: &Folders, root: Option<&str>) -> Result<Self, Problem> {
        let project =
            root.map(|it| read_project_layer(it.as_ref())).transpose()?.unwrap_or_default();
        let trust: Trust = store::load(&folders.trust()).ok().flatten().unwrap_or_default();
        let trusted = root.and_then(|it| trust.projects.get(it)) == Some(&project.digest());
        Ok(Self { project, trusted, ..self })
    }

    /// Its permits count, whatever its layer.
    pub(crate) fn at(path: &Path) -> Result<Self, Failure> {
        let (name, alone) = (path.to_string_lossy(), Self { trusted: true, ..Self::default() });
        let of_user = |text: &str| Self {
            user: LayerFiles { config: None, policies: vec![Source::new(&name, text)] },
            ..alone.clone()
        };
        if let Some(pack) = NAMED_PACKS.iter().find(|it| it.name == name && !path.exists()) {
            return Ok(of_user(pack.rules));
        } else if path.is_dir() {
            return Self::in_folder(path);
        }
        let source = read_file(path).map_err(|why| Failure::invalid(why).hint("a policy is a .cedar file, a folder of them, a pack, a controls file, or strict, default or ci"))?;
        let extension = path.extension().map(|it| it.to_string_lossy().to_lowercase());
        Ok(match (extension.as_deref(), base_name(&source)) {
            (_, MANIFEST_FILE) => Self::in_folder(&Path::new(".").join(path).with_file_name(""))?,
            (_, "config.toml") => {
                Self { user: LayerFiles { config: Some(source), policies: Vec::new() }, ..alone }
            }
            (Some("toml" | "json"), _) => of_user(&compile_controls(&source)?),
            _ if source.text.trim_start().starts_with('{') => {
                let signed =
                    Pack::parse(&source.text).map_err(|why| Failure::in_file(path, why))?;
                Self { fleet: Some(signed.contents.layer(&[])?.into()), ..alone }
            }
            _ => of_user(&source.text),
        })
    }

    fn in_folder(path: &Path) -> Result<Self, Failure> {
        let alone = Self { trusted: true, folder: Some(path.into()), ..Self::default() };
        let is_projects = path.canonicalize().is_ok_and(|it| it.ends_with(PROJECT_FOLDER));
        let mut user = read_folder(path, Some("config.toml"))?;
        if path.join(MANIFEST_FILE).exists() {
            return Ok(Self { fleet: Some(pack::read_folder(path, 1, |_| {})?.1.into()), ..alone });
        } else if is_projects {
            return Ok(Self { project: LayerFiles { config: None, ..user }, ..alone });
        } else if path.join(PROJECT_FOLDER).is_dir() && user.policies.is_empty() {
            return Self::in_folder(&path.join(PROJECT_FOLDER));
        }
        user.policies.extend(read_folder(&path.join("policies"), None)?.policies);
        Ok(Self { user, ..alone })
    }

    /// For a folder that may have been named by mistake.
    pub(crate) fn emptiness(&self) -> Option<String> {
        let is_empty = self.fleet.is_none()
            && [&self.user, &self.project].iter().all(|it| **it == LayerFiles::default());
        self.folder.as_ref().filter(|_| is_empty).map(|it| {
            format!(
                "{} holds no .cedar file, and so stands for the built-in rules alone",
                it.display()
            )
        })
    }

    /// With the files of `other` in the place of those that have their names.
    pub(crate) fn with(mut self, other: &Self) -> Self {
        let is_new =
            |it: &Source| !other.user.policies.iter().any(|new| base_name(new) == base_name(it));
        self.project.policies.retain(is_new);
        overlay(&mut self.user, &other.user);
        if other.project != LayerFiles::default() {
            (self.project, self.trusted) = (other.project.clone(), true);
        }
        Self { fleet: other.fleet.clone().or(self.fleet), ..self }
    }

    pub(crate) fn load(&self) -> Result<(UserLayer, ProjectLayer), Problem> {
        Ok((UserLayer::load(&self.user)?, ProjectLayer::load(&self.project)?))
    }

    pub(crate) fn compose(&self) -> Result<Policy, Problem> {
        let (user, project) = self.load()?;
        Policy::compose(
            self.fleet.as_deref(),
            &user,
            &project,
            Circumstances { trusted: self.trusted, now: Timestamp::now(), paused_until: None },
        )
    }

    /// As it would decide once `config.toml` no longer says to monitor.
    pub(crate) fn enforced(&self, machine: Option<Machine>) -> Result<Replay, Problem> {
        let mut policy = self.compose()?;
        policy.config.mode = policy.terms.as_ref().map_or(Mode::Enforce, |it| it.mode);
        Ok(Replay::new(policy, machine))
    }
}

pub(crate) fn this_machine(folders: &Folders) -> Result<Machine, Failure> {
    Ok(Machine {
        variables: palisade_agentd::variables(folders, &std::env::current_exe()?),
        files: Arc::new(Disk),
    })
}

/// This user, in the project around the working directory if there is one.
pub(crate) fn here(folders: &Folders) -> Result<Scene, Failure> {
    let mut scene = Scene::new(
        &resolve(&Disk, &folders.home, true).path,
        &project(folders)?.root.unwrap_or_default(),
    );
    scene.who.user = user_name();
    Ok(scene)
}

pub(crate) fn root(scene: &Scene) -> Option<&str> {
    Some(&*scene.who.project).filter(|it| !it.is_empty())
}

/// The same on every machine.
pub(crate) fn nowhere() -> Scene {
    Scene::new("/home/user".as_ref(), "/home/user/project")
}
