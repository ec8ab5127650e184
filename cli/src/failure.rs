use std::fmt::Display;

use palisade_evidence::Error as Evidence;
use palisade_jobs::Error as Job;
use palisade_model::Effect;

/// The exit statuses of every command but `run`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Success = 0,
    Internal = 1,
    Unverified = 2,
    Deny = 3,
    Ask = 4,
    Regression = 5,
    Invalid = 6,
    Missing = 7,
    Unsafe = 8,
}

impl From<Effect> for Exit {
    fn from(effect: Effect) -> Self {
        match effect {
            Effect::Allow => Self::Success,
            Effect::Ask => Self::Ask,
            Effect::Deny => Self::Deny,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) exit: Exit,
    pub(crate) message: String,
    pub(crate) hint: Option<String>,
}

impl Failure {
    pub(crate) fn new(exit: Exit, message: impl Display) -> Self {
        Self { exit, message: message.to_string(), hint: None }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(Exit::Invalid, message)
    }

    /// A file that the user named, or wrote, cannot be used.
    pub(crate) fn in_file(path: &std::path::Path, problem: impl Display) -> Self {
        Self::invalid(format_args!("{}: {problem}", path.display()))
    }

    pub(crate) fn hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }
}

impl<E: std::error::Error + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        let any: &dyn std::any::Any = &error;
        if let Some(palisade_agentd::Error::Policy(_)) = any.downcast_ref() {
            return Self::invalid(error).hint("nothing was changed; mend the file and try again");
        }
        if any.is::<palisade_policy::Problem>()
            || matches!(any.downcast_ref(), Some(Job::Unknown(_) | Job::State(_)))
        {
            return Self::invalid(error);
        }
        match any.downcast_ref() {
            Some(Evidence::Unverified(_)) => {
                Self::new(Exit::Unverified, format_args!("the evidence does not verify: {error}"))
            }
            Some(Evidence::File(..) | Evidence::Invalid(_)) => Self::invalid(error),
            _ => Self::new(Exit::Internal, error),
        }
    }
}

/// A command's exit status.
pub(crate) type Done = Result<i32, Failure>;

pub(crate) const SUCCESS: Done = Ok(Exit::Success as i32);
