//! Writing a Profile into the sandbox of a host whose commands cannot go through the shim.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Settings, SettingsError};

/// What no host's sandbox settings can express.
const NONE_HAS: [&str; 4] = [
    "patterns, such as those for `.env` files and git's hooks",
    "ports, sockets and dropped variables",
    "a project's own rules and grants, and grants to one program",
    "later changes to the policy, until `palisade install` runs again",
];

/// As much of a Profile as plain lists can say.
#[derive(Default)]
pub struct Outline {
    /// Besides the project and temporary folders.
    pub writable: Vec<String>,
    pub hidden: Vec<String>,
    /// Hosts, each with the names below it.
    pub reachable: Vec<String>,
    pub barred: Vec<String>,
}

/// Given the settings so far: by dotted key, a value to set or a list to add to.
type Entries = fn(&Outline, &Value) -> Vec<(&'static str, Value)>;

pub struct OwnSandbox {
    pub file: &'static str,
    pub(crate) entries: Entries,
    pub(crate) lacks: &'static [&'static str],
}

/// One change to the settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Added { key: String, member: Value },
    Set { key: String, before: Option<Value> },
}

impl OwnSandbox {
    pub fn cannot_express(&self) -> impl Iterator<Item = &'static str> {
        self.lacks.iter().copied().chain(NONE_HAS)
    }

    /// Whether its switches are as `write` sets them.
    pub fn is_on(&self, file: &Settings) -> bool {
        let present = file.value();
        let mut wanted = (self.entries)(&Outline::default(), &present).into_iter();
        wanted.all(|(key, value)| value.is_array() || at(&present, key) == Some(&value))
    }

    /// Takes back the `earlier` changes and, given an `outline`, makes and returns new ones.
    pub fn write(
        &self,
        file: &mut Settings,
        earlier: &[Entry],
        outline: Option<&Outline>,
    ) -> Result<Vec<Entry>, SettingsError> {
        let mut made = Vec::new();
        file.edit_json(|document| {
            for entry in earlier {
                match entry {
                    Entry::Added { key, member } => {
                        document.set_member(&parts(key), |it| it == member, None)?
                    }
                    Entry::Set { key, before } => document.set_at(&parts(key), before.clone())?,
                }
            }
            let present = document.value();
            for (key, value) in outline.into_iter().flat_map(|it| (self.entries)(it, &present)) {
                let before = at(&present, key);
                if let Value::Array(members) = value {
                    let is_new = |it: &Value| {
                        !before.and_then(Value::as_array).is_some_and(|all| all.contains(it))
                    };
                    for member in members.into_iter().filter(is_new) {
                        document.set_member(&parts(key), |_| false, Some(&member))?;
                        made.push(Entry::Added { key: key.into(), member });
                    }
                } else if before != Some(&value) {
                    document.set_at(&parts(key), Some(value))?;
                    made.push(Entry::Set { key: key.into(), before: before.cloned() });
                }
            }
            Ok(())
        })?;
        Ok(made)
    }
}

fn at<'a>(settings: &'a Value, key: &str) -> Option<&'a Value> {
    key.split('.').try_fold(settings, |it, part| it.get(part))
}

fn parts(key: &str) -> Vec<&str> {
    key.split('.').collect()
}
