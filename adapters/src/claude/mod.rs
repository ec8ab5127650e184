//! Claude Code. Hooks decide; `CLAUDE_CODE_SHELL_PREFIX` sends each shell command through the shim,
//! which leaves the command's text, and so the user's own rules, untouched.

mod script;
mod settings;

use palisade_model::wire::Finished;
use palisade_model::{Action, Call};
use serde::Deserialize;
use serde_json::Value;

pub use script::{Script, shell_for};
pub use settings::{INNER_PREFIX, STATE_VARIABLE};

use crate::payload::{self, Payload};
use crate::{
    Answer, Event, Host, Launcher, PayloadError, Settings, SettingsError, ToolUse, Transcript,
    Wiring, tool,
};

pub const SESSION_VARIABLE: &str = "CLAUDE_CODE_SESSION_ID";

pub struct Claude;

impl Host for Claude {
    fn name(&self) -> &'static str {
        "claude"
    }

    fn folder_variable(&self) -> &'static str {
        "CLAUDE_CONFIG_DIR"
    }

    fn can_ask(&self) -> bool {
        true
    }

    fn event(&self, payload: &[u8]) -> Result<Event, PayloadError> {
        let payload = Payload::parse(payload)?;
        payload.event(self.name(), || action(&payload), |finished| finish(&payload, finished))
    }

    fn answer(&self, _: &Call, answer: Answer<'_>, _: Option<Launcher<'_>>) -> Option<String> {
        payload::decision(answer)
    }

    fn settings_files(&self) -> &'static [&'static str] {
        &["settings.json"]
    }

    fn rewire(
        &self,
        files: &mut [Settings],
        wiring: Option<&Wiring<'_>>,
    ) -> Result<(), SettingsError> {
        files.iter_mut().try_for_each(|file| settings::rewire(file, wiring))
    }

    fn transcripts_folder(&self) -> &'static str {
        "projects"
    }

    fn tool_uses(&self, line: &Value, transcript: &mut Transcript) -> Vec<ToolUse> {
        transcript.note(&line["sessionId"], &line["cwd"]);
        let blocks = line["message"]["content"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| it["type"] == "tool_use");
        blocks.filter_map(|it| Some((it["name"].as_str()?.into(), it["input"].clone()))).collect()
    }

    fn switched_off(&self, files: &[Settings]) -> Option<String> {
        files.iter().find_map(settings::switched_off)
    }

    fn added_folders(&self, words: &[String], files: &[Settings]) -> Vec<String> {
        files
            .iter()
            .flat_map(settings::added_folders)
            .chain(crate::added_by_flag(words, usize::MAX))
            .collect()
    }

    fn sandbox_conflict(&self, files: &[Settings]) -> Option<String> {
        let file = files.iter().find(|it| settings::has_sandbox(it))?;
        Some(format!("{} sets sandbox.enabled", file.file.display()))
    }

    fn hand_over_sandbox(
        &self,
        files: &mut [Settings],
        before: Option<&[Settings]>,
    ) -> Result<(), SettingsError> {
        let enabled = before.is_some_and(|it| it.iter().any(settings::has_sandbox));
        files.iter_mut().try_for_each(|it| settings::set_sandbox(it, enabled))
    }
}

#[derive(Deserialize)]
struct Command {
    command: String,
}

#[derive(Deserialize)]
struct File {
    #[serde(alias = "notebook_path")]
    file_path: String,
}

#[derive(Deserialize)]
struct Search {
    path: Option<String>,
    pattern: Option<String>,
    glob: Option<String>,
}

#[derive(Deserialize)]
struct Fetch {
    url: String,
}

fn action(payload: &Payload<'_>) -> Result<Action, PayloadError> {
    let file = || payload.input().map(|File { file_path }| file_path);
    let shell = || payload.input().map(|Command { command }| Action::Shell { command });
    Ok(match payload.tool() {
        "Bash" => shell()?,
        "Monitor" if shell().is_ok() => shell()?,
        "Read" | "NotebookRead" => Action::Read { path: file()? },
        "Write" => Action::Write { paths: vec![file()?] },
        "Edit" | "MultiEdit" | "NotebookEdit" => Action::Edit { paths: vec![file()?] },
        "Grep" => {
            let Search { path, glob, .. } = payload.input()?;
            // A filter that names a file picks that file, wherever it lies.
            let name = glob.as_deref().map(|it| it.trim_start_matches("**/").trim_matches('*'));
            let picked = name.filter(|it| {
                it.starts_with(".env")
                    || glob.as_deref() == Some(it) && !it.contains(['*', '{', '!'])
            });
            Action::Search { path: joined(path, picked) }
        }
        "Glob" | "LS" => {
            let Search { path, pattern, .. } = payload.input()?;
            let fixed = pattern
                .as_deref()
                .and_then(|it| it.split(['*', '?', '{', '[']).next()?.rsplit_once('/'));
            Action::List { path: joined(path, fixed.map(|(folder, _)| folder)) }
        }
        "WebFetch" => Action::Fetch { url: payload.input::<Fetch>()?.url },
        other => tool::action("claude", other, payload.raw_input())?,
    })
}

fn joined(folder: Option<String>, rest: Option<&str>) -> String {
    let folder = folder.unwrap_or_else(|| ".".into());
    match rest {
        Some(rest) if rest.starts_with(['/', '~']) => rest.into(),
        Some(rest) => format!("{folder}/{rest}"),
        None => folder,
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ShellResult {
    stdout: String,
    stderr: String,
    interrupted: bool,
    background_task_id: Option<String>,
    /// Set where Claude takes a failing status, such as `grep`'s 1, for a success.
    return_code_interpretation: Option<String>,
}

/// Returns the command's output.
fn finish(payload: &Payload<'_>, finished: &mut Finished) -> String {
    if !matches!(payload.tool(), "Bash" | "Monitor") {
        return String::new();
    }
    if let Some(failure) = payload.failure() {
        let status = failure.strip_prefix("Exit code ").and_then(|it| it.lines().next());
        finished.exit = status.and_then(|it| it.trim().parse().ok());
        return failure;
    }
    let result: ShellResult = serde_json::from_str(payload.response()).unwrap_or_default();
    finished.background = payload.tool() == "Monitor" || result.background_task_id.is_some();
    let succeeded =
        !finished.background && !result.interrupted && result.return_code_interpretation.is_none();
    finished.exit = succeeded.then_some(0);
    result.stdout + "\n" + &result.stderr
}
