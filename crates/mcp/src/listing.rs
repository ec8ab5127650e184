//! Asking a server for its tools.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Child;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use palisade_model::{excerpt, limits};
use serde_json::{Value, json};

const MOST_PAGES: usize = 1000;
/// A server may have to be downloaded first.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
/// How the ids of Palisade's own requests begin, as JSON.
pub(crate) const OWN_ID: &str = "\"palisade-listing";

/// Sends a message and, if it has an id, gives the response.
pub type Exchange<'a> = &'a mut dyn FnMut(&Value) -> Result<Value, String>;

fn request(exchange: Exchange<'_>, method: &str, parameters: &Value) -> Result<Value, String> {
    let id = format!(
        "{}-{}",
        &OWN_ID[1..],
        palisade_seal::random_name().map_err(|why| why.to_string())?
    );
    let mut response =
        exchange(&json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": parameters }))?;
    response.get_mut("result").map(Value::take).ok_or_else(|| {
        format!("it answers `{method}` with {}", excerpt(&response.to_string(), 200))
    })
}

/// `meta` is what each request must carry, where there is no handshake.
pub(crate) fn list(exchange: Exchange<'_>, meta: Option<Value>) -> Result<Vec<Value>, String> {
    let (mut tools, mut parameters) =
        (Vec::new(), meta.map_or(json!({}), |it| json!({ "_meta": it })));
    for _ in 0..MOST_PAGES {
        let page = request(exchange, "tools/list", &parameters)?;
        tools.extend(
            page["tools"]
                .as_array()
                .ok_or("its answer to `tools/list` has no `tools`")?
                .iter()
                .cloned(),
        );
        match &page["nextCursor"] {
            Value::String(cursor) if !cursor.is_empty() => {
                parameters["cursor"] = cursor.as_str().into()
            }
            _ => return Ok(tools),
        }
    }
    Err(format!("its list has more than {MOST_PAGES} pages"))
}

/// From a server that nobody has spoken to yet.
pub(crate) fn greet_and_list(exchange: Exchange<'_>) -> Result<Vec<Value>, String> {
    let client = json!({ "name": "palisade", "version": env!("CARGO_PKG_VERSION") });
    match request(
        exchange,
        "initialize",
        &json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client }),
    ) {
        Ok(greeting) => {
            exchange(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }))?;
            list(exchange, None).or_else(|why| {
                if greeting["capabilities"].is_object()
                    && greeting["capabilities"]["tools"].is_null()
                {
                    Ok(Vec::new())
                } else {
                    Err(why)
                }
            })
        }
        // Later revisions have no handshake.
        Err(why) if why.starts_with("it answers") => {
            let meta = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {} });
            list(exchange, Some(meta)).map_err(|_| why)
        }
        Err(why) => Err(why),
    }
}

/// `server` has pipes for its standard input and output. Its input is closed afterwards.
pub fn tools_over_stdio(server: &mut Child) -> Result<Vec<Value>, String> {
    let (mut input, output) =
        server.stdin.take().zip(server.stdout.take()).ok_or("it has no pipes")?;
    let (sender, messages) = mpsc::sync_channel::<Value>(1);
    let read = move || {
        let mut output = BufReader::new(output);
        let mut line = Vec::new();
        while (&mut output)
            .take(limits::PAYLOAD_BYTES as u64)
            .read_until(b'\n', &mut line)
            .is_ok_and(|it| it > 0)
        {
            let _ = serde_json::from_slice(&std::mem::take(&mut line)).map(|it| sender.send(it));
        }
    };
    std::thread::Builder::new().spawn(read).map_err(|why| why.to_string())?;
    let deadline = Instant::now() + PATIENCE;
    greet_and_list(&mut |message| {
        let mut send = |it: &Value| {
            input
                .write_all(format!("{it}\n").as_bytes())
                .map_err(|_| "it ended before it had listed its tools".to_string())
        };
        send(message)?;
        while let Some(id) = message.get("id") {
            let received =
                messages.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            let received =
                received.map_err(|_| "it ended, or did not list its tools within a minute")?;
            match (received.get("id"), received["method"].as_str()) {
                (Some(answered), _) if answered == id => return Ok(received),
                (Some(id), Some("ping")) => {
                    send(&json!({ "jsonrpc": "2.0", "id": id, "result": {} }))?
                }
                (Some(id), Some(_)) => send(
                    &json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32601, "message": "Method not found" } }),
                )?,
                _ => {}
            }
        }
        Ok(Value::Null)
    })
}
