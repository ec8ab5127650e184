//! Which files a program's name stands for.

use std::ffi::OsStr;
use std::path::PathBuf;

/// Where git keeps its helpers, from a folder in `PATH`.
const GIT_HELPERS: [&str; 2] = ["../lib/git-core", "../libexec/git-core"];

/// Whether it runs a script that is named among its arguments. A version may follow the name.
pub fn is_interpreter(name: &str) -> bool {
    const NAMES: &str =
        "sh bash dash zsh ksh fish python node perl ruby php lua tclsh awk gawk mawk";
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    NAMES.split(' ').any(|it| it == name)
}

/// The files of that name on the user's own `path`. A file elsewhere may lie in another project,
/// whose commands could have written it.
pub fn program_files(name: &str, path: &OsStr) -> Vec<PathBuf> {
    let folders = std::env::split_paths(path).filter(|it| it.is_absolute());
    let helpers = GIT_HELPERS.into_iter().filter(|_| name.starts_with("git"));
    let files = folders
        .flat_map(|folder| helpers.clone().chain(["."]).map(move |it| folder.join(it).join(name)));
    files.filter(|it| it.is_file()).collect()
}

/// The preset that gives `program` its credential, by the name that the kernel shows for it.
pub fn preset_for(program: &str) -> Option<&str> {
    Some(match program {
        "ssh" => "git-ssh",
        "git" | "git-remote-http" => "git-https",
        "gpg" | "ssh-keygen" => "signing",
        "npm" | "pnpm" | "pip" | "pip3" | "uv" | "cargo" => "registries",
        "az" => "azure",
        "gh" | "aws" | "gcloud" | "kubectl" | "docker" => program,
        _ => return None,
    })
}
