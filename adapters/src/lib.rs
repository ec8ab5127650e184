//! One module per agent host: its payloads as Calls, Verdicts in its convention, and its settings.
//!
//! These turn values into values; reading and writing files is the caller's.
//!
//! Internal to Palisade: only the `palisade` crate has a stable interface.

pub mod claude;
pub mod codex;
mod hooks_file;
mod output;
mod patch;
mod payload;
mod tool;
mod transcript;

use std::path::{Path, PathBuf};

use palisade_model::wire::Finished;
use palisade_model::{Call, Folders};
use serde_json::Value;

pub use transcript::{ToolUse, Transcribed, Transcript};

pub const HOSTS: [&dyn Host; 2] = [&claude::Claude, &codex::Codex];

pub fn host(name: &str) -> Option<&'static dyn Host> {
    HOSTS.into_iter().find(|host| host.name() == name)
}

/// What a hook is told.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    Before(Call),
    /// `kind` is the host's name for the event, which its answer must repeat.
    After {
        kind: String,
        finished: Finished,
    },
    SessionStart {
        session: String,
        cwd: String,
    },
    SessionEnd {
        session: String,
    },
    Other,
}

/// What a hook tells its host about a call.
#[derive(Clone, Copy)]
pub enum Answer<'a> {
    Pass,
    Ask(&'a str),
    Deny(&'a str),
}

/// How to run a shell command confined.
#[derive(Clone, Copy)]
pub struct Launcher<'a> {
    pub shim: &'a Path,
    pub ticket: &'a Path,
}

/// What `install` points a host at.
pub struct Wiring<'a> {
    pub shim: &'a Path,
    pub folders: &'a Folders,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PayloadError(String);

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", file.display())]
pub struct SettingsError {
    pub file: PathBuf,
    pub problem: String,
}

/// A settings file and its text, which is empty if it does not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub file: PathBuf,
    pub text: String,
}

impl Settings {
    fn error(&self, problem: impl ToString) -> SettingsError {
        SettingsError { file: self.file.clone(), problem: problem.to_string() }
    }
}

/// The values of `--add-dir`, of which each use takes at `most` so many.
fn added_by_flag(words: &[String], most: usize) -> Vec<String> {
    let mut folders = Vec::new();
    for (at, word) in words.iter().enumerate().take_while(|(_, it)| *it != "--") {
        folders.extend(word.strip_prefix("--add-dir=").map(String::from));
        if word == "--add-dir" {
            folders.extend(
                words[at + 1..]
                    .iter()
                    .take_while(|it| !it.is_empty() && !it.starts_with('-'))
                    .take(most)
                    .cloned(),
            );
        }
    }
    folders
}

pub trait Host: Sync {
    /// Its name on the command line, which is also its program's.
    fn name(&self) -> &'static str;

    /// The variable that moves its folder from `~/.NAME`.
    fn folder_variable(&self) -> &'static str;

    /// Whether it can put a question to its user.
    fn can_ask(&self) -> bool;

    fn event(&self, payload: &[u8]) -> Result<Event, PayloadError>;

    /// What the hook prints, if anything.
    fn answer(
        &self,
        call: &Call,
        answer: Answer<'_>,
        launcher: Option<Launcher<'_>>,
    ) -> Option<String>;

    /// What a post-tool hook prints to tell the model `text`.
    fn remark(&self, kind: &str, text: &str) -> String {
        payload::remark(kind, text)
    }

    /// The names of the files in its folder that [`Self::rewire`] edits.
    fn settings_files(&self) -> &'static [&'static str];

    /// Takes Palisade out of the settings and, given a `wiring`, puts it in. All else is kept.
    fn rewire(
        &self,
        settings: &mut [Settings],
        wiring: Option<&Wiring<'_>>,
    ) -> Result<(), SettingsError>;

    /// The folder, in its own, under which it keeps its transcripts as `*.jsonl`.
    fn transcripts_folder(&self) -> &'static str;

    /// The tools used in one line of a transcript.
    fn tool_uses(&self, line: &Value, transcript: &mut Transcript) -> Vec<ToolUse>;

    /// Why the host would skip the hooks in these settings, if it would.
    fn switched_off(&self, settings: &[Settings]) -> Option<String>;

    /// The folders that its command line, in `words`, and its settings add to the project.
    fn added_folders(&self, words: &[String], settings: &[Settings]) -> Vec<String>;

    /// What in these settings makes the host's own sandbox defeat network rules and grants.
    fn sandbox_conflict(&self, settings: &[Settings]) -> Option<String>;

    /// Leaves the confining to Palisade or, given the settings as they were `before` that, takes
    /// it back.
    fn hand_over_sandbox(
        &self,
        settings: &mut [Settings],
        before: Option<&[Settings]>,
    ) -> Result<(), SettingsError>;
}
