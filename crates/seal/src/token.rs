//! A Token: a signed, expiring grant bound to digests.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Verifier;
use crate::envelope::{self, EnvelopeError, Sealed};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    /// Given once, so that a use can be remembered.
    pub nonce: String,
    pub grants: String,
    /// The `seq` of the record that it answers.
    pub record: u64,
    /// By name, the digests of what it is good for.
    pub bound_to: BTreeMap<String, String>,
    pub expires: Timestamp,
    /// The particulars of what it grants.
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    pub terms: serde_json::Value,
}

impl Sealed for Token {
    const TYPE: &'static str = "application/vnd.palisade.token.v1+json";
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error(transparent)]
    Envelope(#[from] EnvelopeError),
    #[error("it expired at {0:.0}")]
    Expired(Timestamp),
    #[error("it was given for another {0}")]
    Binding(String),
    #[error("{0}")]
    Refused(String),
}

impl Token {
    pub fn open(
        bytes: &[u8],
        key: &Verifier,
        bound_to: &BTreeMap<String, String>,
        now: Timestamp,
    ) -> Result<Self, TokenError> {
        let token: Self = envelope::open(bytes, |_| Some(key.clone()))?;
        let mut names = bound_to.keys().chain(token.bound_to.keys());
        match names.find(|it| bound_to.get(*it) != token.bound_to.get(*it)) {
            Some(name) => Err(TokenError::Binding(name.clone())),
            None if token.expires <= now => Err(TokenError::Expired(token.expires)),
            None => Ok(token),
        }
    }
}
