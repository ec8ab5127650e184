/// What a policy says of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It may go ahead.
    Allow,
    /// It may once the user has approved it.
    Ask,
    /// It may not.
    Deny,
}

/// The answer to a call.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct Verdict {
    /// Whether to go ahead. That also holds after an approval, and in monitor mode.
    pub allowed: bool,
    /// What the policy said.
    pub effect: Effect,
    /// The ids of the rules that decided.
    pub rules: Vec<String>,
    /// Why it is held back, for a model or a person.
    pub message: String,
    /// The number of its record, which `palisade approve` and `palisade why` take.
    pub seq: Option<u64>,
}

impl Verdict {
    pub(crate) fn of(verdict: palisade_model::Verdict) -> Self {
        use palisade_model::Effect::*;
        Self {
            allowed: verdict.enforced == Allow,
            effect: match verdict.verdict {
                Allow => Effect::Allow,
                Ask => Effect::Ask,
                Deny => Effect::Deny,
            },
            message: verdict.refusal(),
            rules: verdict.rules,
            seq: None,
        }
    }
}

/// Why a tool did not run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The policy denied the call, or asks for an approval.
    #[error("{}", .0.message)]
    Refused(Verdict),
    /// There is no verdict: the daemon is out of reach, say, or the policy does not load.
    #[error("Palisade could not decide the call: {0}")]
    Undecided(String),
}

impl Error {
    pub(crate) fn undecided(why: impl ToString) -> Self {
        Self::Undecided(why.to_string())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::undecided(error)
    }
}
