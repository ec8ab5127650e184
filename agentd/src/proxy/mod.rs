//! The egress proxy: HTTP CONNECT, plain HTTP and SOCKS5 on connections that supervisors hand over.

mod http;
mod relay;
pub mod request;
mod socks;
mod upstream;

use std::future::Future;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use palisade_model::wire::Upstream;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use self::upstream::Chain;
use crate::egress::Barred;

/// For a client to say what it wants, and for each attempt to connect.
const PATIENCE: Duration = Duration::from_secs(10);

type Stream = BufReader<TcpStream>;

/// Decides and records a connection, as [`crate::daemon::Daemon::admit`] does.
pub(crate) trait Admit: Sync {
    fn admit(
        &self,
        host: String,
        port: u16,
        look_up: bool,
    ) -> impl Future<Output = Result<Vec<SocketAddr>, Barred>> + Send;
}

struct Proxy<A> {
    gate: A,
    upstream: Upstream,
}

pub(crate) async fn serve(
    client: TcpStream,
    gate: impl Admit,
    upstream: Upstream,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    // The client is on loopback, where BBR's pacing only slows a download.
    let _ = rustix::net::sockopt::set_tcp_congestion(&client, "reno");
    let (proxy, mut client) = (Proxy { gate, upstream }, BufReader::new(client));
    match timeout(PATIENCE, client.fill_buf()).await??.first() {
        Some(&request::SOCKS_VERSION) => proxy.socks(client).await,
        Some(_) => proxy.http(client).await,
        None => Ok(()),
    }
}

impl<A: Admit> Proxy<A> {
    /// Connects to an allowed endpoint, or to the company's proxy, which is then returned too.
    async fn reach(
        &self,
        written: &str,
        port: u16,
        plain: bool,
    ) -> Result<(Stream, Option<Chain>), Barred> {
        let failed = |error: &dyn std::fmt::Display| Barred::Failed(format!("{written}: {error}"));
        // One spelling for the policy and the resolver: lower case, and `0x7f.1` as an address.
        let bracketed = if written.contains(':') && !written.starts_with('[') {
            format!("[{written}]")
        } else {
            written.into()
        };
        let host = url::Host::parse(&bracketed).map_err(|it| failed(&it))?.to_string();
        let host = host.trim_matches(['[', ']']).trim_end_matches('.');
        if host.len() > 253 {
            return Err(Barred::Failed("the host's name is too long".into()));
        }
        let chain = Chain::choose(&self.upstream, host, plain).map_err(Barred::Failed)?;
        let addresses = self.gate.admit(host.into(), port, chain.is_none()).await?;
        let mut connected = Err(io::Error::other("it has no address"));
        match &chain {
            Some(chain) => connected = connect((&*chain.host, chain.port)).await,
            None => {
                for address in addresses {
                    connected = connect(address).await;
                    if connected.is_ok() {
                        break;
                    }
                }
            }
        }
        let mut server = connected.map_err(|it| failed(&it))?;
        if let Some(chain) = chain.as_ref().filter(|_| !plain) {
            chain.tunnel(&mut server, host, port).await.map_err(|it| failed(&it))?;
        }
        Ok((server, chain))
    }
}

async fn connect(address: impl tokio::net::ToSocketAddrs) -> io::Result<Stream> {
    let stream = timeout(PATIENCE, TcpStream::connect(address)).await??;
    stream.set_nodelay(true)?;
    Ok(BufReader::new(stream))
}
