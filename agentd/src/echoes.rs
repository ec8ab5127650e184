//! One call can pass several hooks: a host's own and those of another that it loads, or the user's
//! and an administrator's. The first to arrive has it decided, and the rest get that answer.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use palisade_model::wire::Decided;
use palisade_model::{Action, Call, ToolCall};

const WINDOW: Duration = Duration::from_secs(10);
const MOST: usize = 64;

pub(crate) type Shared = Arc<OnceLock<Result<Decided, String>>>;

struct Heard {
    /// Of its host, its session and, unless it calls a tool, its action.
    digest: String,
    tool: Option<ToolCall>,
    id: Option<String>,
    ways: Vec<String>,
    at: Instant,
    decided: Shared,
}

#[derive(Default)]
pub(crate) struct Echoes(VecDeque<Heard>);

impl Echoes {
    /// Where the call's answer goes. The same call by the same `way` is a new one.
    pub(crate) fn hear(&mut self, call: &Call, way: &str) -> Shared {
        let (tool, other) = match &call.action {
            Action::Tool(tool) => (Some(tool), None),
            other => (None, Some(other)),
        };
        let digest = palisade_seal::digest(format!("{:?}", (&call.host, &call.session, other)));
        self.0.retain(|it| it.at.elapsed() < WINDOW);
        let is_same = |it: &&mut Heard| {
            it.digest == digest
                && it.ways.iter().all(|it| it != way)
                && it.id.as_ref().zip(call.claimed.id.as_ref()).is_none_or(|(a, b)| a == b)
                && it.tool.as_ref().zip(tool).is_none_or(|(a, b)| a.resembles(b))
        };
        if let Some(heard) = self.0.iter_mut().rev().find(is_same) {
            heard.ways.push(way.into());
            return heard.decided.clone();
        }
        if self.0.len() == MOST {
            self.0.pop_front();
        }
        let (id, decided) = (call.claimed.id.clone(), Shared::default());
        let (ways, at) = (vec![way.into()], Instant::now());
        self.0.push_back(Heard {
            digest,
            tool: tool.cloned(),
            id,
            ways,
            at,
            decided: decided.clone(),
        });
        decided
    }
}
