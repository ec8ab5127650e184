//! A server may answer a call by asking for input, and the client then repeats the call. The
//! approval of the first round covers the next, once, if the server did ask.

use std::collections::VecDeque;

use palisade_model::wire::{Decided, Route};
use palisade_model::{Effect, ToolCall};
use serde_json::Value;

const MOST: usize = 16;

struct Approved {
    id: Value,
    call: ToolCall,
    next: Route,
    wants_input: bool,
}

#[derive(Default)]
pub(crate) struct Rounds(VecDeque<Approved>);

impl Rounds {
    pub(crate) fn passed(&mut self, id: &str, call: ToolCall, decided: &Decided) {
        if decided.verdict.enforced != Effect::Ask {
            return;
        }
        let approved = decided.verdict.findings.iter().flat_map(|it| it.rules.clone()).collect();
        let next = Route::Round { first: decided.seq, session: decided.session.clone(), approved };
        let id = serde_json::from_str(id).unwrap_or_default();
        self.0.truncate(MOST - 1);
        self.0.push_front(Approved { id, call, next, wants_input: false });
    }

    /// Takes note of a frame from the server.
    pub(crate) fn observe(&mut self, frame: &[u8]) {
        if self.0.iter().all(|it| it.wants_input) {
            return;
        }
        let Ok(message) = serde_json::from_slice::<Value>(frame) else { return };
        let wants_input = message["result"]["resultType"] == "input_required";
        self.0.retain_mut(|it| {
            let is_answered =
                !it.wants_input && it.id == message["id"] && message["method"].is_null();
            it.wants_input |= is_answered && wants_input;
            it.wants_input || !is_answered
        });
    }

    pub(crate) fn route(&mut self, call: &ToolCall) -> Route {
        let found = self.0.iter().position(|it| it.wants_input && it.call == *call);
        found.and_then(|it| self.0.remove(it)).map_or(Route::Relay, |it| it.next)
    }
}
