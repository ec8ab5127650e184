//! Lines that only search a tree. They open many files, and start no program that they have made.

use crate::{Command, Facts};

const GREPS: &str = "grep egrep fgrep";
const WALKERS: &str = "rg ag find";
const COMPANIONS: &str =
    "sh bash cd echo printf true xargs cat head tail wc sort uniq cut tr ls nl column timeout";

fn is_among(command: &Command, names: &str) -> bool {
    names.split(' ').any(|it| it == command.program)
}

fn has_flag(command: &Command, flags: &str) -> bool {
    flags.split(' ').any(|it| command.flags.contains(it))
}

impl Facts {
    /// A guess for the sake of speed. No protection may rest on it.
    pub fn only_search(&self) -> bool {
        let walks = |it: &Command| {
            is_among(it, WALKERS) || is_among(it, GREPS) && has_flag(it, "-r -R --recursive")
        };
        let fits = |it: &Command| {
            let never_ends = it.program == "tail" && has_flag(it, "-f -F --follow");
            let runs_a_script = is_among(it, "sh bash") && !has_flag(it, "-c");
            [GREPS, WALKERS, COMPANIONS].iter().any(|names| is_among(it, names))
                && !(never_ends || runs_a_script)
        };
        self.commands.iter().any(walks) && self.commands.iter().all(fits)
    }
}
