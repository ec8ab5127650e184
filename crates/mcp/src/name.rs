use std::path::Path;

use palisade_model::{Pins, spelled};

/// Words that start many servers, and so name none.
const STARTERS: &str = "npx npm pnpm yarn bun bunx deno node tsx uv uvx pipx python env sh bash \
    docker podman java dotnet go cargo run exec dlx tool";
/// Parts of a path that say as little.
const FILLERS: &str = "index main __main__ cli dist build src bin lib";

/// That of the pin for this command, or else one from its words. A server's name for itself would
/// let it pass for another.
pub fn server_name(command: &[String], pins: &Pins) -> String {
    if let Some((name, _)) = pins.servers.iter().find(|(_, it)| it.command == command) {
        return name.clone();
    }
    let is_among = |word: &str, list: &str| list.split_whitespace().any(|it| it == word);
    let telling = |word: &String| {
        if let Some(host) =
            url::Url::parse(word).ok().and_then(|it| it.host_str().map(String::from))
        {
            return Some(host);
        }
        let mut stems = Path::new(word)
            .ancestors()
            .filter_map(|it| it.file_name()?.to_str()?.split(['.', '@']).next());
        let stem = stems.find(|it| !is_among(it, FILLERS))?;
        let is_starter = is_among(stem.trim_end_matches(|c: char| c.is_ascii_digit()), STARTERS);
        (!is_starter && !stem.is_empty() && !word.starts_with('-') && !word.contains([' ', '=']))
            .then(|| stem.into())
    };
    spelled(&command.iter().find_map(telling).unwrap_or("server".into()))
}
