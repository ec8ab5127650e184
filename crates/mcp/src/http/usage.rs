//! The digest, the length and the token counts of a model's answer, as its chunks pass.

use std::sync::LazyLock;

use palisade_model::Exchange;
use regex::bytes::Regex;
use sha2::{Digest, Sha256};

/// Inside a JSON string the quotes would be escaped, so a model's text cannot match.
static COUNT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"(?-u)"(input|prompt|cache_read_input|cache_creation_input|output|completion)_tokens"\s{0,8}:\s{0,8}(\d{1,19})"#).ok()
});
/// Longer than any match, which two chunks may share.
const OVERLAP: usize = 80;

#[derive(Default)]
pub(super) struct Usage {
    hasher: Sha256,
    pub(super) bytes: u64,
    tail: Vec<u8>,
    /// The last of each: fresh input, input read from a cache, input put into one, and output.
    counts: [Option<u64>; 4],
}

impl Usage {
    pub(super) fn push(&mut self, chunk: &[u8]) {
        self.hasher.update(chunk);
        self.bytes += chunk.len() as u64;
        self.tail.extend(chunk);
        for found in COUNT.iter().flat_map(|it| it.captures_iter(&self.tail)) {
            let slot = match &found[1] {
                b"input" | b"prompt" => 0,
                b"cache_read_input" => 1,
                b"cache_creation_input" => 2,
                _ => 3,
            };
            self.counts[slot] = String::from_utf8_lossy(&found[2]).parse().ok();
        }
        self.tail.drain(..self.tail.len().saturating_sub(OVERLAP));
    }

    pub(super) fn exchange(self, status: u16) -> Exchange {
        let [inputs @ .., output_tokens] = self.counts;
        let input_tokens = inputs.into_iter().flatten().reduce(u64::saturating_add);
        Exchange {
            status,
            digest: hex::encode(self.hasher.finalize()),
            bytes: self.bytes,
            input_tokens,
            output_tokens,
        }
    }
}
