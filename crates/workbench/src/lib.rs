//! Writing, trying and reading policies. Nothing here does I/O.
//!
//! Internal to Palisade: only the `palisade` crate has a stable interface.

mod cases;
mod controls;
mod danger;
mod incident;
mod learn;
mod simulate;
mod starter;
mod words;

pub use cases::{Case, CaseFile, Tried, junit};
pub use controls::compile_controls;
pub use incident::Incident;
pub use learn::{Learner, Lesson};
pub use simulate::{Shift, Simulation};
pub use starter::{NAMED_PACKS, NamedPack, Stack, starter};
pub use words::{Section, in_words};
