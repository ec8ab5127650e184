//! `palisade`: each subcommand parses its flags, calls a library and prints.

mod arguments;
mod commands;
mod failure;
mod output;
mod terminal;

use clap::Parser;
use palisade_shim::status;

use crate::arguments::{Arguments, Command, Mcp};
use crate::failure::Exit;
use crate::output::Output;

fn main() {
    let Arguments { json, folders, command } = Arguments::try_parse().unwrap_or_else(|error| {
        let _ = error.print();
        std::process::exit(if error.use_stderr() { Exit::Invalid as i32 } else { 0 });
    });
    let output = Output { json };
    let is_run = matches!(command, Command::Run(_) | Command::Mcp(Mcp::Wrap(_)));
    let status = commands::dispatch(command, folders, output).unwrap_or_else(|failure| {
        output.failure(&failure, !is_run);
        if is_run { status::FAILED } else { failure.exit as i32 }
    });
    std::process::exit(status);
}
