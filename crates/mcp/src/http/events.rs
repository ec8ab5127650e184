//! The messages in a response's body, as its chunks pass: the whole of it, or each event's data.

use axum::http::{HeaderMap, header};
use palisade_model::limits::PAYLOAD_BYTES;

#[derive(Default)]
pub(super) struct Messages {
    is_stream: bool,
    line: Vec<u8>,
    data: Vec<u8>,
    /// The last line ended with a carriage return, to which a line feed may belong.
    after_return: bool,
}

pub(super) fn is_event_stream(headers: &HeaderMap) -> bool {
    headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|it| it.as_bytes().to_ascii_lowercase().starts_with(b"text/event-stream"))
}

impl Messages {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        Self { is_stream: is_event_stream(headers), ..Self::default() }
    }

    /// False if a message has passed the limit, and is lost.
    pub(super) fn push(&mut self, chunk: &[u8], visit: &mut dyn FnMut(&[u8])) -> bool {
        if !self.is_stream {
            self.data.extend(chunk);
        }
        for part in chunk
            .split_inclusive(|it| matches!(it, b'\n' | b'\r'))
            .filter(|_| self.is_stream)
            .collect::<Vec<_>>()
        {
            let is_second_half =
                std::mem::replace(&mut self.after_return, part.ends_with(b"\r")) && part == b"\n";
            self.line.extend(part);
            if !matches!(part.last(), Some(b'\n' | b'\r')) {
                continue;
            }
            let line = std::mem::take(&mut self.line);
            match line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).strip_prefix(b"data:") {
                Some(data) => self.data.extend(data),
                None if line.len() == 1 && !is_second_half => self.finish(visit),
                None => {}
            }
        }
        let fits = self.line.len() + self.data.len() <= PAYLOAD_BYTES;
        if !fits {
            (self.line, self.data) = Default::default();
        }
        fits
    }

    pub(super) fn finish(&mut self, visit: &mut dyn FnMut(&[u8])) {
        Some(std::mem::take(&mut self.data)).filter(|it| !it.is_empty()).inspect(|it| visit(it));
    }
}
