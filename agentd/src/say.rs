//! Say tokens: the daemon's word that the policy allowed one promise.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use palisade_model::Commitment;
use palisade_model::wire::Decided;
use palisade_seal::{Signer, Token, TokenError, Verifier, digest, envelope};

const GRANTS: &str = "say";
/// It is minted for the words that come next.
const LASTS: SignedDuration = SignedDuration::from_mins(5);

fn binding(intent: &Commitment, policy: &str) -> BTreeMap<String, String> {
    let parts = [
        ("call", intent.call_id.clone()),
        ("turn", intent.turn.to_string()),
        ("sequence", intent.sequence.to_string()),
        ("intent", digest(serde_json::to_vec(intent).unwrap_or_default())),
        ("policy", policy.into()),
    ];
    parts.map(|(name, it)| (name.into(), it)).into()
}

pub(crate) fn mint(
    intent: &Commitment,
    decided: &Decided,
    key: &Signer,
) -> std::io::Result<String> {
    let token = Token {
        nonce: palisade_seal::random_name()?,
        grants: GRANTS.into(),
        record: decided.seq,
        bound_to: binding(intent, &decided.policy),
        expires: Timestamp::now() + LASTS,
        terms: serde_json::json!({ "names": [intent.to_string()] }),
    };
    String::from_utf8(envelope::seal(&token, key)?).map_err(std::io::Error::other)
}

/// The token, if it is good for exactly this intent under this policy.
pub fn open(
    envelope: &str,
    key: &Verifier,
    intent: &Commitment,
    policy: &str,
    now: Timestamp,
) -> Result<Token, TokenError> {
    let token: Token = envelope::open(envelope.as_bytes(), |_| Some(key.clone()))?;
    let wanted = binding(intent, policy);
    // The intent's digest covers these too, and would say less about what differs.
    let differs = |name: &&str| token.bound_to.get(*name) != wanted.get(*name);
    match ["call", "turn", "sequence"].into_iter().find(differs) {
        _ if token.grants != GRANTS => Err(TokenError::Refused("it is no say token".into())),
        Some(name) => Err(TokenError::Binding(name.into())),
        None => Token::open(envelope.as_bytes(), key, &wanted, now),
    }
}
