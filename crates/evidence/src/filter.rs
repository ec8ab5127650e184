//! Which records a query or a bundle is about.

use jiff::Timestamp;
use palisade_model::{Effect, Entry, Privacy, Record};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    pub session: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Selection {
    pub fn holds(&self, record: &Record) -> bool {
        self.admits(record.entry.session(), &record.time)
    }

    pub fn admits(&self, session: Option<&str>, time: &str) -> bool {
        let time = || time.parse::<Timestamp>().ok();
        self.session.as_deref().is_none_or(|it| session == Some(it))
            && self.since.is_none_or(|since| time().is_some_and(|it| since <= it))
            && self.until.is_none_or(|until| time().is_some_and(|it| it <= until))
    }
}

impl std::fmt::Display for Selection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts = [
            Some(self.session.as_ref().map_or("all sessions".into(), |it| format!("session {it}"))),
            self.since.map(|it| format!("since {it}")),
            self.until.map(|it| format!("until {it}")),
        ];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(", "))
    }
}

/// Only a decision has a host, a project and a verdict.
#[derive(Default, PartialEq, Eq)]
pub struct Filter {
    pub selection: Selection,
    pub host: Option<String>,
    pub project: Option<String>,
    pub verdict: Option<Effect>,
    pub rule: Option<String>,
}

impl Filter {
    pub fn holds(&self, record: &Record) -> bool {
        let decision = if let Entry::Decision(it) = &record.entry { Some(it) } else { None };
        let is_project = |wanted: &String| {
            let recorded = decision.and_then(|it| it.project.as_ref());
            let hashed = recorded.and_then(|it| it.strip_prefix(Privacy::PREFIX));
            recorded == Some(wanted) || hashed.is_some_and(|it| it == palisade_seal::digest(wanted))
        };
        self.selection.holds(record)
            && self.host.as_ref().is_none_or(|host| decision.is_some_and(|it| it.host == *host))
            && self.verdict.is_none_or(|effect| decision.is_some_and(|it| it.verdict == effect))
            && self.project.as_ref().is_none_or(is_project)
            && self.rule.as_deref().is_none_or(|id| record.entry.rules().contains(&id))
    }
}
