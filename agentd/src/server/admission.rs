//! The proxy's way back to the daemon.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use palisade_model::wire::{Origin, Upstream};
use parking_lot::Mutex;
use tokio::net::TcpStream;

use super::{Server, blocking};
use crate::egress::Barred;
use crate::proxy::{self, Admit};

/// For one connection of one command.
#[derive(Clone)]
pub(super) struct Admission {
    server: Arc<Server>,
    origin: Origin,
    /// The endpoint that the connection has last asked for.
    wanted: Arc<Mutex<Option<(String, u16)>>>,
}

impl Admission {
    pub(super) fn new(server: Arc<Server>, origin: Origin) -> Self {
        Self { server, origin, wanted: Arc::default() }
    }

    /// Serves the connection until a new mark of its session forbids it. No byte passes while
    /// that is being judged, or a connection opened beforehand would carry the marked data out.
    pub(super) async fn serve(self, client: TcpStream, upstream: Upstream) {
        let mut marked = self.server.daemon.marked.subscribe();
        let mut serving = pin!(proxy::serve(client, self.clone(), upstream));
        loop {
            tokio::select! {
                biased;
                _ = marked.changed() => {}
                _ = &mut serving => return,
            }
            let wanted = self.wanted.lock().clone();
            if let Some((host, port)) = wanted
                && self.admit(host, port, false).await.is_err()
            {
                return;
            }
        }
    }
}

impl Admit for Admission {
    async fn admit(
        &self,
        host: String,
        port: u16,
        look_up: bool,
    ) -> Result<Vec<SocketAddr>, Barred> {
        *self.wanted.lock() = Some((host.clone(), port));
        let (_serving, server, origin) =
            (self.server.serving.read().await, self.server.clone(), self.origin.clone());
        let admitted = blocking(move || server.daemon.admit(&origin, &host, port, look_up)).await;
        admitted.unwrap_or_else(|error| Err(Barred::Failed(error.to_string())))
    }
}
