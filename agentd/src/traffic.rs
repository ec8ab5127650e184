//! What running commands were refused and what they reached, recorded once each and within bounds.

use std::collections::BTreeMap;
use std::path::Path;

use palisade_model::wire::Origin;
use palisade_model::{Connection, Entry, Finding, Refusal};

use crate::redact;

const COMMANDS: usize = 256;
const ENDPOINTS: usize = 1024;

#[derive(Default)]
struct Seen {
    findings: Vec<Finding>,
    endpoints: Vec<(String, u16)>,
}

/// By the `seq` of each command's decision.
#[derive(Default)]
pub(crate) struct Traffic(BTreeMap<u64, Seen>);

impl Traffic {
    fn of(&mut self, decision: u64) -> &mut Seen {
        if self.0.len() >= COMMANDS && !self.0.contains_key(&decision) {
            self.0.pop_first();
        }
        self.0.entry(decision).or_default()
    }

    /// The record to write, if this is news.
    pub(crate) fn refusal(
        &mut self,
        origin: &Origin,
        finding: &Finding,
        inferred: bool,
        home: &Path,
    ) -> Option<Entry> {
        let seen = &mut self.of(origin.decision).findings;
        let room = finding.room_after(seen, home);
        if room == 0 || inferred && seen.iter().any(|it| it.target == finding.target) {
            return None;
        }
        seen.push(finding.clone());
        Some(Entry::Refusal(Refusal {
            decision: origin.decision,
            session: origin.session.clone(),
            findings: vec![redact::finding(finding)],
            inferred,
            last: room == 1,
        }))
    }

    pub(crate) fn refusals(&self, decision: u64) -> Vec<Finding> {
        self.0.get(&decision).map(|it| it.findings.clone()).unwrap_or_default()
    }

    pub(crate) fn is_recorded(&mut self, it: &Connection) -> bool {
        self.of(it.decision)
            .endpoints
            .iter()
            .any(|(host, port)| (host, *port) == (&it.host, it.port))
    }

    pub(crate) fn recorded(&mut self, it: Connection) {
        let endpoints = &mut self.of(it.decision).endpoints;
        endpoints.extend((endpoints.len() < ENDPOINTS).then_some((it.host, it.port)));
    }
}
