//! The pinned MCP servers, as the file has them now.

use palisade_model::{Action, Call, Entry, Pins, PolicyChange};

use crate::daemon::Daemon;
use crate::stamp::Stamp;
use crate::store;

#[derive(Default)]
pub(crate) struct PinsInForce {
    stamp: Option<Stamp>,
    pins: Option<Pins>,
}

/// Each server in a line that changes with anything that policy can see of it.
fn lines(pins: &Pins) -> Vec<String> {
    let line = |(name, server): (&String, &palisade_model::PinnedServer)| {
        let digest = palisade_seal::short_digest(format!("{server:?}"));
        format!("{name}: {} tools, {digest}", server.tools.len())
    };
    pins.servers.iter().map(line).collect()
}

impl Daemon {
    /// Takes up and records a change to the pins, then uses them.
    pub(crate) fn with_pins<T>(&self, work: impl FnOnce(&Pins) -> T) -> Result<T, String> {
        let PinsInForce { stamp, pins } = &mut *self.pins.lock();
        if Stamp::renew(stamp, vec![self.folders.pins()]) {
            // Without them a changed tool would pass, so the next call must try again.
            let read = store::load(&self.folders.pins()).inspect_err(|_| *stamp = None);
            let now: Pins = read
                .map_err(|why| format!("the MCP pins cannot be read: {why}"))?
                .unwrap_or_default();
            if let Some(before) = pins.as_ref().filter(|it| **it != now) {
                let only_in = |one, other| {
                    let other = lines(other);
                    Vec::from_iter(lines(one).into_iter().filter(|it| !other.contains(it)))
                };
                self.recorder.note(Entry::Policy(PolicyChange {
                    folder: "the MCP pins".into(),
                    added: only_in(&now, before),
                    removed: only_in(before, &now),
                    ..PolicyChange::default()
                }));
            }
            *pins = Some(now);
        }
        Ok(work(pins.get_or_insert_default()))
    }

    pub(crate) fn add_standing(&self, call: &mut Call) -> Result<(), String> {
        if let Action::Tool(tool) = &mut call.action {
            // A resource has no definition to pin.
            let is_pinnable = tool.definition.as_deref() != Some("");
            tool.pinned = self.with_pins(|it| it.standing(tool))?.filter(|_| is_pinnable);
        }
        Ok(())
    }
}
