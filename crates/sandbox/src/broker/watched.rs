//! The folders in which a search's opens come to the broker, to be explained or performed. Where
//! one escapes this, Landlock still refuses the secret.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use rustix::fs::{FileType, fstat};

use super::caller::Caller;
use super::{Broker, Outcome, Reply};
use crate::search::WATCHED;

impl Broker {
    pub(super) fn hand_over_watched(
        &self,
        caller: &Caller,
        folder: OwnedFd,
        close_on_exec: bool,
    ) -> Reply {
        // Another thread could take the number meanwhile, and would lose its file.
        let threads = std::fs::metadata(format!("/proc/{}/task", caller.thread));
        let is_alone = threads.is_ok_and(|it| it.nlink() == 3);
        let free = WATCHED
            .into_iter()
            .find(|it| is_alone && caller.link_to(*it).symlink_metadata().is_err());
        match self.listener.hand_over(caller.notice, folder.as_fd(), free, close_on_exec) {
            Ok(()) => Reply::Answered,
            Err(_) => Reply::File { file: folder, close_on_exec },
        }
    }

    /// A walk goes on from a copy of the descriptor, which has to be watched as well.
    pub(super) fn duplicate(
        &self,
        caller: &Caller,
        fd: i32,
        least: i32,
        close_on_exec: bool,
    ) -> Outcome {
        let is_folder =
            |it: &OwnedFd| fstat(it).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_dir());
        // A walk asks for any number above the standard streams.
        Ok(match caller.duplicate(fd).ok().filter(|it| (0..=3).contains(&least) && is_folder(it)) {
            Some(folder) => self.hand_over_watched(caller, folder, close_on_exec),
            None => Reply::Proceed,
        })
    }
}
