//! The socket, the timers and the daemon's own life.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use palisade_ledger::Tip;
use palisade_model::wire::{self, Message, Origin, Reply, Request, Upstream};
use palisade_model::{Entry, Examination, Folders, Life, Observed, limits};
use palisade_policy::STACK_BYTES;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, RwLock};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::daemon::{Daemon, Peer};
use crate::egress::Barred;
use crate::fleet::{Device, Shipper};
use crate::lock::Lock;
use crate::policies::Policies;
use crate::proxy::Admit;
use crate::upgrade::Binary;
use crate::watch::Watch;
use crate::{Error, Services, log, proxy};

const CHECKPOINT_DELAY: Duration = Duration::from_millis(200);
/// An editor may empty a file before it writes it, and an empty policy is a good one.
const EDIT_DELAY: Duration = Duration::from_millis(50);

struct Server {
    daemon: Daemon,
    lock: Lock,
    binary: Binary,
    stop: Notify,
    /// Read-held while a request is served, so that a stop waits for its answer.
    serving: RwLock<()>,
}

/// Runs the daemon until it is stopped, calling `ready` once it listens.
pub fn serve(folders: &Folders, services: Services, ready: impl FnOnce()) -> Result<(), Error> {
    umask(Mode::from_bits_truncate(0o077));
    // Each running command keeps a connection open.
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    let lock = Lock::take(folders)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(32)
        .thread_stack_size(STACK_BYTES)
        .build()?;
    let served = runtime.block_on(async {
        // Past a limit on file size, a write should fail and not kill.
        let _too_large = signal(SignalKind::from_raw(nix::sys::signal::Signal::SIGXFSZ as i32))?;
        let (changed, binary) = (Arc::new(Notify::new()), Binary::running()?);
        let opening = (
            folders.clone(),
            lock.address.clone(),
            binary.path.clone(),
            Watch::new(changed.clone()),
        );
        let daemon =
            blocking(move || Daemon::open(&opening.0, &opening.1, &opening.2, opening.3, services))
                .await??;
        let listener = UnixListener::from_std(lock.listen()?)?;
        let server = Arc::new(Server {
            daemon,
            lock,
            binary,
            stop: Notify::new(),
            serving: RwLock::new(()),
        });
        Shipper::start(&(server.clone() as Arc<dyn Device>))?;
        tokio::spawn(server.clone().keep_checkpoint());
        tokio::spawn(server.clone().follow_edits(changed));
        server.run(listener, ready).await
    });
    runtime.shutdown_background();
    served
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    spawn_blocking(work).await.map_err(io::Error::other)
}

async fn answer(stream: &mut BufReader<UnixStream>, reply: &Reply) -> io::Result<()> {
    let mut line = serde_json::to_vec(reply)?;
    line.push(b'\n');
    timeout(limits::DEADLINE, stream.write_all(&line)).await?
}

/// The proxy's way back to the daemon, for one command.
#[derive(Clone)]
struct Admission {
    server: Arc<Server>,
    origin: Origin,
    /// The endpoint that the connection has last asked for.
    wanted: Arc<Mutex<Option<(String, u16)>>>,
}

