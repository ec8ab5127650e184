//! What passes through: MCP frames, and requests to the proxy.

use std::hint::black_box;

use palisade_agentd::proxy_request::{Request, head, send_body, socks};
use palisade_mcp::{Gate, Office, Pinned};
use palisade_model::{Action, Call, wire};
use serde_json::Value;

struct Refusing;

impl Office for Refusing {
    fn ask(&self, _: wire::Request) -> Result<wire::Reply, String> {
        Err("refused".into())
    }

    fn pinned(&self, _: &str) -> Option<Pinned> {
        None
    }

    fn tell(&self, _: &str) {}
}

/// Where every call is refused, another parser finds none in what the server gets.
pub(crate) fn mcp(frame: &[u8]) -> Option<()> {
    let pattern = Call::new("mcp", "", "/", Action::Unreadable { error: String::new() });
    let gate = Gate::new(Refusing, pattern, "server".into(), Vec::new());
    black_box(gate.observe(frame));
    let judged = gate.judge(frame, &mut |_| Err("no server".into()));
    assert!(
        judged
            .answer
            .is_none_or(|it| serde_json::from_str::<&serde_json::value::RawValue>(&it).is_ok())
    );
    let forwarded: Value = serde_json::from_slice(&judged.forward?).ok()?;
    for message in forwarded.as_array().map_or(std::slice::from_ref(&forwarded), Vec::as_slice) {
        assert!(message.is_object());
        assert!(message["method"] != "tools/call" && message["method"] != "resources/read");
    }
    Some(())
}

/// The next hop reads one request, for the host that was decided, with one way to its end.
pub(crate) fn proxy(mut bytes: &[u8]) -> Option<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().build().ok()?;
    let _ = black_box(runtime.block_on(socks(&mut tokio::io::join(bytes, tokio::io::sink()))));
    let request = Request::parse(&runtime.block_on(head(&mut bytes)).ok()?)?;
    if request.method == "CONNECT" {
        return Some(());
    }
    let forwarded = request.forwarded(None);
    let mut headers = [httparse::EMPTY_HEADER; 256];
    let mut read = httparse::Request::new(&mut headers);
    assert_eq!(read.parse(&forwarded), Ok(httparse::Status::Complete(forwarded.len())));
    let named = |name: &str| {
        Vec::from_iter(
            read.headers.iter().filter(|it| it.name.eq_ignore_ascii_case(name)).map(|it| it.value),
        )
    };
    let host = request.url.host_str()?;
    let decided = request.url.port().map_or(host.into(), |port| format!("{host}:{port}"));
    assert_eq!(named("host"), [decided.as_bytes()]);
    assert!(named("content-length").len() + named("transfer-encoding").len() <= 1);
    runtime.block_on(send_body(&mut bytes, &mut tokio::io::sink(), request.body)).ok()
}
