//! Whether a folder holds anything that must not be read, as far as that can be told without
//! walking it.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use palisade_model::Access;
use palisade_profile::{Kind, Pattern};
use rustix::fs::{AtFlags, CWD, accessat};
use rustix::io::Errno;

use crate::Terms;
use crate::search::Search;

pub(crate) struct Secrets<'a> {
    /// Denied paths that exist, and that only Landlock would keep from the user.
    named: Vec<&'a Path>,
    /// Patterns that deny, unless the daemon's index shows that nothing matches them.
    patterns: Vec<&'a Pattern>,
}

/// Another user's file that its mode already shuts, as `/etc/shadow`, is no reason to split a folder.
fn is_within_reach(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| {
        let is_refused = |it| accessat(CWD, path, it, AtFlags::EACCESS) == Err(Errno::ACCESS);
        let is_foreign = found.is_file() && found.uid() != rustix::process::geteuid().as_raw();
        !(is_foreign
            && [rustix::fs::Access::READ_OK, rustix::fs::Access::EXEC_OK]
                .into_iter()
                .all(is_refused))
    })
}

impl<'a> Secrets<'a> {
    /// For reading and for executing, which name much the same paths.
    pub(crate) fn find(terms: &Terms<'a>, search: Option<&Search<'a>>) -> [Self; 2] {
        let mut known = HashMap::new();
        [Access::Read, Access::Execute].map(|access| {
            Self::for_access(terms, access, search, |path| {
                *known.entry(path.as_os_str()).or_insert_with(|| is_within_reach(path))
            })
        })
    }

    fn for_access(
        terms: &Terms<'a>,
        access: Access,
        search: Option<&Search<'a>>,
        mut is_within_reach: impl FnMut(&'a Path) -> bool,
    ) -> Self {
        let table = terms.profile.table(access);
        let denied = |cells: usize| {
            let plain = table.cells.get(cells).and_then(|it| it.known.first());
            plain.is_none_or(|(_, id)| !terms.accepts(terms.profile.ruling(*id)))
        };
        let named = table
            .places
            .iter()
            .filter(|it| denied(it.1) || denied(it.2))
            .map(|it| Path::new(&it.0));

        let allowed_cells =
            (0..table.cells.len()).filter(|it| !denied(*it)).map(|it| &table.cells[it]);
        let mut denying = vec![false; table.patterns.len()];
        for cells in allowed_cells {
            let denials = cells
                .known
                .iter()
                .filter(|(_, id)| cells.partial || !terms.accepts(terms.profile.ruling(*id)));
            for index in denials.flat_map(|(set, _)| set) {
                denying.get_mut(*index).map(|it| *it = true).unwrap_or_default();
            }
        }
        let indexed = |pattern: &Pattern| {
            (!terms.ticket.found.secrets || search.is_some())
                && terms.ticket.roots().any(|root| Path::new(&pattern.base).starts_with(root))
        };
        let patterns =
            table.patterns.iter().zip(denying).filter(|(it, denies)| *denies && !indexed(it));
        Self {
            named: named
                .filter(|it| is_within_reach(it))
                .chain(search.iter().flat_map(|it| it.hidden.iter().copied()))
                .collect(),
            patterns: patterns.map(|(it, _)| it).collect(),
        }
    }

    pub(crate) fn lie_under(&self, folder: &Path) -> bool {
        self.named.iter().any(|it| it.starts_with(folder))
            || self.patterns.iter().any(|it| it.reaches_into(folder))
    }

    /// Whether only a walk of `folder` could tell which of its entries hold one.
    pub(crate) fn lie_anywhere_in(&self, folder: &Path) -> bool {
        let covers = |it: &&Pattern| {
            folder.starts_with(&it.base)
                && (it.reaches_into(folder) || it.matches(folder, Kind::Folder))
        };
        self.patterns.iter().any(covers)
    }
}
