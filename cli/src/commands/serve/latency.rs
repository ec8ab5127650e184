//! Where the time of the latest requests went.

use std::collections::VecDeque;
use std::time::Duration;

use palisade_model::wire::Stages;
use serde_json::{Value, json};

const STAGES: [&str; 5] = ["parse", "policy", "ledger", "transport", "total"];
const KEPT: usize = 1024;

#[derive(Default)]
pub(super) struct Latency {
    count: u64,
    /// In milliseconds, by stage.
    latest: VecDeque<[f64; 5]>,
}

impl Latency {
    /// Gives the request's `Server-Timing` header.
    pub(super) fn note(&mut self, parse: Duration, stages: Stages, total: Duration) -> String {
        let [policy, ledger] =
            [stages.policy_micros, stages.ledger_micros].map(Duration::from_micros);
        let times = [parse, policy, ledger, total.saturating_sub(parse + policy + ledger), total];
        let times = times.map(|it| it.as_micros() as f64 / 1000.0);
        if self.latest.len() == KEPT {
            self.latest.pop_front();
        }
        self.latest.push_back(times);
        self.count += 1;
        Vec::from_iter(STAGES.iter().zip(times).map(|(name, it)| format!("{name};dur={it}")))
            .join(", ")
    }

    pub(super) fn report(&self) -> Value {
        let stage = |(index, name): (usize, &str)| {
            let mut times = Vec::from_iter(self.latest.iter().map(|it| it[index]));
            times.sort_by(f64::total_cmp);
            let at = |percent: usize| times.get(times.len().saturating_sub(1) * percent / 100);
            (name.to_string(), json!({ "p50_ms": at(50), "p99_ms": at(99), "max_ms": at(100) }))
        };
        json!({ "count": self.count, "stages": Value::from_iter(STAGES.into_iter().enumerate().map(stage)) })
    }
}
