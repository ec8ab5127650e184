//! The calls in a host's own transcripts, read as its hook would have read them.

use palisade_model::Call;
use serde_json::{Value, json};

use crate::{Event, Hook, Host};

/// A tool's name and input, as a hook would have been told them.
pub type ToolUse = (String, Value);

/// Is shown the lines of one transcript, in order.
pub struct Transcript {
    host: &'static dyn Host,
    pub(crate) session: String,
    pub(crate) cwd: String,
}

pub struct Transcribed {
    /// RFC 3339.
    pub time: String,
    pub call: Call,
}

impl Transcript {
    pub fn new(host: &'static dyn Host) -> Self {
        Self { host, session: String::new(), cwd: String::new() }
    }

    /// The formats are the hosts' own and change, so a line that is not understood holds no call.
    pub fn read(&mut self, line: &[u8]) -> Vec<Transcribed> {
        let line: Value = serde_json::from_slice(line).unwrap_or_default();
        let uses = self.host.tool_uses(&line, self);
        let call = |(tool, input): ToolUse| {
            let payload = json!({
                "hook_event_name": "PreToolUse", "session_id": self.session, "cwd": self.cwd,
                "tool_name": tool, "tool_input": input,
            });
            let Ok(Event::Before { call, .. }) =
                self.host.event(&Hook::of(payload.to_string().as_bytes()))
            else {
                return None;
            };
            Some(Transcribed { time: line["timestamp"].as_str().unwrap_or_default().into(), call })
        };
        uses.into_iter().filter_map(call).collect()
    }

    pub(crate) fn note(&mut self, session: &Value, cwd: &Value) {
        for (known, given) in [(&mut self.session, session), (&mut self.cwd, cwd)] {
            given.as_str().inspect(|it| *known = (*it).into());
        }
    }
}
