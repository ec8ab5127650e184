//! What a client asks of the proxy.

use std::io::{self, ErrorKind::InvalidData};
use std::net::IpAddr;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy};
use url::{Position, Url};

pub(super) const SOCKS_VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const HEAD_BYTES: u64 = 64 << 10;
const MOST_HEADERS: usize = 128;
/// Headers that are for one hop, or that are written anew.
const DROPPED: [&str; 7] = [
    "connection",
    "proxy-connection",
    "proxy-authorization",
    "keep-alive",
    "host",
    "content-length",
    "transfer-encoding",
];

/// Reads up to and including the blank line.
pub async fn head(stream: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<u8>> {
    let (mut head, mut limited) = (Vec::new(), stream.take(HEAD_BYTES));
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if limited.read_until(b'\n', &mut head).await? == 0 {
            return Err(InvalidData.into());
        }
    }
    Ok(head)
}

pub enum Body {
    Length(u64),
    Chunked,
}

pub struct Request {
    pub method: String,
    pub url: Url,
    headers: Vec<u8>,
    pub body: Body,
}

impl Request {
    pub fn parse(head: &[u8]) -> Option<Self> {
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        request.parse(head).ok()?;
        let (method, target) = request.method.zip(request.path)?;
        let url = Url::parse(&if method == "CONNECT" {
            format!("https://{target}")
        } else {
            target.into()
        })
        .ok()?;
        let named = |name: &'static str| {
            request.headers.iter().filter(move |it| it.name.eq_ignore_ascii_case(name))
        };
        let body = match (
            &named("content-length").collect::<Vec<_>>()[..],
            &named("transfer-encoding").collect::<Vec<_>>()[..],
        ) {
            ([], []) => Body::Length(0),
            ([length], []) => Body::Length(str::from_utf8(length.value).ok()?.parse().ok()?),
            ([], [coding]) if coding.value.eq_ignore_ascii_case(b"chunked") => Body::Chunked,
            _ => return None,
        };
        let kept = request
            .headers
            .iter()
            .filter(|it| !DROPPED.iter().any(|name| it.name.eq_ignore_ascii_case(name)));
        let headers =
            kept.flat_map(|it| [it.name.as_bytes(), b": ", it.value, b"\r\n"].concat()).collect();
        (method == "CONNECT" || url.scheme() == "http").then(|| Self {
            method: method.into(),
            url,
            headers,
            body,
        })
    }

    /// The head to send on. Its `Host` is the one that was decided. `chain` is the login for a
    /// further proxy, as a header.
    pub fn forwarded(&self, chain: Option<&str>) -> Vec<u8> {
        let (host, path) = (
            &self.url[Position::BeforeHost..Position::AfterPort],
            &self.url[Position::BeforePath..Position::AfterQuery],
        );
        let (origin, credentials) =
            chain.map_or_else(Default::default, |it| (format!("http://{host}"), it));
        let framing = match self.body {
            Body::Length(0) if matches!(&*self.method, "GET" | "HEAD") => String::new(),
            Body::Length(length) => format!("Content-Length: {length}\r\n"),
            Body::Chunked => "Transfer-Encoding: chunked\r\n".into(),
        };
        let start = format!(
            "{} {origin}{path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n{credentials}{framing}",
            self.method
        );
        [start.as_bytes(), &self.headers, b"\r\n"].concat()
    }
}

/// Chunks are framed anew, so that the next hop cannot read them otherwise than we did.
pub async fn send_body(
    from: &mut (impl AsyncBufRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    body: Body,
) -> io::Result<()> {
    if let Body::Length(length) = body {
        return copy(&mut from.take(length), to).await.map(drop);
    }
    loop {
        let mut line = Vec::new();
        from.take(HEAD_BYTES).read_until(b'\n', &mut line).await?;
        let Ok(httparse::Status::Complete((_, size))) = httparse::parse_chunk_size(&line) else {
            return Err(InvalidData.into());
        };
        to.write_all(format!("{size:x}\r\n").as_bytes()).await?;
        copy(&mut from.take(size), to).await?;
        to.write_all(b"\r\n").await?;
        if size == 0 {
            return Ok(());
        }
        from.read_exact(&mut [0; 2]).await?;
    }
}

async fn array<const N: usize>(client: &mut (impl AsyncBufRead + Unpin)) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    client.read_exact(&mut bytes).await.map(|_| bytes)
}

async fn counted(client: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await.map(|_| bytes)
}

/// Greets a SOCKS client, and gives the command, host and port that it asks for.
pub async fn socks(
    client: &mut (impl AsyncBufRead + AsyncWrite + Unpin),
) -> io::Result<(u8, String, u16)> {
    client.read_u8().await?;
    let acceptable = counted(client).await?.contains(&NO_AUTHENTICATION);
    client.write_all(&[SOCKS_VERSION, if acceptable { NO_AUTHENTICATION } else { 0xff }]).await?;
    let [_, command, _, kind] = array(client).await?;
    let host = match kind {
        1 => IpAddr::from(array::<4>(client).await?).to_string(),
        3 => String::from_utf8_lossy(&counted(client).await?).into(),
        4 => IpAddr::from(array::<16>(client).await?).to_string(),
        _ => return Err(io::ErrorKind::InvalidData.into()),
    };
    Ok((command, host, client.read_u16().await?))
}
