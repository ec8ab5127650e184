//! Which of a command's refusals are worth a record.

use std::path::Path;

use crate::{Finding, Mode, limits};

/// In monitor mode a command goes on, and may meet thousands. These are for each kind of access.
const MONITORED_REFUSALS: usize = 100;
/// So many files in one folder say all that there is to say about it.
const SIBLINGS: usize = 3;

/// A folder that holds many programs' files, so that no one program should be granted it.
pub fn is_broad(folder: &Path, home: &Path) -> bool {
    let shared = [
        ".cache",
        ".config",
        ".local",
        ".local/share",
        ".local/state",
        "Desktop",
        "Documents",
        "Downloads",
    ];
    match folder.strip_prefix(home) {
        Ok(inside) => {
            inside.as_os_str().is_empty() || shared.iter().any(|it| inside == Path::new(it))
        }
        Err(_) => {
            let system = [
                "/usr/local",
                "/usr/share",
                "/usr/lib",
                "/var/lib",
                "/var/cache",
                "/var/log",
                "/var/tmp",
                "/run/user",
            ];
            home.starts_with(folder)
                || folder.components().count() <= 2
                || system.iter().any(|it| folder == Path::new(it))
        }
    }
}

impl Finding {
    /// How many more like it may be recorded after those `seen`. 0 if it adds nothing to them.
    pub fn room_after(&self, seen: &[Self], home: &Path) -> usize {
        let alike = || {
            seen.iter().filter(|it| {
                it.mode == self.mode && (self.mode == Mode::Enforce || it.access == self.access)
            })
        };
        let most = if self.mode == Mode::Enforce { limits::REFUSALS } else { MONITORED_REFUSALS };
        let path = Path::new(&self.target);
        let others = || alike().filter(|it| it.rules == self.rules).map(|it| Path::new(&it.target));
        let is_implied = self.mode == Mode::Monitor
            && path.is_absolute()
            && (others().any(|it| path.starts_with(it) && !is_broad(it, home))
                || path.parent().is_some_and(|it| !is_broad(it, home))
                    && others().filter(|it| it.parent() == path.parent()).count() >= SIBLINGS);
        if is_implied || alike().any(|it| (it.access, &it.target) == (self.access, &self.target)) {
            0
        } else {
            most.saturating_sub(alike().count())
        }
    }
}
