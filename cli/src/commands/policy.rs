use palisade_agentd::store::{self, Trust};
use palisade_agentd::{read_project_layer, read_user_layer};
use palisade_model::{Folders, Printable};
use palisade_policy::{Problem, ProjectLayer, UserLayer};
use serde_json::json;

use super::{no_project, project, with_deep_stack};
use crate::failure::{Done, Failure, SUCCESS};
use crate::output::Output;

fn project_layer(root: &str) -> Result<ProjectLayer, Problem> {
    ProjectLayer::load(&read_project_layer(root.as_ref())?)
}

pub(super) fn validate(folders: &Folders, output: Output) -> Done {
    with_deep_stack(|| {
        let user = read_user_layer(folders).and_then(|it| UserLayer::load(&it));
        let mut problems = user.map_or_else(|problem| vec![problem], |it| it.warnings);
        problems.extend(project(folders)?.root.and_then(|it| project_layer(&it).err()));
        if !problems.is_empty() {
            return Err(Failure::invalid(
                problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"),
            ));
        }
        output.result(&json!({ "ok": true }), "The policy is valid.")?;
        SUCCESS
    })
}

pub(super) fn trust(folders: &Folders, output: Output) -> Done {
    with_deep_stack(|| {
        let root = project(folders)?.root.ok_or_else(no_project)?;
        let layer = project_layer(&root).map_err(Failure::invalid)?;
        super::status::check_permits_count(folders)?;
        let mut trust: Trust = store::load(&folders.trust())?.unwrap_or_default();
        trust.projects.insert(root.clone(), layer.digest.clone());
        // The daemon records what differs between these two looks.
        super::status::of_daemon(folders)?;
        store::save(&folders.trust(), &trust)?;
        super::status::of_daemon(folders)?;

        let shown = layer
            .permits()
            .flat_map(|(rule, text)| [format!("// {}", rule.source), text])
            .collect::<Vec<_>>();
        let mut lines: Vec<String> =
            shown.iter().flat_map(|it| it.lines()).map(|it| Printable(it).to_string()).collect();
        let permits: Vec<_> = layer.permits().map(|(rule, _)| rule).collect();
        lines.push(format!(
            "Permits that now count in {}, until its policy changes: {}.",
            Printable(&root),
            permits.len()
        ));
        output.result(
            &json!({ "project": root, "digest": layer.digest, "permits": permits }),
            lines.join("\n"),
        )?;
        SUCCESS
    })
}
