//! One layer of policy on disk, and the last version of it that was good.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use palisade_model::{Folders, Mode, PolicyChange, limits};
use palisade_policy::{LayerFiles, Problem, ProjectLayer, RuleSummary, Source, UserLayer};

use crate::stamp::Stamp;
use crate::store;

pub const PROJECT_FOLDER: &str = ".palisade";

/// A record of a change names this many rules, and its digest covers the rest.
pub(crate) const RULES_NAMED: usize = 50;

/// Where a layer's files are.
pub(crate) struct Place {
    pub(crate) config: Option<PathBuf>,
    pub(crate) policies: PathBuf,
}

impl Place {
    pub(crate) fn user(folders: &Folders) -> Self {
        Self { config: Some(folders.config.join("config.toml")), policies: folders.policies() }
    }

    pub(crate) fn project(root: &Path) -> Self {
        Self { config: None, policies: root.join(PROJECT_FOLDER) }
    }

    fn policy_files(&self) -> Result<Vec<PathBuf>, Problem> {
        let listed =
            fs::read_dir(&self.policies).and_then(|it| it.map(|it| Ok(it?.path())).collect());
        let mut paths: Vec<PathBuf> = match listed {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Vec::new()
            }
            listed => {
                listed.map_err(|error| Problem::new(&self.policies.to_string_lossy(), error))?
            }
        };
        // Editors keep their locks and swap files under names that start with a dot.
        let hidden = |path: &Path| {
            path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."))
        };
        paths.retain(|it| {
            it.extension().is_some_and(|it| it.eq_ignore_ascii_case("cedar")) && !hidden(it)
        });
        paths.sort();
        Ok(paths)
    }

    fn read(&self) -> Result<LayerFiles, Problem> {
        let mut left = limits::LAYER_BYTES;
        let config = self.config.as_ref().filter(|it| it.symlink_metadata().is_ok());
        Ok(LayerFiles {
            config: config.map(|it| read_source(it, &mut left)).transpose()?,
            policies: self
                .policy_files()?
                .iter()
                .map(|it| read_source(it, &mut left))
                .collect::<Result<_, _>>()?,
        })
    }
}

pub fn read_user_layer(folders: &Folders) -> Result<LayerFiles, Problem> {
    Place::user(folders).read()
}

/// The `*.cedar` files in `folder`, and the settings file beside them.
pub fn read_folder(folder: &Path, settings: Option<&str>) -> Result<LayerFiles, Problem> {
    Place { config: settings.map(|it| folder.join(it)), policies: folder.into() }.read()
}

pub fn read_file(path: &Path) -> Result<Source, Problem> {
    read_source(path, &mut { limits::LAYER_BYTES })
}

pub fn read_project_layer(root: &Path) -> Result<LayerFiles, Problem> {
    Place::project(root).read()
}

fn read_source(path: &Path, left: &mut usize) -> Result<Source, Problem> {
    let name = path.to_string_lossy();
    let read = || match fs::metadata(path)? {
        found if !found.is_file() => Err(io::Error::other("it is not a regular file")),
        found if found.len() > *left as u64 => {
            Err(io::Error::other("the policy is larger than the limit of 16 MiB"))
        }
        _ => io::read_to_string(fs::File::open(path)?.take(*left as u64)),
    };
    let text = read().map_err(|error| Problem::new(&name, error))?;
    *left -= text.len();
    Ok(Source::new(&name, &text))
}

pub(crate) trait Loaded: Sized {
    fn load(files: &LayerFiles) -> Result<Self, Problem>;
    /// What a record of a change compares.
    fn outline(&self) -> (BTreeSet<RuleSummary>, Mode);
}

impl Loaded for UserLayer {
    fn load(files: &LayerFiles) -> Result<Self, Problem> {
        Self::load(files)
    }

    fn outline(&self) -> (BTreeSet<RuleSummary>, Mode) {
        let settings = self.config.settings().into_iter().map(|it| (it, String::new()));
        (self.summaries().into_iter().chain(settings).collect(), self.config.mode)
    }
}

impl Loaded for ProjectLayer {
    fn load(files: &LayerFiles) -> Result<Self, Problem> {
        Self::load(files)
    }

