//! Codex. The hook rewrites a shell command so that its first line starts the shim; the original
//! follows, never to run, for Codex's own rules to read.

mod rollout;
mod settings;

use palisade_model::wire::Finished;
use palisade_model::{Action, Call};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::payload::{self, Payload};
use crate::{
    Answer, Event, Host, Launcher, PayloadError, Settings, SettingsError, ToolUse, Transcript,
    Wiring, patch, tool,
};

pub struct Codex;

impl Host for Codex {
    fn name(&self) -> &'static str {
        "codex"
    }

    fn folder_variable(&self) -> &'static str {
        "CODEX_HOME"
    }

    /// Codex runs a call whose hook says `ask`.
    fn can_ask(&self) -> bool {
        false
    }

    fn event(&self, payload: &[u8]) -> Result<Event, PayloadError> {
        let payload = Payload::parse(payload)?;
        let output = |finished: &mut Finished| match payload.tool() {
            "Bash" => {
                finished.unwrapped =
                    payload.input().is_ok_and(|Command { command }| !command.starts_with("exec "));
                serde_json::from_str(payload.response()).unwrap_or_default()
            }
            _ => String::new(),
        };
        payload.event(self.name(), || action(&payload), output)
    }

    fn answer(
        &self,
        call: &Call,
        answer: Answer<'_>,
        launcher: Option<Launcher<'_>>,
    ) -> Option<String> {
        let (Answer::Pass, Action::Shell { command }) = (answer, &call.action) else {
            return payload::decision(answer);
        };
        let words = launcher
            .and_then(|it| shlex::try_join([it.shim.to_str()?, "run", it.ticket.to_str()?]).ok());
        let Some(words) = words else {
            return payload::decision(Answer::Deny(
                "Palisade denied the command: it could not be given a ticket",
            ));
        };
        let output = json!({
            "hookEventName": "PreToolUse",
            "permissionDecision": "allow",
            "updatedInput": { "command": format!("exec {words}\n{command}") },
        });
        Some(json!({ "hookSpecificOutput": output }).to_string())
    }

    fn settings_files(&self) -> &'static [&'static str] {
        &["hooks.json", "config.toml"]
    }

    fn rewire(
        &self,
        files: &mut [Settings],
        wiring: Option<&Wiring<'_>>,
    ) -> Result<(), SettingsError> {
        match files {
            [hooks, config] => settings::rewire(hooks, config, wiring),
            _ => Ok(()),
        }
    }

    fn transcripts_folder(&self) -> &'static str {
        "sessions"
    }

    fn tool_uses(&self, line: &Value, transcript: &mut Transcript) -> Vec<ToolUse> {
        Vec::from_iter(rollout::tool_uses(line, transcript))
    }

    fn switched_off(&self, files: &[Settings]) -> Option<String> {
        settings::switched_off(files.last()?)
    }

    fn added_folders(&self, words: &[String], files: &[Settings]) -> Vec<String> {
        files
            .last()
            .into_iter()
            .flat_map(settings::added_folders)
            .chain(crate::added_by_flag(words, 1))
            .collect()
    }

    fn sandbox_conflict(&self, files: &[Settings]) -> Option<String> {
        let config = files
            .last()
            .filter(|it| settings::sandbox_mode(it).as_deref() != Some(settings::NO_SANDBOX))?;
        Some(format!(
            "{} does not set sandbox_mode = \"{}\"",
            config.file.display(),
            settings::NO_SANDBOX
        ))
    }

    fn hand_over_sandbox(
        &self,
        files: &mut [Settings],
        before: Option<&[Settings]>,
    ) -> Result<(), SettingsError> {
        let mode = before
            .map_or(Some(settings::NO_SANDBOX.into()), |it| settings::sandbox_mode(it.last()?));
        files.last_mut().map_or(Ok(()), |it| settings::set_sandbox_mode(it, mode))
    }
}

#[derive(Deserialize)]
struct Command {
    command: String,
}

#[derive(Deserialize)]
struct Image {
    path: String,
}

fn action(payload: &Payload<'_>) -> Result<Action, PayloadError> {
    let command = || payload.input().map(|Command { command }| command);
    match payload.tool() {
        "Bash" => {
            let command = command()?;
            // Codex applies such a line itself, and would not if it were wrapped.
            match patch::in_shell_line(&command) {
                Some((folder, body)) => patch::action(body, folder),
                None => Ok(Action::Shell { command }),
            }
        }
        "apply_patch" => patch::action(&command()?, None),
        "view_image" => Ok(Action::Read { path: payload.input::<Image>()?.path }),
        other => tool::action("codex", other, payload.raw_input()),
    }
}
