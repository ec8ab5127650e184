//! `policy`: the workbench.

pub(super) mod layers;
mod learn;
mod read;
pub(super) mod simulate;
pub(super) mod trial;
mod write;

use palisade_model::Folders;

use crate::arguments::Policy;
use crate::failure::Done;
use crate::output::Output;

pub(super) fn policy(folders: &Folders, command: &Policy, output: Output) -> Done {
    match command {
        Policy::Show { path, all } => read::show(folders, path.as_deref(), *all, output),
        Policy::Validate { path } => read::validate(folders, path.as_deref(), output),
        Policy::Diff { old, new } => read::diff(folders, old, new, output),
        Policy::Test { path, trial } => trial::test(folders, path.as_deref(), trial, output),
        Policy::Simulate(arguments) => simulate::simulate(folders, arguments, output),
        Policy::Learn { select, output: file } => {
            learn::learn(folders, &select.selection(), file.as_deref(), output)
        }
        Policy::Fmt { paths, check } => write::fmt(folders, paths, *check, output),
        Policy::Build { file, output: to } => write::build(file.as_deref(), to.as_deref(), output),
        Policy::Trust { yes } => write::trust(folders, *yes, output),
    }
}
