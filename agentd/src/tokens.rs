//! The tokens that this device holds: delegations, evidence, and approvals of scripts.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use palisade_model::wire::{Held, Reply};
use palisade_model::{Action, Entry, Folders, PolicyChange, excerpt, limits};
use palisade_seal::envelope::{self, Signed};
use palisade_seal::{Credential, Token, digest};

use crate::approvals::Subject;
use crate::daemon::Daemon;
use crate::store;

/// Each is checked again for every call that a rule with `@signers` may decide.
const MOST_HELD: usize = 100;
const SCRIPT: &str = "script";

fn folder(folders: &Folders) -> PathBuf {
    folders.state.join("tokens")
}

/// Those that have not expired, with their envelopes.
pub fn held(folders: &Folders) -> Vec<(Token, String)> {
    let read = |entry: fs::DirEntry| {
        let text = fs::read_to_string(entry.path()).ok()?;
        let token = Signed::<Token>::parse(text.as_bytes()).ok()?.contents;
        if token.expires <= Timestamp::now() {
            let _ = fs::remove_file(entry.path());
            return None;
        }
        Some((token, text))
    };
    fs::read_dir(folder(folders)).into_iter().flatten().flatten().filter_map(read).collect()
}

pub(crate) fn credentials(folders: &Folders, session: &str, project: &str) -> Vec<Credential> {
    let opened = held(folders)
        .into_iter()
        .filter_map(|(_, text)| Credential::open(&text, Timestamp::now()).ok());
    opened.filter(|it| it.applies(&[("session", session), ("project", project)])).collect()
}

/// One line that says what a token is good for.
pub fn describe(token: &Token) -> String {
    let names = token.terms["names"].as_array().into_iter().flatten().filter_map(|it| it.as_str());
    let what =
        Vec::from_iter(token.bound_to.get("path").map(String::as_str).into_iter().chain(names))
            .join(", ");
    excerpt(
        &format!(
            "{} {} until {:.0}{}{what}",
            token.grants,
            token.nonce,
            token.expires,
            if what.is_empty() { "" } else { ": " }
        ),
        500,
    )
}

fn script_binding(path: &Path, project: &Option<String>) -> io::Result<BTreeMap<String, String>> {
    let (path, mut contents) = (fs::canonicalize(path)?, Vec::new());
    let found = fs::metadata(&path)?;
    if !found.is_file() || found.len() > limits::LAYER_BYTES as u64 {
        return Err(io::Error::other("a script is a regular file of at most 16 MiB"));
    }
    fs::File::open(&path)?.take(limits::LAYER_BYTES as u64).read_to_end(&mut contents)?;
    Ok([
        ("path".into(), path.to_string_lossy().into()),
        ("sha256".into(), digest(contents)),
        ("project".into(), project.clone().unwrap_or_default()),
    ]
    .into())
}

/// The file that a line runs, if that is all that the line does: no variable, redirection or
/// second command may ride on the script's approval.
fn script_in(line: &str) -> Option<&str> {
    let is_plain = line.chars().all(|c| c.is_alphanumeric() || " _./:@%+,=-'\"".contains(c));
    let mut words = line.split(' ').filter(|it| is_plain && !it.is_empty());
    let first = words.next()?;
    let script = if palisade_profile::is_interpreter(first) {
        words.next()?
    } else {
        Some(first).filter(|it| it.contains('/'))?
    };
    Some(script).filter(|it| !it.starts_with('-') && !it.contains(['=', '\'', '"']))
}

impl Daemon {
    /// The record of the approval that covers the script which `subject` runs, or why the one that
    /// it had no longer does.
    pub(crate) fn script_approval(&self, subject: &Subject) -> Option<Result<u64, String>> {
        let Action::Shell { command } = &subject.call else { return None };
        let binding =
            script_binding(&Path::new(&subject.cwd).join(script_in(command)?), &subject.project)
                .ok()?;
        let is_its = |(it, _): &(Token, String)| {
            it.grants == SCRIPT
                && ["path", "project"]
                    .iter()
                    .all(|name| it.bound_to.get(*name) == binding.get(*name))
        };
        let (_, text) = held(&self.folders).into_iter().find(is_its)?;
        let opened = Token::open(
            text.as_bytes(),
            self.recorder.signer().verifier(),
            &binding,
            Timestamp::now(),
        );
        Some(
            opened
                .map(|it| it.record)
                .map_err(|_| "the script has changed since, or the device's key has".into()),
        )
    }

