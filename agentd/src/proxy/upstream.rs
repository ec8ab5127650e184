//! The company's proxy, from the variables that the command would have had.

use std::io;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use palisade_model::endpoint;
use palisade_model::wire::Upstream;
use percent_encoding::percent_decode_str;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use url::Url;

use super::{PATIENCE, Stream, request};

pub(super) struct Chain {
    pub(super) host: String,
    pub(super) port: u16,
    /// A whole `Proxy-Authorization` line, or nothing.
    pub(super) credentials: String,
}

impl Chain {
    pub(super) fn choose(
        upstream: &Upstream,
        host: &str,
        plain: bool,
    ) -> Result<Option<Self>, String> {
        let given = if plain { &upstream.http } else { &upstream.https };
        let excepted = upstream
            .except
            .as_deref()
            .unwrap_or_default()
            .split([',', ' '])
            .chain(["localhost", "127.0.0.0/8", "::1"])
            .any(|it| covers(it, host));
        let Some(given) = given.as_ref().filter(|_| !excepted) else { return Ok(None) };
        // The message leaves the value out: it may hold a password.
        let unusable = || {
            "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an http:// address"
                .to_string()
        };
        let url = Url::parse(&if given.contains("://") {
            given.clone()
        } else {
            format!("http://{given}")
        });
        let url = url.ok().filter(|it| it.scheme() == "http").ok_or_else(unusable)?;
        let login: Vec<u8> = percent_decode_str(&format!(
            "{}:{}",
            url.username(),
            url.password().unwrap_or_default()
        ))
        .collect();
        let credentials = match url.username() {
            "" => String::new(),
            _ => format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(login)),
        };
        let (host, port) = url.host_str().zip(url.port_or_known_default()).ok_or_else(unusable)?;
        Ok(Some(Self { host: host.trim_matches(['[', ']']).into(), port, credentials }))
    }

    pub(super) async fn tunnel(&self, proxy: &mut Stream, host: &str, port: u16) -> io::Result<()> {
        let endpoint = endpoint(host, port);
        proxy
            .write_all(
                format!(
                    "CONNECT {endpoint} HTTP/1.1\r\nHost: {endpoint}\r\n{}\r\n",
                    self.credentials
                )
                .as_bytes(),
            )
            .await?;
        let head = timeout(3 * PATIENCE, request::head(proxy)).await??;
        match head.get(9..12) {
            Some([b'2', ..]) => Ok(()),
            status => Err(io::Error::other(format!(
                "the company's proxy answered {}",
                status.unwrap_or_default().escape_ascii()
            ))),
        }
    }
}

/// Whether one entry of `NO_PROXY` covers `host`: `*`, a domain, an address or a network.
fn covers(entry: &str, host: &str) -> bool {
    if let Some((network, length)) = entry.split_once('/') {
        let bits = |text: &str| match text.parse().ok()? {
            IpAddr::V4(it) => Some((true, u128::from(it.to_bits()) << 96)),
            IpAddr::V6(it) => Some((false, it.to_bits())),
        };
        let within = || {
            Some(
                bits(network)?.0 == bits(host)?.0
                    && (bits(network)?.1 ^ bits(host)?.1).leading_zeros() >= length.parse().ok()?,
            )
        };
        return within().unwrap_or(false);
    }
    let domain = entry.trim_start_matches(['*', '.']).to_lowercase();
    entry == "*"
        || (!domain.is_empty()
            && host.strip_suffix(&domain).is_some_and(|it| it.is_empty() || it.ends_with('.')))
}

#[cfg(test)]
mod tests {
    #[test]
    fn exceptions() {
        for (entry, host, covered) in [
            ("*", "a.example", true),
            (".Example", "a.example", true),
            ("a.example", "a.example", true),
            ("example", "anexample", false),
            ("", "a.example", false),
            ("192.0.2.0/24", "192.0.2.9", true),
            ("192.0.2.0/24", "192.0.3.9", false),
        ] {
            assert_eq!(super::covers(entry, host), covered, "{entry} {host}");
        }
    }
}
