//! Requests to one server: over TLS, or in the plain to this machine alone.

use std::sync::Arc;
use std::time::Duration;

use palisade_model::Server;
use rustls::crypto::CryptoProvider;
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig, parse_pem};
use url::{Host, Url};

/// Room for the largest pack, or a page of an export.
const ANSWER_BYTES: u64 = 64 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    #[error("{0}")]
    Invalid(String),
    #[error("plain HTTP is for this machine alone; use an https:// address")]
    Plain,
    #[error("{0} cannot be reached: {1}")]
    Unreachable(String, Box<ureq::Error>),
}

pub fn check_url(text: &str) -> Result<Url, HttpError> {
    let unusable = || {
        HttpError::Invalid("write the server's address like https://fleet.example.com:8443".into())
    };
    let url = Url::parse(text.trim()).map_err(|_| unusable())?;
    match url.scheme() {
        "https" => Ok(url),
        "http" if is_loopback(&url) => Ok(url),
        "http" => Err(HttpError::Plain),
        _ => Err(unusable()),
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// For both ends of TLS.
#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange; the other takes minutes to build"
)]
pub fn crypto() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn roots(pem: Option<&str>) -> Result<Vec<Certificate<'static>>, HttpError> {
    let Some(pem) = pem else {
        let system = rustls_native_certs::load_native_certs().certs;
        return Ok(system.iter().map(|it| Certificate::from_der(it).to_owned()).collect());
    };
    let items = parse_pem(palisade_model::without_bom(pem).as_bytes()).map_while(Result::ok);
    let found = Vec::from_iter(
        items.filter_map(|it| if let PemItem::Certificate(it) = it { Some(it) } else { None }),
    );
    if found.is_empty() {
        Err(HttpError::Invalid("the CA file is missing, or holds no PEM certificate".into()))
    } else {
        Ok(found)
    }
}

#[derive(Clone)]
pub struct Http {
    agent: ureq::Agent,
    url: Url,
}

impl Http {
    pub fn new(Server { url, ca, proxy }: &Server) -> Result<Self, HttpError> {
        let url = check_url(url)?;
        let is_secure = url.scheme() == "https";
        let proxy = proxy.as_deref().filter(|_| is_secure).map(ureq::Proxy::new).transpose();
        let roots = if is_secure { roots(ca.as_deref())? } else { Vec::new() };
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(crypto())
            .root_certs(RootCerts::new_with_certs(&roots));
        let config =
            ureq::Agent::config_builder()
                .tls_config(tls.build())
                .proxy(proxy.map_err(|why| {
                    HttpError::Invalid(format!("the proxy's address is bad: {why}"))
                })?)
                .http_status_as_error(false)
                // One could lead a credential to another host, or out of TLS.
                .max_redirects(0)
                .timeout_connect(Some(CONNECT_TIMEOUT))
                .user_agent(concat!("palisade/", env!("CARGO_PKG_VERSION")));
        Ok(Self { agent: config.build().into(), url })
    }

    /// `path` follows the server's own. Gives the status and the body.
    pub fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
        patience: Duration,
    ) -> Result<(u16, Vec<u8>), HttpError> {
        let address = if path.is_empty() {
            self.url.to_string()
        } else {
            format!("{}{path}", self.url.as_str().trim_end_matches('/'))
        };
        let request = ureq::http::Request::builder().method(method).uri(address);
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        let request = request
            .body(body)
            .map_err(|why| HttpError::Invalid(format!("the request cannot be made: {why}")))?;
        let request = self.agent.configure_request(request).timeout_global(Some(patience)).build();
        let answer = self.agent.run(request).and_then(|mut it| {
            Ok((
                it.status().as_u16(),
                it.body_mut().with_config().limit(ANSWER_BYTES).read_to_vec()?,
            ))
        });
        // The origin alone: a webhook's path is often its secret.
        answer.map_err(|why| {
            HttpError::Unreachable(self.url.origin().ascii_serialization(), why.into())
        })
    }
}
