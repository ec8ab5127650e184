//! A policy in force, as one text. Its digest names the policy in records and bundles.

use palisade_model::Mode;
use serde::Serialize;

use crate::{LayerFiles, Problem, Source};

/// Holds what the files say, and not where they lie.
#[derive(Serialize)]
struct File<'a> {
    layer: &'static str,
    name: &'a str,
    text: &'a str,
}

#[derive(Serialize)]
pub(crate) struct Document<'a> {
    version: u32,
    pub(crate) mode: Mode,
    /// False if the project has permits that are not trusted.
    pub(crate) project_permits_count: bool,
    /// The ids of the rules whose time is up.
    pub(crate) expired: Vec<&'a str>,
    /// How many of the pack's exceptions have ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) exceptions_ended: Option<usize>,
    files: Vec<File<'a>>,
}

impl<'a> Document<'a> {
    pub(crate) fn of(
        builtin: [(&'a str, &'a str); 2],
        fleet: &'a [Source],
        user: &'a LayerFiles,
        project: &'a LayerFiles,
    ) -> Self {
        let file = |layer| {
            move |Source { name, text }: &'a Source| File {
                layer,
                name: name.rsplit('/').next().unwrap_or(name),
                text,
            }
        };
        let of_layer = |layer, files: &'a LayerFiles| {
            files.config.iter().chain(&files.policies).map(file(layer))
        };
        let builtin = builtin.into_iter().map(|(name, text)| File { layer: "builtin", name, text });
        Self {
            version: 1,
            mode: Mode::Enforce,
            project_permits_count: true,
            expired: Vec::new(),
            exceptions_ended: None,
            files: builtin
                .chain(fleet.iter().map(file("fleet")))
                .chain(of_layer("user", user))
                .chain(of_layer("project", project))
                .collect(),
        }
    }

    pub(crate) fn text(&self) -> Result<String, Problem> {
        serde_json::to_string(self).map_err(|error| Problem::new("the policy", error))
    }
}
