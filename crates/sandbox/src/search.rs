//! Sparing a search the broker.
//!
//! A project with a secret is otherwise granted whole, so that a new program in it can be started,
//! and the broker performs every read. A search starts none. So Landlock grants what lies beside
//! each secret, and the broker sees only the opens in the folders that lead to one.

use std::path::Path;

use palisade_model::Protection;
use rustix::fs::{Mode, OFlags, fstat};

use crate::broker::open_exactly;
use crate::{Brokerage, Stillness, Terms};

/// Past this many, a rule for each would cost more than it saves.
pub(crate) const MOST_ENTRIES: usize = 3000;

/// The filter cannot see a path. So the broker gives a folder that Landlock has not granted one of
/// these descriptors, and the filter holds back the opens that start from them.
pub(crate) const WATCHED: std::ops::Range<i32> = 48..64;

pub(crate) struct Search<'a> {
    pub(crate) hidden: Vec<&'a Path>,
    /// A secret that moved into a granted folder could be read there.
    pub(crate) stillness: Stillness,
}

impl<'a> Search<'a> {
    /// `None` unless the command is a search, and each secret is still where the daemon saw it.
    pub(crate) fn begin(terms: &Terms<'a>) -> Option<Self> {
        let hidden = terms.ticket.found.hidden.as_ref()?;
        // A command that could kill its supervisor would outlive the lock.
        if terms.kernel.broker != Brokerage::Full || !terms.kernel.gives(Protection::Signals) {
            return None;
        }
        let stillness = Stillness::keep(&terms.ticket.state)?;
        let is_in_place = |(path, inode): &(String, u64)| {
            let file = open_exactly(path.as_ref(), OFlags::PATH | OFlags::NOFOLLOW, Mode::empty());
            file.and_then(fstat).is_ok_and(|it| (it.st_ino, it.st_nlink) == (*inode, 1))
        };
        let paths = hidden.iter().map(|(path, _)| Path::new(path)).collect();
        hidden.iter().all(is_in_place).then_some(Self { hidden: paths, stillness })
    }
}
