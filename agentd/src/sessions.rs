//! A session's project is fixed when it starts, so that a `cd` widens nothing. It is kept on disk,
//! so that a restart of the daemon widens nothing either.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use palisade_policy::Project;
use palisade_profile::Disk;
use serde::{Deserialize, Serialize};

use crate::{Error, store};

/// After this long without a call, `palisade run` begins a new session.
const RUN_IDLE: Duration = Duration::from_secs(3600);
/// After this long, a session whose end was never reported is forgotten.
const ABANDONED: Duration = Duration::from_secs(30 * 86_400);
/// How stale the time of a session's last call may be on disk.
const TOUCH_EVERY: Duration = Duration::from_secs(60);
const IN_MEMORY: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Session {
    pub(crate) name: String,
    pub(crate) project: Project,
}

pub(crate) struct Sessions {
    folder: PathBuf,
    home: PathBuf,
    /// By file, with the time that the file bears.
    open: HashMap<PathBuf, (Session, SystemTime)>,
}

fn age(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_default()
}

impl Sessions {
    pub(crate) fn new(state: &Path, home: &Path) -> Self {
        let folder = state.join("sessions");
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            if entry.metadata().and_then(|it| it.modified()).is_ok_and(|it| age(it) > ABANDONED) {
                let _ = fs::remove_file(entry.path());
            }
        }
        Self { folder, home: home.into(), open: HashMap::new() }
    }

    fn file(&self, host: &str, name: Option<&str>, root: Option<&str>) -> PathBuf {
        self.folder.join(format!(
            "{}.json",
            &palisade_seal::digest(format!("{host:?}{name:?}{root:?}"))[..32]
        ))
    }

    pub(crate) fn project_around(&self, cwd: &str) -> Project {
        Project::around(&Disk, cwd.as_ref(), &self.home)
    }

    /// The session `name`, begun in `cwd` if it is new. With no name, the one that runs in that
    /// project share.
    pub(crate) fn enter(
        &mut self,
        host: &str,
        name: Option<&str>,
        cwd: &str,
    ) -> Result<&mut Session, Error> {
        let shared = name.is_none().then(|| self.project_around(cwd));
        let file = self.file(host, name, shared.as_ref().and_then(|it| it.root.as_deref()));
        let known = self.open.remove(&file).or_else(|| load(&file));
        let (mut session, mut touched) =
            match known.filter(|(_, it)| name.is_some() || age(*it) < RUN_IDLE) {
                Some(known) => known,
                None => {
                    let name = match name {
                        Some(name) => name.into(),
                        None => format!("run-{}", palisade_seal::random_name()?),
                    };
                    let session = Session { name, project: self.project_around(cwd) };
                    store::save(&file, &session)?;
                    (session, SystemTime::now())
                }
            };
        session.project = shared.unwrap_or(session.project);
        if age(touched) > TOUCH_EVERY {
            touched = SystemTime::now();
            let _ = File::open(&file).and_then(|it| it.set_modified(touched));
        }
        if self.open.len() >= IN_MEMORY {
            self.open.clear();
        }
        Ok(&mut self.open.entry(file).or_insert((session, touched)).0)
    }

    /// Begins the session `name` afresh, with the folders that the user `added` to the host's own.
    pub(crate) fn begin(
        &mut self,
        host: &str,
        name: &str,
        cwd: &str,
        added: &[String],
    ) -> Result<(), Error> {
        let real = |it: &String| Project::at(&Disk, it.as_ref(), &self.home).root;
        let added: Vec<String> = added.iter().filter_map(real).collect();
        let project = self.project_around(cwd).with(&Disk, &added, &self.home);
        let file = self.file(host, Some(name), None);
        self.open.remove(&file);
        store::save(&file, &Session { name: name.into(), project })
    }

    /// The project of the session `name` if there is one, without beginning it.
    pub(crate) fn project_of(&self, host: &str, name: Option<&str>, cwd: &str) -> Project {
        let known = name.and_then(|_| load(&self.file(host, name, None)));
        known.map_or_else(|| self.project_around(cwd), |(session, _)| session.project)
    }

    /// The project and the name of the session that such a call would join, without beginning it.
    pub(crate) fn peek(&self, host: &str, name: Option<&str>, cwd: &str) -> (Project, String) {
        let project = self.project_of(host, name, cwd);
        let shared = || {
            load(&self.file(host, None, project.root.as_deref()))
                .filter(|(_, it)| age(*it) < RUN_IDLE)
        };
        let name = name.map(String::from).or_else(|| shared().map(|(it, _)| it.name));
        (project, name.unwrap_or_default())
    }

    pub(crate) fn end(&mut self, host: &str, name: &str) {
        let file = self.file(host, Some(name), None);
        self.open.remove(&file);
        let _ = fs::remove_file(file);
    }
}

fn load(file: &Path) -> Option<(Session, SystemTime)> {
    Some((store::load(file).ok()??, fs::metadata(file).ok()?.modified().ok()?))
}
