//! Completions and man pages, from the same grammar as the help.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::arguments::Arguments;
use crate::failure::{Done, Failure, SUCCESS};
use crate::output::Output;

pub(super) fn completions(shell: Shell, output: Output) -> Done {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "palisade", &mut script);
    let script = String::from_utf8_lossy(&script);
    output.result(&json!({ "script": script }), script.trim_end())?;
    SUCCESS
}

pub(super) fn pages(folder: &Path) -> Done {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Arguments::command(), folder))
        .map_err(|why| Failure::in_file(folder, why))?;
    SUCCESS
}