    fn outline(&self) -> (BTreeSet<RuleSummary>, Mode) {
        (self.summaries(), Mode::Enforce)
    }
}

pub(crate) struct Layer<T> {
    pub(crate) place: Place,
    /// Keeps the last good files across a restart.
    saved: PathBuf,
    /// The folder's policy files, as of its stamp.
    listing: (Option<Stamp>, Vec<PathBuf>),
    stamp: Option<Stamp>,
    good: Option<(LayerFiles, Arc<T>)>,
    pub(crate) problem: Option<Problem>,
}

impl<T: Loaded> Layer<T> {
    pub(crate) fn new(place: Place, state: &Path) -> Self {
        let name = palisade_seal::digest(place.policies.as_os_str().as_encoded_bytes());
        let saved = state.join(format!("last-good/{}.json", &name[..32]));
        Self { place, saved, listing: Default::default(), stamp: None, good: None, problem: None }
    }

    /// The layer in force. There is none if it has never been good.
    pub(crate) fn current(&self) -> Result<Arc<T>, Problem> {
        let unread =
            || Problem::new(&self.place.policies.to_string_lossy(), "it has not been read");
        self.good
            .as_ref()
            .map(|(_, it)| it.clone())
            .ok_or_else(|| self.problem.clone().unwrap_or_else(unread))
    }

    /// Takes up an edit, and says what came of it.
    pub(crate) fn refresh(&mut self) -> Option<PolicyChange> {
        let (folder, (listed, paths)) = (|| vec![self.place.policies.clone()], &mut self.listing);
        if Stamp::renew(listed, folder()) {
            *paths = self.place.policy_files().unwrap_or_else(|_| {
                *listed = None;
                folder()
            });
        }
        if !Stamp::renew(&mut self.stamp, paths.iter().chain(&self.place.config).cloned().collect())
        {
            return None;
        }
        let is_first = self.good.is_none() && self.problem.is_none();
        let saved =
            is_first.then(|| store::load::<LayerFiles>(&self.saved).ok().flatten()).flatten();
        let known = self.good.as_ref().map(|(files, _)| files).or(saved.as_ref());
        let read = self.place.read();
        let edited = known != read.as_ref().ok();
        if !edited && self.good.is_some() {
            return self
                .problem
                .take()
                .map(|_| self.change(self.good.as_ref().map(|(_, it)| &**it)));
        }
        let stored =
            || saved.as_ref().filter(|_| edited).and_then(|it| T::load(it).ok()).map(Arc::new);
        let before = self.good.as_ref().map(|(_, it)| it.clone()).or_else(stored);

        let is_news = match read.and_then(|files| Ok((T::load(&files)?, files))) {
            Ok((layer, files)) => {
                if edited && let Err(error) = store::save(&self.saved, &files) {
                    crate::log(error);
                }
                let is_news =
                    edited && (!is_first || saved.is_some() || files != LayerFiles::default());
                (self.good, self.problem) = (Some((files, Arc::new(layer))), None);
                is_news
            }
            Err(problem) => {
                if let Some(files) = saved {
                    self.good = T::load(&files).ok().map(|layer| (files, Arc::new(layer)));
                }
                self.problem.replace(problem.clone()) != Some(problem)
            }
        };
        is_news.then(|| self.change(before.as_deref()))
    }

    fn change(&self, before: Option<&T>) -> PolicyChange {
        let now = self.good.as_ref().map(|(_, it)| &**it);
        let [(old, old_mode), (new, mode)] =
            [before, now].map(|it| it.map(T::outline).unwrap_or_default());
        let only_in = |a: &BTreeSet<RuleSummary>, b| {
            a.difference(b).take(RULES_NAMED).map(|it| it.0.clone()).collect()
        };
        PolicyChange {
            added: only_in(&new, &old),
            removed: only_in(&old, &new),
            mode: (mode != old_mode).then_some(mode),
            folder: self.place.policies.to_string_lossy().into(),
            layer: self.good.as_ref().map(|(files, _)| files.digest()),
            error: self.problem.as_ref().map(Problem::to_string),
        }
    }
}
