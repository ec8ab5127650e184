//! `mcp wrap` and `proxy`: a gate in front of one server.

mod pins;

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use palisade_agentd::store;
use palisade_mcp::{Gate, Office, Pinned, Upstream, server_name};
use palisade_model::wire::{Asking, Reply, Request, Route};
use palisade_model::{Action, Call, Folders, Pins, Printable, shell_word, spelled};
use palisade_shim::client::{self, Client};
use palisade_shim::status;
use serde_json::json;

use super::cwd;
use super::run::not_run;
use crate::arguments::{Named, Proxy, Wrap};
use crate::failure::{Done, Exit, Failure};
use crate::listen;
use crate::output::Output;
pub(super) use pins::{pin, verify};

#[derive(Clone)]
struct Here {
    daemon: Arc<Client>,
    output: Output,
}

impl Office for Here {
    fn ask(&self, request: Request) -> Result<Reply, String> {
        self.daemon.ask(request).map_err(|why| why.to_string())
    }

    fn pinned(&self, server: &str) -> Option<Pinned> {
        let file = self.daemon.folders.pins();
        let at = file.metadata().and_then(|it| it.modified()).ok()?;
        Some(Pinned { server: store::load::<Pins>(&file).ok()??.servers.remove(server)?, at })
    }

    fn tell(&self, line: &str) {
        self.output.message(Printable(line));
    }
}

fn load_pins(folders: &Folders) -> Result<Pins, Failure> {
    store::load(&folders.pins())
        .map(Option::unwrap_or_default)
        .map_err(|why| Failure::invalid(why).hint("remove the file, and pin the servers again"))
}

fn name_of(given: Option<&str>, command: &[String], pins: &Pins) -> Result<String, Failure> {
    match given.map_or_else(|| server_name(command, pins), spelled) {
        name if (1..=256).contains(&name.len()) => Ok(name),
        _ => Err(Failure::invalid("a server's name has from 1 to 256 characters")),
    }
}

impl Here {
    fn new(folders: Folders, output: Output) -> Self {
        Self { daemon: Client::new(folders).into(), output }
    }

    /// The server's name, and what its calls have in common.
    fn begin(
        &self,
        host: &str,
        named: &Named,
        command: &[String],
    ) -> Result<(String, Call), Failure> {
        let name = name_of(named.name.as_deref(), command, &load_pins(&self.daemon.folders)?)?;
        let session = named
            .session
            .clone()
            .map_or_else(|| palisade_seal::random_name().map(|it| format!("{host}-{it}")), Ok)?;
        Ok((name, Call { session: Some(session), ..starting(host, command, cwd()?) }))
    }

    /// Has the daemon decide `call`, and gives what runs those `words` confined.
    fn server(&self, name: &str, words: &[String], call: Call) -> Result<Command, Failure> {
        let decided = self
            .daemon
            .decide(Asking { route: Route::Server(name.into()), ..Asking::new(call) })
            .map_err(not_run)?;
        self.output.warnings(&decided.warnings);
        let ticket = decided
            .ticket
            .as_ref()
            .ok_or_else(|| Failure::new(Exit::Deny, decided.refusal("a relay")))?;
        let mut command = Command::new(client::sibling("palisade-shim")?);
        command
            .arg("run")
            .arg(ticket)
            .arg("--")
            .args(words)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        Ok(command)
    }
}

fn starting(host: &str, words: &[String], cwd: String) -> Call {
    let command = Vec::from_iter(words.iter().map(|it| shell_word(it))).join(" ");
    Call::new(host, "server", cwd, Action::Shell { command })
}

pub(super) fn wrap(folders: Folders, Wrap { named, words }: Wrap, output: Output) -> Done {
    let here = Here::new(folders, output);
    let (name, call) = here.begin("mcp", &named, &words)?;
    let mut server = match here.server(&name, &words, call.clone()) {
        Err(Failure { exit: Exit::Deny, message, .. }) => {
            output.message(message);
            return Ok(status::REFUSED);
        }
        command => command?.spawn()?,
    };
    if let Some((input, from)) = server.stdin.take().zip(server.stdout.take()) {
        // With the client gone, the server learns of it as it would without a relay.
        let _ =
            palisade_mcp::relay(Gate::new(here.clone(), call.clone(), name, words), input, from);
    }
    let ended = server.wait()?;
    if let (None, Some(session)) = (named.session, call.session) {
        let mut daemon =
            client::Connection::open(&here.daemon.folders.state, palisade_model::limits::DEADLINE);
        let _ = daemon.as_mut().map(|it| it.ask(Request::SessionEnd { host: call.host, session }));
    }
    Ok(ended.code().unwrap_or_else(|| 128 + ended.signal().unwrap_or_default()))
}

pub(super) fn proxy(folders: Folders, arguments: &Proxy, output: Output) -> Done {
    let upstream = Upstream::new(&arguments.upstream).map_err(Failure::invalid)?;
    super::status::of_daemon(&folders)?;
    let (here, command) = (Here::new(folders, output), vec![upstream.address()]);
    let (name, call) = here.begin("proxy", &arguments.named, &command)?;
    let about = json!({ "upstream": upstream.address(), "name": name, "session": call.session });
    listen::serve(
        arguments.listen,
        palisade_mcp::proxy(Gate::new(here, call, name, command), upstream),
        about,
        output,
    )
}
