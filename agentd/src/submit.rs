//! Calls from other people's programs: the SDKs and the sidecar.

use std::time::{Duration, Instant, UNIX_EPOCH};

use palisade_adapters::{Event, Hook};
use palisade_model::wire::{Answered, Asking, Route, Stages, Submission};
use palisade_model::{Action, Applied, Call, Claimed, Effect, Observed, shell_word};
use serde_json::{json, value::RawValue};

use crate::daemon::Daemon;
use crate::decide::micros;
use crate::say;

const NAME_BYTES: usize = 1024;
const MOST_CLAIMS: usize = 128;

/// What the host's own hook would make of the tool's use.
fn native_action(given: &Submission) -> Result<Action, String> {
    let host = given.host.as_deref().and_then(palisade_adapters::host);
    let host = host.ok_or("`native` needs a `host` that Palisade knows")?;
    let input: &RawValue = serde_json::from_str(given.arguments.as_deref().unwrap_or("{}"))
        .map_err(|why| format!("`arguments` is not JSON: {why}"))?;
    let (cwd, tool) = (json!(given.cwd), json!(given.tool));
    let payload = format!(
        r#"{{"hook_event_name":"PreToolUse","session_id":"-","cwd":{cwd},"tool_name":{tool},"tool_input":{input}}}"#
    );
    match host.event(&Hook::of(payload.as_bytes())) {
        Ok(Event::Before { call, .. }) => Ok(call.action),
        Ok(_) => Err("this host's tools cannot be read that way".into()),
        Err(why) => Ok(Action::Unreadable { error: why.to_string() }),
    }
}

/// The error is the caller's fault.
pub fn call_of(mut given: Submission) -> Result<Call, String> {
    if given.native {
        (given.action, given.arguments) = (native_action(&given)?, None);
    }
    let Submission { mut action, cwd, host, mut session, tool, claimed, arguments, words, .. } =
        given;
    let Claimed { id, agent, human, lineage, scopes } = &claimed;
    let names = [&host, &session, &tool, id, agent, human].into_iter().flatten();
    let longest = names.chain(lineage).chain(scopes).map(String::len).max();
    if longest > Some(NAME_BYTES) || lineage.len().max(scopes.len()) > MOST_CLAIMS {
        return Err(format!(
            "a name is past the limit of {NAME_BYTES} bytes, or a list past that of {MOST_CLAIMS} names"
        ));
    } else if !cwd.starts_with('/') {
        return Err("`cwd` is not an absolute path".into());
    }
    if !words.is_empty() {
        action = Action::Shell {
            command: Vec::from_iter(words.iter().map(|it| shell_word(it))).join(" "),
        };
    }
    if let (Action::Tool(tool), Some(arguments)) = (&mut action, arguments)
        && let Err(why) = palisade_arguments::read(tool, &arguments)
    {
        action = Action::Unreadable { error: why.to_string() };
    }
    if let Action::Commitment(intent) = &action {
        intent.check()?;
        session = Some(intent.call_id.clone());
    }
    let named = match &action {
        Action::Tool(it) => &it.name,
        Action::Commitment(it) => it.kind.name(),
        _ => "call",
    };
    let tool = tool.unwrap_or_else(|| palisade_model::excerpt(named, NAME_BYTES));
    Ok(Call {
        session,
        claimed,
        ..Call::new(host.as_deref().unwrap_or(Submission::HOST), &tool, cwd, action)
    })
}

impl Daemon {
    /// The inner error is the caller's fault.
    pub(crate) fn submit(
        &self,
        given: Submission,
        observed: Observed,
    ) -> Result<Result<Answered, String>, String> {
        let (words, is_check, began) = (given.words.clone(), given.check, Instant::now());
        let route = if words.is_empty() && !given.native { Route::Gated } else { Route::Direct };
        let gives_up =
            given.deadline.and_then(|it| UNIX_EPOCH.checked_add(Duration::from_millis(it)));
        let call = match call_of(given) {
            Ok(call) => call,
            Err(why) => return Ok(Err(why)),
        };
        if is_check {
            let (verdict, warnings) = self.check(call)?;
            return Ok(Ok(Answered {
                allowed: verdict.enforced == Effect::Allow,
                seq: None,
                session: None,
                applied: None,
                message: verdict.refusal(),
                verdict,
                launch: None,
                token: None,
                warnings,
                stages: Stages { policy_micros: micros(began), ledger_micros: 0 },
            }));
        }

        let intent =
            if let Action::Commitment(it) = &call.action { Some(it.clone()) } else { None };
        let usual = Asking::new(call);
        let deadline = usual.deadline.min(gives_up.unwrap_or(usual.deadline));
        let decided = self.answer(Asking { route, deadline, ..usual }, observed)?;
        let allowed = decided.applied == Applied::Passed;
        let token =
            intent.filter(|_| allowed).map(|it| say::mint(&it, &decided, &self.recorder.signer()));
        let token =
            token.transpose().map_err(|why| format!("the say token cannot be made: {why}"))?;
        let launch = decided.ticket.as_ref().filter(|_| !words.is_empty()).map(|ticket| {
            let start = [&*self.shim.to_string_lossy(), "run", &ticket.to_string_lossy(), "--"]
                .map(String::from);
            start.into_iter().chain(words).collect()
        });
        Ok(Ok(Answered {
            allowed,
            seq: Some(decided.seq),
            applied: Some(decided.applied),
            message: if allowed { String::new() } else { decided.refusal("this program") },
            session: Some(decided.session),
            verdict: decided.verdict,
            launch,
            token,
            warnings: decided.warnings,
            stages: decided.stages,
        }))
    }
}
