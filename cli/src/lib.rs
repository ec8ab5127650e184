//! Gate, confine and record the tool calls of an agent that is written in Rust.
//!
//! A [`Client`] asks the user's daemon, which decides and records. A [`Policy`] decides in this
//! process, and records and confines nothing.
//!
//! ```no_run
//! use palisade::{Call, Client, Task};
//!
//! let client = Client::new()?.task(Task::new().agent("billing").human("ada"));
//! let refund = Call::tool("refund", &serde_json::json!({ "cents": 500 }));
//! client.guard(&refund, || println!("only after an allow"))?;
//! let status = client.command(["cargo", "test"])?.status()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![warn(missing_docs)]

mod library;

pub use library::call::{Call, Task};
pub use library::client::Client;
pub use library::policy::Policy;
pub use library::tool_gate;
pub use library::verdict::{Effect, Error, Verdict};
