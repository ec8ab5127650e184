//! The languages, MCP servers and agent frameworks of a project.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::{children, text};

/// By the ends of the names of files.
const LANGUAGES: [(&str, &[&str]); 7] = [
    ("Rust", &["Cargo.toml"]),
    ("JavaScript", &["package.json"]),
    ("Python", &["pyproject.toml", "requirements.txt", "setup.py", "Pipfile"]),
    ("Go", &["go.mod"]),
    ("Java", &["pom.xml", "build.gradle", "build.gradle.kts"]),
    ("Ruby", &["Gemfile"]),
    ("Terraform", &[".tf"]),
];
/// By the beginnings of the names of packages.
const FRAMEWORKS: [(&str, &[&str]); 5] = [
    ("LangChain", &["langchain", "langgraph", "@langchain/"]),
    ("OpenAI Agents SDK", &["openai-agents", "@openai/agents"]),
    ("Claude Agent SDK", &["claude-agent-sdk", "@anthropic-ai/claude-agent-sdk"]),
    ("CrewAI", &["crewai"]),
    ("Pydantic AI", &["pydantic-ai"]),
];
const MCP_FILES: [&str; 4] =
    [".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json", ".gemini/settings.json"];

/// At the top, and one folder down.
fn files(root: &Path) -> Vec<PathBuf> {
    let top = children(root);
    let is_own = |it: &&PathBuf| {
        it.file_name()
            .is_some_and(|it| it != "node_modules" && !it.as_encoded_bytes().starts_with(b"."))
    };
    top.iter().filter(is_own).flat_map(|it| children(it)).chain(top.clone()).collect()
}

fn is_one_of(file: &Path, endings: &[&str]) -> bool {
    endings.iter().any(|it| file.to_string_lossy().ends_with(it))
}

pub fn languages(root: &Path) -> Vec<&'static str> {
    let files = files(root);
    LANGUAGES
        .into_iter()
        .filter(|(_, endings)| files.iter().any(|it| is_one_of(it, endings)))
        .map(|(name, _)| name)
        .collect()
}

pub fn frameworks(root: &Path) -> Vec<&'static str> {
    let manifests = files(root)
        .into_iter()
        .filter(|it| is_one_of(it, LANGUAGES[1].1) || is_one_of(it, LANGUAGES[2].1));
    let all: String = manifests.map(|it| text(&it).to_lowercase() + "\n").collect();
    let words = Vec::from_iter(all.split(|c: char| c.is_whitespace() || "\"',[".contains(c)));
    FRAMEWORKS
        .into_iter()
        .filter(|(_, names)| words.iter().any(|word| names.iter().any(|it| word.starts_with(it))))
        .map(|(name, _)| name)
        .collect()
}

pub fn mcp_servers(root: &Path) -> Vec<String> {
    let mut names = BTreeSet::new();
    for file in MCP_FILES {
        let settings: serde_json::Value =
            jsonc_parser::parse_to_serde_value(&text(&root.join(file)), &Default::default())
                .unwrap_or_default();
        names.extend(
            ["mcpServers", "servers"]
                .iter()
                .filter_map(|it| settings[it].as_object())
                .flat_map(|it| it.keys().cloned()),
        );
    }
    let codex = text(&root.join(".codex/config.toml"))
        .parse::<toml_edit::DocumentMut>()
        .unwrap_or_default();
    names.extend(
        codex
            .get("mcp_servers")
            .and_then(|it| it.as_table_like())
            .into_iter()
            .flat_map(|it| it.iter().map(|(name, _)| name.to_string())),
    );
    let spelled = names.iter().map(|it| palisade_model::spelled(it));
    Vec::from_iter(BTreeSet::from_iter(spelled.filter(|it| (1..=64).contains(&it.len()))))
}
