//! C2SP signed notes: a text, a blank line, and one signature a line.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{Signer, Verifier};

const SIGNATURE_PREFIX: &str = "\u{2014} ";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoteError {
    #[error("it is not a signed note")]
    Form,
    #[error("it is not signed by {0}")]
    OtherSigner(String),
    #[error("its signature does not match its text")]
    Signature,
}

/// Signs `text`, which must end in a newline.
pub fn sign(text: &str, signer: &Signer) -> String {
    let verifier = signer.verifier();
    let signature = [&verifier.id()[..], &signer.sign(text.as_bytes())].concat();
    format!("{text}\n{}", signature_line(verifier.name(), &signature))
}

/// The text of `note`, if `verifier` signed it. Other signatures, such as a witness's, are ignored.
pub fn open<'a>(note: &'a str, verifier: &Verifier) -> Result<&'a str, NoteError> {
    let (text, signatures) = signatures_by(note, verifier.name(), verifier.id())?;
    let all_hold = signatures.iter().all(|it| verifier.accepts(text.as_bytes(), it));
    all_hold.then_some(text).ok_or(NoteError::Signature)
}

/// The text of `note`, and the one or more signatures that claim to be by a key.
pub(crate) fn signatures_by<'a>(
    note: &'a str,
    signer: &str,
    id: [u8; 4],
) -> Result<(&'a str, Vec<Vec<u8>>), NoteError> {
    let text = text(note)?;
    let mut found = Vec::new();
    for line in note[text.len() + 1..].strip_suffix('\n').ok_or(NoteError::Form)?.split('\n') {
        let line = line.strip_prefix(SIGNATURE_PREFIX).ok_or(NoteError::Form)?;
        let (name, signature) = line.split_once(' ').ok_or(NoteError::Form)?;
        let signature = BASE64_STANDARD.decode(signature).map_err(|_| NoteError::Form)?;
        if name.is_empty() || name.contains('+') || signature.len() <= id.len() {
            return Err(NoteError::Form);
        }
        found.extend(signature.strip_prefix(&id).filter(|_| name == signer).map(Vec::from));
    }
    if found.is_empty() { Err(NoteError::OtherSigner(signer.into())) } else { Ok((text, found)) }
}

/// What `note` says, unchecked.
pub fn text(note: &str) -> Result<&str, NoteError> {
    let is_plain = note.bytes().all(|it| it >= b' ' || it == b'\n');
    Ok(&note[..=note.rfind("\n\n").filter(|_| is_plain).ok_or(NoteError::Form)?])
}

pub(crate) fn signature_line(name: &str, signature: &[u8]) -> String {
    format!("{SIGNATURE_PREFIX}{name} {}\n", BASE64_STANDARD.encode(signature))
}
