//! Cedar: load a policy, decide a call, derive a Profile.
//!
//! Nothing here does I/O: the file system comes in through [`palisade_profile::FileSystem`].
//!
//! Internal to Palisade: only the `palisade` crate has a stable interface.

mod config;
mod decide;
mod derive;
mod document;
mod entities;
mod fleet;
mod grant;
mod literal;
mod locate;
mod nesting;
mod policy;
mod presets;
mod problem;
mod project;
mod replay;
mod rules;
mod tabulate;

pub use config::{Config, duration};
pub use decide::{Decided, Gate};
pub use entities::Principal;
pub use fleet::{Builtin, Exception, FleetLayer, Terms};
pub use grant::{Grant, GrantFile, Granted};
pub use locate::{Locations, Sightings, Variables};
pub use policy::{Circumstances, LayerFiles, Policy, ProjectLayer, RuleSummary, UserLayer};
pub use presets::{PRESETS, Preset};
pub use problem::Problem;
pub use project::Project;
pub use replay::{Replay, Replayed, Said, Scene};
pub use rules::{SCHEMA, Source};

/// Room for Cedar to recurse up to the limits on nesting.
pub const STACK_BYTES: usize = 32 << 20;