    /// What loosens is recorded before it takes effect. Gives the record's `seq`.
    fn note_tokens(&self, added: Option<&Token>, removed: Option<&Token>) -> Result<u64, String> {
        let [added, removed] = [added, removed].map(|it| Vec::from_iter(it.map(describe)));
        self.recorder.record(Entry::Policy(PolicyChange {
            folder: "the held tokens".into(),
            added,
            removed,
            ..PolicyChange::default()
        }))
    }

    fn keep_token(&self, name: &str, envelope: &[u8]) -> Result<Reply, String> {
        let file =
            folder(&self.folders).join(format!("{}.token", palisade_seal::short_digest(name)));
        store::replace(&file, envelope).map(|()| Reply::Done).map_err(|it| it.to_string())
    }

    pub(crate) fn hold(&self, change: Held) -> Result<Reply, String> {
        let has_room = held(&self.folders).len() < MOST_HELD;
        match change {
            Held::Remove(id) => self.drop_token(&id),
            _ if !has_room => Ok(Reply::Rejected(format!(
                "this device holds {MOST_HELD} tokens already; `palisade token remove ID` drops one"
            ))),
            Held::Add(text) => self.add_token(&text),
            Held::Script { path, project, lasts } => self.approve_script(&path, &project, lasts),
        }
    }

    fn add_token(&self, text: &str) -> Result<Reply, String> {
        let credential = match Credential::open(text, Timestamp::now()) {
            Ok(credential) => credential,
            Err(why) => return Ok(Reply::Rejected(why.to_string())),
        };
        let keys = self.recorder.tip().keys;
        if let Some(other) =
            credential.to.as_ref().filter(|to| !keys.all().any(|it| it.to_string() == **to))
        {
            return Ok(Reply::Rejected(format!(
                "it is for the key {other}, and not for this device's"
            )));
        }
        let token = Signed::<Token>::parse(text.as_bytes()).map_err(|it| it.to_string())?.contents;
        self.note_tokens(Some(&token), None)?;
        self.keep_token(text, text.as_bytes())
    }

    fn approve_script(
        &self,
        path: &Path,
        project: &Option<String>,
        lasts: Duration,
    ) -> Result<Reply, String> {
        let bound_to = match script_binding(path, project) {
            Ok(binding) => binding,
            Err(why) => return Ok(Reply::Rejected(format!("{}: {why}", path.display()))),
        };
        let name = format!("{:?} {project:?}", bound_to.get("path"));
        let (nonce, expires) = (
            palisade_seal::random_name().map_err(|it| it.to_string())?,
            Timestamp::now().checked_add(lasts).map_err(|it| it.to_string())?,
        );
        let terms = serde_json::json!({ "names": [format!("sha256:{}", bound_to.get("sha256").map_or("", |it| it))] });
        let mut token = Token { nonce, grants: SCRIPT.into(), record: 0, bound_to, expires, terms };
        token.record = self.note_tokens(Some(&token), None)?;
        self.keep_token(
            &name,
            &envelope::seal(&token, &self.recorder.signer()).map_err(|it| it.to_string())?,
        )
    }

    fn drop_token(&self, id: &str) -> Result<Reply, String> {
        let read =
            |path: &Path| Signed::<Token>::parse(&fs::read(path).ok()?).ok().map(|it| it.contents);
        let mut files =
            fs::read_dir(folder(&self.folders)).into_iter().flatten().flatten().map(|it| it.path());
        let Some((file, token)) =
            files.find_map(|path| read(&path).filter(|it| it.nonce == id).map(|it| (path, it)))
        else {
            return Ok(Reply::Rejected(format!("this device holds no token {}", excerpt(id, 80))));
        };
        fs::remove_file(file).map_err(|it| it.to_string())?;
        self.calls.lock().policy_changed(None);
        self.note_tokens(None, Some(&token)).map(|_| Reply::Done)
    }
}
