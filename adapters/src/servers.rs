//! The stdio MCP servers in a host's settings, and putting the relay in front of them.

use std::collections::BTreeMap;
use std::path::Path;

use palisade_model::{Folders, spelled};
use serde_json::{Value, json};

use crate::{Settings, SettingsError};

/// The keys under which hosts list servers.
const LISTS: [&str; 3] = ["mcpServers", "mcp_servers", "mcp"];

pub struct Server {
    pub name: String,
    /// Without the relay. Empty for a server that is reached over HTTP.
    pub words: Vec<String>,
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
    /// The variables that its settings give it or pass on to it.
    pub variables: Vec<String>,
    pub is_wrapped: bool,
    /// `install` did not put the relay there, so it stays.
    pub by_hand: bool,
    /// The keys that lead to it.
    path: Vec<String>,
    /// Its `command` is an array, and it has no `args`.
    is_one_array: bool,
}

/// A port is often written as a number.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(all) => all.iter().map(text).collect(),
        one => vec![text(one)],
    }
}

fn server(path: Vec<String>, name: &str, entry: &Value) -> Server {
    let mut words = [texts(&entry["command"]), texts(&entry["args"])].concat();

    let is_relay = words.first().is_some_and(|it| Path::new(it).ends_with("palisade"))
        && words.get(1..3) == Some(&["mcp".into(), "wrap".into()]);
    let relay = words.iter().position(|it| it == "--").filter(|_| is_relay);
    let by_hand =
        is_relay && !words.drain(..relay.map_or(0, |it| it + 1)).any(|it| it == "--folders");
    let env = ["env", "environment"].into_iter().filter_map(|it| entry[it].as_object()).flatten();
    let env = BTreeMap::from_iter(env.map(|(name, it)| (name.clone(), text(it))));
    Server {
        name: spelled(name),
        words,
        variables: env.keys().cloned().chain(texts(&entry["env_vars"])).collect(),
        env,
        cwd: entry["cwd"].as_str().map(String::from),
        is_wrapped: is_relay,
        by_hand,
        path: [path, vec![name.into()]].concat(),
        is_one_array: entry["command"].is_array(),
    }
}

pub fn list(file: &Settings) -> Vec<Server> {
    let top = file.value();
    // Claude Code keeps the user's servers for single projects there too.
    let projects = top["projects"].as_object().into_iter().flatten();
    let holders = [(Vec::new(), &top)]
        .into_iter()
        .chain(projects.map(|(it, own)| (vec!["projects".to_string(), it.clone()], own)));
    let mut servers = Vec::new();
    for ((above, holder), key) in holders.flat_map(|it| LISTS.map(|key| (it.clone(), key))) {
        let entries =
            holder[key].as_object().into_iter().flatten().filter(|(_, it)| it.is_object());
        servers.extend(
            entries.map(|(name, it)| server([&above[..], &[key.into()]].concat(), name, it)),
        );
    }
    servers
}

/// Takes the relay away from in front of each server or, given the program and its folders, puts it there.
pub fn rewrap(file: &mut Settings, relay: Option<(&Path, &Folders)>) -> Result<(), SettingsError> {
    if relay.is_some() || file.text.contains("--folders") {
        // A file that cannot be read would seem to have no servers.
        if file.is_toml() { file.edit_toml(|_| Ok(()))? } else { file.edit_json(|_| Ok(()))? }
    }
    for server in list(file)
        .into_iter()
        .filter(|it| !it.by_hand && !it.words.is_empty() && (it.is_wrapped || relay.is_some()))
    {
        let front = relay.into_iter().flat_map(|(program, folders)| {
            let named = ["mcp".into(), "wrap".into(), format!("--name={}", server.name).into()];
            [program.into()].into_iter().chain(named).chain(folders.to_args()).chain(["--".into()])
        });
        let words = Vec::from_iter(
            front
                .map(|it: std::ffi::OsString| it.to_string_lossy().into_owned())
                .chain(server.words.clone()),
        );
        if file.is_toml() {
            file.edit_toml(|toml| {
                let entry =
                    server.path.iter().try_fold(toml.as_item_mut(), |it, key| it.get_mut(key));
                let entry =
                    entry.and_then(|it| it.as_table_like_mut()).ok_or("a server is not a table")?;
                for (key, mut new) in [
                    ("command", toml_edit::Value::from(&words[0])),
                    ("args", words[1..].iter().collect()),
                ] {
                    let item = entry.entry(key).or_insert(toml_edit::Item::None);
                    item.as_value().inspect(|old| new.decor_mut().clone_from(old.decor()));
                    *item = new.into();
                }
                Ok(())
            })?;
        } else {
            let at = |key| Vec::from_iter(server.path.iter().map(String::as_str).chain([key]));
            file.edit_json(|document| match server.is_one_array {
                true => document.set_at(&at("command"), Some(json!(words))),
                false => document
                    .set_at(&at("command"), Some(json!(words[0])))
                    .and_then(|()| document.set_at(&at("args"), Some(json!(words[1..])))),
            })?;
        }
    }
    Ok(())
}
