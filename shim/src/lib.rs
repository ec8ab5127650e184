//! The hook entry, the launcher and the supervisor. It starts on every call: no tokio, no Cedar.
//!
//! Internal to Palisade: only the `palisade` crate has a stable interface.

mod added_folders;
pub mod client;
mod environment;
mod hook;
mod launch;
mod managed;
mod prefix;
mod programs;
mod shell;
mod stop;
mod supervise;
mod tunnel;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;

pub use launch::decline;
pub use managed::managed_folders;
pub use stop::{end_commands, supervisors};

/// `run`'s own exit statuses.
pub mod status {
    pub const FAILED: i32 = 125;
    pub const REFUSED: i32 = 126;
    pub const NOT_FOUND: i32 = 127;
}

const USAGE: &str = "\
Palisade's entry for agent hosts. `palisade install` sets it up.

Usage: palisade-shim hook HOST    decide the call on standard input
       palisade-shim run TICKET   run an allowed command, confined
       palisade-shim SCRIPT       the same, as Claude Code's shell prefix";

/// Runs `palisade-shim` and returns its exit status.
pub fn main(arguments: &[OsString]) -> i32 {
    programs::stand_in::stand_in();
    let is_as_to_a_shell = arguments
        .first()
        .is_none_or(|it| ["-c", "-l", "-i", "-lc", "--login"].iter().any(|flag| it == flag));
    if let Some(own) =
        std::env::var_os(palisade_adapters::opencode::SHELL_VARIABLE).filter(|_| is_as_to_a_shell)
    {
        return shell::main(&own, arguments);
    }
    let Some((first, rest)) = arguments.split_first() else {
        // Copilot runs a project's Claude Code hooks without their arguments.
        if std::env::var_os("COPILOT_PROJECT_DIR").is_some() {
            return hook::main("claude".as_ref(), &[]);
        }
        say(USAGE);
        return hook::BLOCK;
    };
    match (first.to_str(), rest) {
        (Some("hook"), [host, rest @ ..]) => hook::main(host, rest),
        (Some("run"), [ticket]) => launch::ticket(ticket.as_ref()),
        (Some("run"), [ticket, dashes, words @ ..]) if dashes == "--" => {
            launch::words(ticket.as_ref(), words)
        }
        (Some("tunnel"), [host, port]) => tunnel::main(host, port),
        (Some("ssh"), arguments) => tunnel::ssh(arguments),
        (Some("--help" | "-h"), []) => print(USAGE),
        (Some("--version" | "-V"), []) => {
            print(concat!("palisade-shim ", env!("CARGO_PKG_VERSION")))
        }
        // A host takes only this status for a block, and this may be a mangled hook.
        (Some("hook" | "run"), _) | (_, [_, ..]) => {
            say(USAGE);
            hook::BLOCK
        }
        (_, []) => prefix::main(first),
    }
}

fn print(text: impl Display) -> i32 {
    match writeln!(std::io::stdout(), "{text}") {
        Ok(()) => 0,
        Err(_) => hook::BLOCK,
    }
}

/// Unlike `eprintln!`, it does not panic where standard error is closed.
fn say(text: impl Display) {
    let _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}
