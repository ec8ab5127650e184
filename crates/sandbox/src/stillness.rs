//! A lock that keeps one user's hidden files where they are. Whoever relies on knowing their places
//! shares it, and a broker takes it alone to move or link one.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(5);

/// The lock is on the state folder itself, which can be opened inside a host's sandbox too.
pub struct Stillness(#[expect(dead_code, reason = "closing it lets go of the lock")] File);

impl Stillness {
    /// `None` while a hidden file is on the move.
    pub fn keep(state: &Path) -> Option<Self> {
        File::open(state).ok().filter(|it| it.try_lock_shared().is_ok()).map(Self)
    }

    pub(crate) fn interrupt(state: &Path) -> Option<Self> {
        let (folder, began) = (File::open(state).ok()?, Instant::now());
        // Where nothing can be locked, nobody relies on it either.
        while let Err(std::fs::TryLockError::WouldBlock) = folder.try_lock() {
            if began.elapsed() > PATIENCE {
                return None;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Some(Self(folder))
    }
}
