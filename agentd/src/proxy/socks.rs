//! SOCKS5 (RFC 1928): `CONNECT` with no authentication.

use std::io;

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::relay::relay;
use super::request::{self, SOCKS_VERSION};
use super::{Admit, PATIENCE, Proxy, Stream};
use crate::egress::Barred;

const CONNECT: u8 = 1;

const SUCCEEDED: u8 = 0;
const NOT_ALLOWED: u8 = 2;
const UNREACHABLE: u8 = 4;
const UNSUPPORTED: u8 = 7;

impl<A: Admit> Proxy<A> {
    pub(super) async fn socks(&self, mut client: Stream) -> io::Result<()> {
        let (command, host, port) = timeout(PATIENCE, request::socks(&mut client)).await??;
        let reached =
            if command == CONNECT { Some(self.reach(&host, port, false).await) } else { None };
        let status = match &reached {
            Some(Ok(_)) => SUCCEEDED,
            Some(Err(Barred::Refused(_))) => NOT_ALLOWED,
            Some(Err(Barred::Failed(_))) => UNREACHABLE,
            None => UNSUPPORTED,
        };
        client.write_all(&[SOCKS_VERSION, status, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
        match reached {
            Some(Ok((server, _))) => relay(client, server).await,
            _ => Ok(()),
        }
    }
}
