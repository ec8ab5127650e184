//! Each command parses its flags, asks the API and prints.

mod admin;
mod client;
mod export;
mod output;
mod setup;

use serde_json::json;

use crate::arguments::{Command, Place};
use crate::error::Result;

pub(crate) use output::Output;

/// Gives the exit status.
pub(crate) async fn dispatch(command: Command, place: &Place, output: Output) -> Result<i32> {
    match command {
        Command::Init { pack_key, threshold } => {
            setup::init(place, &pack_key, threshold, output).await?
        }
        Command::Serve(arguments) => setup::serve(place, arguments, output).await?,
        Command::Admin(command) => {
            return admin::run(command, &client::Client::open(place).await?, output).await;
        }
        Command::Version => {
            let version = env!("CARGO_PKG_VERSION");
            output.result(&json!({ "version": version }), [format!("palisade-fleet {version}")])?;
        }
    }
    Ok(0)
}
