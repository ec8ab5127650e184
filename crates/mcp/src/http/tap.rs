//! Watches a response pass, and has its outcome recorded however it ends.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use palisade_model::Outcome;
use palisade_model::wire::Request;

use super::events::Messages;
use super::upstream::cause;
use super::usage::Usage;
use crate::Gate;

pub(super) struct Tap {
    gate: Arc<Gate>,
    /// For a request that has a decision of its own.
    outcome: Option<Outcome>,
    status: Option<u16>,
    usage: Usage,
    /// For MCP, whose lists of tools the gate must see before the client does.
    messages: Option<Messages>,
    length: Option<u64>,
    /// What it would be, were the response to end now.
    pub(super) error: Option<String>,
}

impl Tap {
    pub(super) fn new(gate: Arc<Gate>, outcome: Option<Outcome>) -> Self {
        let error = Some("the client went away".into());
        Self {
            gate,
            outcome,
            status: None,
            usage: Usage::default(),
            messages: None,
            length: None,
            error,
        }
    }

    /// `first` goes ahead of the upstream's own bytes.
    pub(super) fn body(
        mut self,
        response: reqwest::Response,
        is_mcp: bool,
        first: Option<Bytes>,
    ) -> Body {
        (self.status, self.length) = (Some(response.status().as_u16()), response.content_length());
        self.messages = is_mcp.then(|| Messages::of(response.headers()));
        let mut codings = response.headers().get_all(reqwest::header::CONTENT_ENCODING).iter();
        // Nobody asked for that, and the client would read what the gate cannot.
        if is_mcp && codings.any(|it| it != "identity") {
            self.gate.catalog.lock().spoil();
        }
        self.push(&[]);
        Body::from_stream(futures_util::stream::unfold(
            (self, response, first),
            |(mut tap, mut response, first)| async {
                let chunk = if first.is_some() { Ok(first) } else { response.chunk().await };
                match &chunk {
                    Ok(Some(chunk)) => tap.push(chunk),
                    Ok(None) => tap.end(),
                    Err(why) => {
                        tap.error = Some(format!("the upstream broke off: {}", cause(why)));
                        // The server drops what it has yet to write once a body fails.
                        tokio::task::yield_now().await;
                    }
                }
                chunk.transpose().map(|it| (it, (tap, response, None)))
            },
        ))
    }

    fn push(&mut self, chunk: &[u8]) {
        self.usage.push(chunk);
        if self
            .messages
            .as_mut()
            .is_some_and(|it| !it.push(chunk, &mut |it| _ = self.gate.observe(it)))
        {
            self.gate.catalog.lock().spoil();
        }
        // Nobody asks for more of a body that has reached its length.
        if self.length == Some(self.usage.bytes) {
            self.end();
        }
    }

    fn end(&mut self) {
        self.error = None;
        if let Some(messages) = &mut self.messages {
            messages.finish(&mut |it| _ = self.gate.observe(it));
        }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        let Some(outcome) = self.outcome.take() else { return };
        let exchange = self.status.map(|it| std::mem::take(&mut self.usage).exchange(it).into());
        let (outcome, gate) =
            (Outcome { exchange, error: self.error.take(), ..outcome }, self.gate.clone());
        tokio::task::spawn_blocking(move || {
            if let Err(why) = gate.office.ask(Request::Ended(outcome)) {
                gate.office.tell(&format!("Palisade could not record an outcome: {why}"));
            }
        });
    }
}
