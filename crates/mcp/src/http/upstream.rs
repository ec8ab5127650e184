//! The one server that a proxy stands before.

use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, HeaderValue, Uri, header};
use palisade_model::limits;
use serde_json::Value;
use url::Url;

use super::events::Messages;
use crate::listing;

/// They speak of one connection, or of an encoding that would hide the body.
const NOT_PASSED_ON: [&str; 12] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "host",
    "accept-encoding",
    "expect",
];

#[derive(Clone)]
pub struct Upstream {
    pub(super) client: reqwest::Client,
    url: Url,
}

pub(super) fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    for name in NOT_PASSED_ON {
        headers.remove(name);
    }
    headers
}

/// Without what may be secret.
pub(super) fn public(url: &Url) -> String {
    url.origin().ascii_serialization() + url.path()
}

/// The cause, which a client's own message leaves out.
pub(super) fn cause(error: &reqwest::Error) -> String {
    let chain = std::iter::successors(std::error::Error::source(error), |it| it.source());
    chain.last().map_or("the request failed".into(), ToString::to_string)
}

impl Upstream {
    pub fn new(address: &str) -> Result<Self, String> {
        let url =
            Url::parse(address.trim()).ok().filter(|it| ["http", "https"].contains(&it.scheme()));
        let url = url.ok_or("write the upstream's address like https://api.example.com/v1")?;
        let _ = std::sync::Arc::unwrap_or_clone(palisade_pack::crypto()).install_default();
        // A redirect could lead a credential to a host that nobody has judged.
        let client = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(30));
        let is_here = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        let client = if is_here { client.no_proxy() } else { client };
        Ok(Self { client: client.build().map_err(|why| cause(&why))?, url })
    }

    pub fn address(&self) -> String {
        public(&self.url)
    }

    /// A client may give the upstream's own path, or leave it out.
    pub(super) fn url_for(&self, wanted: &Uri) -> Url {
        let (mut url, own, path) =
            (self.url.clone(), self.url.path().trim_end_matches('/'), wanted.path());
        let has_own = path.strip_prefix(own).is_some_and(|it| it.is_empty() || it.starts_with('/'));
        match path {
            "/" => {}
            _ if has_own || path.starts_with("/.well-known/") => url.set_path(path),
            _ => url.set_path(&format!("{own}{path}")),
        }
        let query = Vec::from_iter(self.url.query().into_iter().chain(wanted.query())).join("&");
        url.set_query(Some(query.as_str()).filter(|it| !it.is_empty()));
        url
    }

    /// A redirect to the upstream itself must not lead the client round the proxy.
    pub(super) fn relocate(&self, headers: &mut HeaderMap) {
        let target =
            headers.get(header::LOCATION).and_then(|it| Url::parse(it.to_str().ok()?).ok());
        let relative = target
            .filter(|it| it.origin() == self.url.origin())
            .and_then(|it| it[url::Position::BeforePath..].parse().ok());
        relative.and_then(|it: HeaderValue| headers.insert(header::LOCATION, it));
    }

    /// Sends one MCP message of Palisade's own. `headers` keep the session that the server begins.
    pub(super) async fn exchange(
        &self,
        url: &Url,
        headers: &mut HeaderMap,
        message: &Value,
    ) -> Result<Value, String> {
        let version =
            message["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str();
        let mut own = HeaderMap::from_iter(
            headers
                .iter()
                .filter(|(it, _)| {
                    *it != "mcp-name"
                        && *it != "content-length"
                        && !it.as_str().starts_with("mcp-param-")
                })
                .map(|(name, it)| (name.clone(), it.clone())),
        );
        let fixed = [
            ("content-type", Some("application/json")),
            ("accept", Some("application/json, text/event-stream")),
            ("mcp-method", message["method"].as_str()),
            ("mcp-protocol-version", version),
        ];
        own.extend(fixed.into_iter().filter_map(|(name, it)| {
            Some((Some(HeaderName::from_static(name)), it?.parse().ok()?))
        }));
        let request = self
            .client
            .post(url.clone())
            .headers(own)
            .body(message.to_string())
            .timeout(listing::PATIENCE);
        let mut response = request.send().await.map_err(|why| cause(&why))?;
        headers.extend(
            response
                .headers()
                .get("mcp-session-id")
                .map(|it| (HeaderName::from_static("mcp-session-id"), it.clone())),
        );
        let Some(id) = message.get("id") else { return Ok(Value::Null) };
        let (mut messages, mut found) = (Messages::of(response.headers()), None);
        while found.is_none() {
            let mut keep = |it: &[u8]| {
                found = found
                    .take()
                    .or(serde_json::from_slice::<Value>(it).ok().filter(|it| it["id"] == *id))
            };
            match response.chunk().await.map_err(|why| cause(&why))? {
                Some(chunk) if messages.push(&chunk, &mut keep) => {}
                Some(_) => {
                    return Err(format!(
                        "its answer is past the limit of {} MiB",
                        limits::PAYLOAD_BYTES >> 20
                    ));
                }
                None => {
                    messages.finish(&mut keep);
                    break;
                }
            }
        }
        let found =
            found.ok_or_else(|| format!("it answers with HTTP status {}", response.status()))?;
        let agreed = found["result"]["protocolVersion"].as_str().and_then(|it| it.parse().ok());
        agreed.and_then(|it| headers.insert("mcp-protocol-version", it));
        Ok(found)
    }

    /// Each of `headers` is `NAME: VALUE`.
    pub fn tools(&self, headers: &[String]) -> Result<Vec<Value>, String> {
        let header = |it: &String| {
            it.split_once(':')
                .and_then(|(name, it)| Some((name.parse().ok()?, it.trim().parse().ok()?)))
        };
        let mut headers = headers
            .iter()
            .map(header)
            .collect::<Option<HeaderMap>>()
            .ok_or("write a header as `NAME: VALUE`")?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|why| why.to_string())?;
        listing::greet_and_list(&mut |message| {
            runtime.block_on(self.exchange(&self.url, &mut headers, message))
        })
    }
}
