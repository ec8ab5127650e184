//! Codex's transcripts, which it calls rollouts.

use serde_json::{Value, json};

use crate::transcript::{ToolUse, Transcript};

pub(super) fn tool_uses(line: &Value, transcript: &mut Transcript) -> Option<ToolUse> {
    let payload = &line["payload"];
    match (line["type"].as_str()?, payload["type"].as_str()) {
        ("session_meta", _) => {
            transcript.note(payload.get("session_id").unwrap_or(&payload["id"]), &payload["cwd"])
        }
        ("turn_context", _) => transcript.note(&Value::Null, &payload["cwd"]),
        ("response_item", Some("function_call")) => return function(payload),
        ("response_item", Some("custom_tool_call")) if payload["name"] == "apply_patch" => {
            return Some(("apply_patch".into(), json!({ "command": payload["input"] })));
        }
        // In code mode the model writes a script, and only these events say what that ran.
        ("event_msg", Some("item_completed"))
            if payload["item"]["id"].as_str()?.starts_with("exec-") =>
        {
            return scripted(&payload["item"]);
        }
        _ => {}
    }
    None
}

fn shell(command: &Value) -> Option<ToolUse> {
    let line = match command.as_array().map(Vec::as_slice) {
        None => command.as_str()?.into(),
        Some([_, flag, script]) if flag == "-lc" || flag == "-c" => script.as_str()?.into(),
        Some(words) => shlex::try_join(words.iter().filter_map(Value::as_str)).ok()?,
    };
    let wrapped = line
        .split_once('\n')
        .filter(|(first, _)| first.starts_with("exec ") && first.contains("palisade-shim"));
    Some(("Bash".into(), json!({ "command": wrapped.map_or(&*line, |(_, original)| original) })))
}

/// Only the tools that a hook hears of.
fn function(payload: &Value) -> Option<ToolUse> {
    let (name, input): (_, Value) =
        (payload["name"].as_str()?, serde_json::from_str(payload["arguments"].as_str()?).ok()?);
    match (payload["namespace"].as_str().filter(|it| it.starts_with("mcp__")), name) {
        (Some(server), _) => Some((format!("{}__{name}", server.trim_end_matches('_')), input)),
        (_, "exec_command") => shell(&input["cmd"]),
        (_, "shell" | "shell_command") => shell(&input["command"]),
        (_, "apply_patch") => Some((name.into(), json!({ "command": input["input"] }))),
        _ => (name == "view_image" || name.starts_with("mcp__")).then(|| (name.into(), input)),
    }
}

fn scripted(item: &Value) -> Option<ToolUse> {
    match item["type"].as_str()? {
        "CommandExecution" => shell(&item["command"]),
        "FileChange" => {
            let files: String = item["changes"]
                .as_object()?
                .keys()
                .map(|it| format!("*** Add File: {it}\n"))
                .collect();
            Some((
                "apply_patch".into(),
                json!({ "command": format!("*** Begin Patch\n{files}*** End Patch") }),
            ))
        }
        "McpToolCall" => Some((
            format!("mcp__{}__{}", item["server"].as_str()?, item["tool"].as_str()?),
            item["arguments"].clone(),
        )),
        _ => None,
    }
}
