//! The public library. Its types are its own, so that the internal crates stay free to change.

pub(crate) mod call;
pub(crate) mod client;
pub(crate) mod policy;
pub mod tool_gate;
pub(crate) mod verdict;
