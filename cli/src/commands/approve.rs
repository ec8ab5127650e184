use palisade_agentd::approvals::{self, Waiting};
use palisade_model::wire::{Reply, Request};
use palisade_model::{Action, Folders, Printable};
use palisade_shim::client;
use serde_json::{Value, json};

use crate::arguments::Approve;
use crate::failure::{Done, Exit, Failure, SUCCESS};
use crate::output::Output;

fn describe(Waiting { id, subject, rules, .. }: &Waiting) -> String {
    let mut lines =
        vec![format!("{id}  {} in {}", Printable(&subject.host), Printable(&subject.cwd))];
    lines.extend(subject.call.summary().split('\n').map(|it| format!("    {}", Printable(it))));
    lines.extend(
        rules.iter().map(|it| format!("  {}: {}", Printable(&it.id), Printable(&it.reason))),
    );
    lines.join("\n")
}

fn as_json(Waiting { id, session, subject, rules, needs_unconfined, .. }: &Waiting) -> Value {
    json!({
        "id": id, "host": subject.host, "session": session, "project": subject.project, "cwd": subject.cwd,
        "call": subject.call, "rules": rules, "needs_unconfined": needs_unconfined,
    })
}

pub(super) fn approve(
    folders: &Folders,
    &Approve { id, unconfined, duration }: &Approve,
    output: Output,
) -> Done {
    let waiting = approvals::waiting(folders);
    let Some(id) = id else {
        let shown = waiting
            .iter()
            .map(|it| format!("{}\n  To let it run once: {}", describe(it), it.command()));
        let text = Some(Vec::from_iter(shown).join("\n")).filter(|it| !it.is_empty());
        let value = json!({ "waiting": Vec::from_iter(waiting.iter().map(as_json)) });
        output.result(&value, text.as_deref().unwrap_or("Nothing waits for approval."))?;
        return SUCCESS;
    };
    let call = waiting.iter().find(|it| it.id == id).ok_or_else(|| {
        Failure::invalid(format!("no call {id} waits for approval"))
            .hint("`palisade approve` lists those that do")
    })?;
    if call.needs_unconfined && !unconfined {
        return Err(Failure::invalid(
            "this command failed for want of privileges, which it cannot have while confined",
        )
        .hint(call.command()));
    } else if unconfined && !matches!(call.subject.call, Action::Shell { .. }) {
        return Err(Failure::invalid("only a shell command can run unconfined"));
    } else if unconfined && super::status::pack(folders)?.is_some_and(|it| !it.unconfined) {
        return Err(Failure::new(Exit::Unsafe, "the fleet's pack lets no command run unconfined"));
    } else if duration > approvals::LONGEST {
        return Err(Failure::invalid("an approval lasts a day at most"));
    }
    let cwd = Some(call.subject.project.clone().unwrap_or_else(|| "/".into()));
    match client::ask(folders, Request::Status { cwd })? {
        Reply::Status(status) if status.stopped => {
            return Err(Failure::new(Exit::Unsafe, "Palisade is stopped")
                .hint("run `palisade resume` first"));
        }
        Reply::Status(status) if status.policy.as_ref() != Some(&call.policy) => {
            return Err(Failure::invalid("the policy has changed since this call was refused")
                .hint("retry the call, and approve the new refusal"));
        }
        _ => {}
    }
    client::ask(folders, Request::Approve { id, unconfined, lasts: duration })?;
    let how = if unconfined { " with no sandbox" } else { "" };
    let within = jiff::SignedDuration::try_from(duration)?;
    let value = json!({ "approved": as_json(call), "unconfined": unconfined });
    output.result(
        &value,
        format_args!("{}\nApproved: it may run once{how}, within {within:#}.", describe(call)),
    )?;
    SUCCESS
}
