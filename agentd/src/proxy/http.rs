//! `CONNECT`, and plain HTTP at one request a connection: a second could be for another host.

use std::io::{self, ErrorKind::InvalidData};

use tokio::io::{AsyncWriteExt, copy_buf};
use tokio::time::timeout;

use super::relay::{halves, pump, relay};
use super::request::{Body, Request, head, send_body};
use super::{Admit, PATIENCE, Proxy, Stream};
use crate::egress::Barred;

impl<A: Admit> Proxy<A> {
    pub(super) async fn http(&self, mut client: Stream) -> io::Result<()> {
        let Some(request) = Request::parse(&timeout(PATIENCE, head(&mut client)).await??) else {
            return answer(
                client,
                "400 Bad Request",
                "Palisade's proxy takes CONNECT, or a request for an http:// address.",
            )
            .await;
        };
        let plain = request.method != "CONNECT";
        let (host, port) =
            request.url.host_str().zip(request.url.port_or_known_default()).ok_or(InvalidData)?;
        match self.reach(host, port, plain).await {
            Ok((mut server, chain)) if plain => {
                server
                    .write_all(&request.forwarded(chain.as_ref().map(|it| &*it.credentials)))
                    .await?;
                exchange(client, server, request.body).await
            }
            Ok((server, _)) => {
                client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
                relay(client, server).await
            }
            Err(Barred::Refused(finding)) => {
                answer(client, "403 Refused by Palisade", &finding.to_string()).await
            }
            Err(Barred::Failed(why)) => {
                answer(
                    client,
                    "502 Bad Gateway",
                    &format!("Palisade's proxy could not connect: {why}"),
                )
                .await
            }
        }
    }
}

async fn answer(mut client: Stream, status: &str, text: &str) -> io::Result<()> {
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nConnection: close\r\nContent-Length: {}",
        text.len() + 1
    );
    client.write_all(format!("{head}\r\n\r\n{text}\n").as_bytes()).await?;
    close(client).await
}

/// Closing with bytes unread would reset the connection, and the client could lose the answer.
async fn close(mut client: Stream) -> io::Result<()> {
    client.shutdown().await?;
    timeout(PATIENCE, copy_buf(&mut client, &mut tokio::io::sink())).await?.map(drop)
}

async fn exchange(client: Stream, server: Stream, body: Body) -> io::Result<()> {
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (halves(client), halves(server));
    let upload = async {
        send_body(&mut from_client, &mut to_server, body).await?;
        // Whatever else the client sends goes nowhere.
        copy_buf(&mut from_client, &mut tokio::io::sink()).await?;
        std::future::pending().await
    };
    let download = async {
        loop {
            let head = head(&mut from_server).await?;
            let interim = head.get(9) == Some(&b'1');
            let mut lines = head
                .split_inclusive(|it| *it == b'\n')
                .filter(|it| !it.to_ascii_lowercase().starts_with(b"connection:"));
            let status = [
                lines.next().unwrap_or_default(),
                if interim { b"" } else { b"Connection: close\r\n" },
            ];
            to_client
                .write_all(&status.into_iter().chain(lines).collect::<Vec<_>>().concat())
                .await?;
            if !interim {
                return pump(&mut from_server, &mut to_client).await;
            }
        }
    };
    tokio::select! {
        failed = upload => failed,
        done = download => done,
    }
}
