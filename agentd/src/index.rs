//! The hidden and protected files in a project, kept up to date so that no command waits for a walk.
//!
//! It uses inotify directly: its queue can be drained just before a ticket is issued, which
//! `notify`, delivering from a thread of its own, cannot promise.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use palisade_model::Access;
use palisade_profile::{Found, Kind, Profile};

use crate::policies::Derived;

/// Indexes kept at once. Each takes one of the user's inotify instances.
const PROJECTS: usize = 8;
/// A larger project is taken to hold a secret, so that its reads are brokered.
const MOST_ENTRIES: usize = 1_000_000;
/// A ticket names no more hidden files than this.
const MOST_NAMED: usize = 256;

#[derive(Default)]
pub(crate) struct Indexes(Vec<Index>);

impl Indexes {
    pub(crate) fn found(&mut self, root: &Path, derived: &Arc<Derived>) -> Found {
        let inode = fs::metadata(root).map_or(0, |it| it.ino());
        let known = self.0.iter().position(|it| it.root == root).map(|it| self.0.remove(it));
        let current = known.filter(|it| it.inode == inode && it.derived.digest == derived.digest);
        let mut index = current
            .and_then(Index::caught_up)
            .unwrap_or_else(|| Index::build(root, inode, derived));
        let found = index.found();
        self.0.insert(0, index);
        self.0.truncate(PROJECTS);
        found
    }
}

struct Index {
    root: PathBuf,
    inode: u64,
    derived: Arc<Derived>,
    /// `None` once watches have run out: the project is then walked for each command.
    inotify: Option<Inotify>,
    folders: HashMap<WatchDescriptor, PathBuf>,
    hidden: BTreeSet<PathBuf>,
    protected: BTreeSet<PathBuf>,
    /// Folders that a command could enter and that could not be listed.
    unlisted: Vec<PathBuf>,
    too_large: bool,
    /// Forbidden files outside the project that have a second name. `None` after a new name appears.
    linked_outside: Option<Vec<PathBuf>>,
}

impl Index {
    fn build(root: &Path, inode: u64, derived: &Arc<Derived>) -> Self {
        let mut index = Self {
            root: root.into(),
            inode,
            derived: derived.clone(),
            inotify: Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok(),
            folders: HashMap::new(),
            hidden: BTreeSet::new(),
            protected: BTreeSet::new(),
            unlisted: Vec::new(),
            too_large: false,
            linked_outside: None,
        };
        index.walk(root.into());
        index
    }

    /// Takes in every pending event, or returns `None` if some were lost.
    fn caught_up(mut self) -> Option<Self> {
        while !self.too_large
            && let Ok(events) = self.inotify.as_ref()?.read_events()
        {
            self.linked_outside = None;
            for event in events {
                let path = self
                    .folders
                    .get(&event.wd)
                    .zip(event.name)
                    .map(|(folder, name)| folder.join(name));
                match path {
                    _ if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) => return None,
                    _ if event.mask.contains(AddWatchFlags::IN_IGNORED) => {
                        drop(self.folders.remove(&event.wd))
                    }
                    Some(path) if event.mask.contains(AddWatchFlags::IN_ISDIR) => self.walk(path),
                    Some(path) => self.note(path),
                    None => {}
                }
            }
        }
        std::mem::take(&mut self.unlisted).into_iter().for_each(|it| self.walk(it));
        Some(self)
    }

    /// Only arrivals are watched: what has left shows when the few matches are looked at.
    fn walk(&mut self, start: PathBuf) {
        let events = AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_MOVED_TO
            | AddWatchFlags::IN_ONLYDIR
            | AddWatchFlags::IN_DONT_FOLLOW;
        let (mut pending, mut entries) = (vec![start], 0);
        while let Some(folder) = pending.pop() {
            let profile = &self.derived.profile;
            let Some(found) = folder.symlink_metadata().ok().filter(fs::Metadata::is_dir) else {
                continue;
            };
            if profile.read.exempts(&folder, &profile.rulings) {
                continue;
            }
            // The watch first, so that nothing arrives unseen during the listing.
            match self.inotify.as_ref().map(|it| it.add_watch(&folder, events)) {
                Some(Ok(watch)) => drop(self.folders.insert(watch, folder.clone())),
                Some(Err(nix::Error::ENOSPC | nix::Error::ENOMEM)) => self.inotify = None,
                _ => {}
            }
            let Ok(listing) = fs::read_dir(&folder) else {
                let reachable =
                    found.uid() == nix::unistd::geteuid().as_raw() || found.mode() & 0o011 != 0;
                self.unlisted.extend(reachable.then_some(folder));
                continue;
            };
            for entry in listing.flatten() {
                entries += 1;
                match entry.file_type().is_ok_and(|it| it.is_dir()) {
                    true => pending.push(entry.path()),
                    false => self.note(entry.path()),
                }
            }
            if entries > MOST_ENTRIES {
                (self.too_large, self.inotify) = (true, None);
                return;
            }
        }
    }

    fn note(&mut self, path: PathBuf) {
        let denied = |access| !self.derived.profile.path(access, &path, Kind::File).permits(&[]);
        if denied(Access::Read) {
            self.hidden.insert(path);
        } else if self.derived.profile.path(Access::Write, &path, Kind::File).is_forbidden() {
            self.protected.insert(path);
        }
    }

    fn found(&mut self) -> Found {
        let (mut linked, mut hidden) = (Vec::new(), Vec::new());
        for (files, are_hidden) in [(&mut self.hidden, true), (&mut self.protected, false)] {
            files.retain(|path| match path.symlink_metadata() {
                Ok(found) => {
                    linked.extend(
                        path.to_str()
                            .filter(|_| found.nlink() > 1 && !found.is_dir())
                            .map(String::from),
                    );
                    hidden.extend(
                        path.to_str().filter(|_| are_hidden).map(|it| (it.into(), found.ino())),
                    );
                    true
                }
                // One in a folder that is shut for now is still there.
                Err(error) => error.kind() == std::io::ErrorKind::PermissionDenied,
            });
        }
        let profile = &self.derived.profile;
        let outside = self.linked_outside.get_or_insert_with(|| linked_outside(profile));
        linked.extend(outside.iter().filter_map(|it| it.to_str().map(String::from)));
        let exposed =
            outside.iter().any(|it| !profile.path(Access::Read, it, Kind::File).permits(&[]));
        let is_unsure = exposed || self.too_large || !self.unlisted.is_empty();
        let is_whole =
            !is_unsure && hidden.len() == self.hidden.len() && hidden.len() <= MOST_NAMED;
        Found {
            secrets: is_unsure || !self.hidden.is_empty(),
            linked,
            hidden: is_whole.then_some(hidden),
        }
    }
}

/// Looks at each forbidden path and what lies directly in it: deeper down are caches, not keys.
fn linked_outside(profile: &Profile) -> Vec<PathBuf> {
    let forbidden = |path: &Path| profile.path(Access::Write, path, Kind::File).is_forbidden();
    let named = profile.write.places.iter().map(|it| Path::new(&it.0)).filter(|it| forbidden(it));
    let files = named.flat_map(|path| {
        let inside = fs::read_dir(path).into_iter().flatten().flatten().take(256);
        inside.map(|it| it.path()).chain([path.into()])
    });
    files
        .filter(|it| it.symlink_metadata().is_ok_and(|it| it.is_file() && it.nlink() > 1))
        .collect()
}