impl Admission {
    /// Serves the connection until a new mark of its session forbids it. No byte passes while
    /// that is being judged, or a connection opened beforehand would carry the marked data out.
    async fn serve(self, client: TcpStream, upstream: Upstream) {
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

impl Device for Server {
    fn folders(&self) -> &Folders {
        &self.daemon.folders
    }

    fn user(&self) -> &str {
        &self.daemon.user
    }

    fn home(&self) -> &Path {
        &self.daemon.home
    }

    fn tip(&self) -> Tip {
        self.daemon.recorder.tip()
    }

    fn take_up(&self) {
        let _serving = self.serving.blocking_read();
        self.daemon.with_policies(Policies::refresh_all);
    }

    fn examine(&self) -> Examination {
        let status = {
            let _serving = self.serving.blocking_read();
            self.daemon.status(None)
        };
        (self.daemon.services.examine)(&self.daemon.folders, &status)
    }

    fn audit(&self) -> Examination {
        (self.daemon.services.audit)(&self.daemon.folders)
    }

    fn shipper(&self) -> &Shipper {
        &self.daemon.shipper
    }
}

impl Server {
    async fn run(
        self: Arc<Self>,
        listener: UnixListener,
        ready: impl FnOnce(),
    ) -> Result<(), Error> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        ready();
        self.daemon.wake_jobs(None);
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => drop(tokio::spawn(self.clone().converse(stream))),
                    Err(error) => {
                        log(error);
                        sleep(Duration::from_millis(100)).await;
                    }
                },
                () = self.stop.notified() => break,
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
            }
        }
        drop(listener);
        if !self.lock.is_held() {
            return Ok(());
        }
        let _ = std::fs::remove_file(&self.lock.address.socket);
        // Never released: nothing may be recorded after the last checkpoint.
        std::mem::forget(timeout(limits::DEADLINE, self.serving.write()).await);
        self.daemon.recorder.note(Entry::Daemon(Life::Stop));
        self.daemon.recorder.checkpoint()
    }

    /// Runs `work` off the event loop, unless the daemon has stopped or lost its folder.
    async fn in_background(self: &Arc<Self>, work: impl FnOnce(&Daemon) + Send + 'static) {
        let (_serving, server) = (self.serving.read().await, self.clone());
        if self.lock.is_held() {
            let _ = blocking(move || work(&server.daemon)).await;
        }
    }

    async fn keep_checkpoint(self: Arc<Self>) {
        loop {
            self.daemon.recorder.grown.notified().await;
            sleep(CHECKPOINT_DELAY).await;
            self.in_background(|daemon| {
                daemon.recorder.checkpoint().unwrap_or_else(log);
                daemon.shipper.nudge();
                daemon.tidy();
            })
            .await;
            if let Some(cutoff) = self.daemon.retention_due() {
                // Apart, because it verifies the whole ledger, and checkpoints must not wait.
                let server = self.clone();
                let prune = move |daemon: &Daemon| daemon.prune(cutoff).unwrap_or_else(log);
                tokio::spawn(async move { server.in_background(prune).await });
            }
        }
    }

    async fn follow_edits(self: Arc<Self>, changed: Arc<Notify>) {
        loop {
            changed.notified().await;
            while timeout(EDIT_DELAY, changed.notified()).await.is_ok() {}
            // With its lock or socket deleted nobody could reach this daemon, or start another.
            if !self.lock.is_held() || !self.lock.address.socket.exists() {
                return self.stop.notify_one();
            }
            self.in_background(Daemon::refresh).await;
        }
    }

    async fn converse(self: Arc<Self>, stream: UnixStream) {
        let own = |it: &tokio::net::unix::UCred| it.uid() == nix::unistd::geteuid().as_raw();
        let Some(credentials) = stream.peer_cred().ok().filter(own) else { return };
        let observed = Observed { uid: credentials.uid(), pid: credentials.pid() };
        let mut peer = Peer { observed, running: None };
        let mut stream = BufReader::new(stream);
        while self.exchange(&mut stream, &mut peer).await.unwrap_or(false) {}
        if let Some(outcome) = peer.running {
            self.in_background(|daemon| daemon.ended(outcome).map(drop).unwrap_or_else(log)).await;
        }
    }

    /// Serves one request, and says whether another may follow.
    async fn exchange(
        self: &Arc<Self>,
        stream: &mut BufReader<UnixStream>,
        peer: &mut Peer,
    ) -> io::Result<bool> {
        let mut line = Vec::new();
        (&mut *stream).take(limits::MESSAGE_BYTES as u64).read_until(b'\n', &mut line).await?;
        if !line.ends_with(b"\n") {
            return Ok(false);
        }
        let _serving = self.serving.read().await;
        let (reply, goes_on) = match serde_json::from_slice::<Message>(&line) {
            Err(error) => (Some(self.misunderstood(&line, &error)), false),
            Ok(message) if message.version != wire::VERSION => {
                (Some(self.misunderstood(&line, &"another version")), false)
            }
            Ok(Message { starter: Some(starter), .. })
                if self.binary.is_outdated_by(&starter, &self.daemon.folders) =>
            {
                self.retire();
                (Some(Reply::Replaced), false)
            }
            Ok(Message { request: Request::Proxy { origin, upstream }, .. }) => {
                answer(stream, &Reply::Done).await?;
                let socket = stream.get_ref();
                let handed = socket.async_io(Interest::READABLE, || {
                    palisade_sandbox::receive_descriptor(socket.as_fd())
                });
                if let Some(client) =
                    timeout(limits::DEADLINE, handed).await??.map(std::net::TcpStream::from)
                {
                    client.set_nonblocking(true)?;
                    let admission =
                        Admission { server: self.clone(), origin, wanted: Arc::default() };
                    tokio::spawn(admission.serve(TcpStream::from_std(client)?, upstream));
                }
                (None, false)
            }
            Ok(Message { request, .. }) => {
                if matches!(request, Request::Stop) {
                    self.retire();
                }
                let (server, mut moved) =
                    (self.clone(), Peer { observed: peer.observed, running: peer.running.take() });
                let reply;
                (reply, *peer) =
                    blocking(move || (server.daemon.handle(request, &mut moved), moved)).await?;
                (reply, true)
            }
        };
        if let Some(reply) = reply {
            answer(stream, &reply).await?;
        }
        Ok(goes_on)
    }

    /// The socket goes first, so that whoever hears of this cannot reach this daemon again.
    fn retire(&self) {
        let _ = std::fs::remove_file(&self.lock.address.socket);
        self.stop.notify_one();
    }

    /// A newer caller may ask what this daemon cannot read, and must still be able to replace it.
    fn misunderstood(&self, line: &[u8], why: &dyn std::fmt::Display) -> Reply {
        #[derive(serde::Deserialize)]
        struct Envelope {
            starter: wire::Starter,
        }
        match serde_json::from_slice::<Envelope>(line) {
            Ok(it) if self.binary.is_outdated_by(&it.starter, &self.daemon.folders) => {
                self.retire();
                Reply::Replaced
            }
            _ => Reply::Failed(format!("the daemon does not understand the request: {why}")),
        }
    }
}
