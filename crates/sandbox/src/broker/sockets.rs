//! `connect`, `bind` and `listen`, performed on a duplicate of the caller's socket.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use palisade_model::{Access, Rule};
use palisade_profile::{Kind, Ruling};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::net::sockopt::{ipv6_v6only, socket_domain, socket_type};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::caller::Caller;
use super::calls::Span;
use super::target::{Target, through};
use super::{Broker, Outcome, Reply, errno};
use crate::{Network, ruleset, sys};

const ADDRESS_BYTES: u64 = 128;

enum Address<'a> {
    Internet(SocketAddr),
    Path(&'a OsStr),
    Abstract(&'a [u8]),
    /// It reaches nobody: a netlink address, an unnamed socket, or a disconnection.
    Inert,
}

fn parse<'a>(socket: &OwnedFd, bytes: &'a [u8], binds: bool) -> Result<Address<'a>, Errno> {
    let (family, rest) = bytes.split_first_chunk().ok_or(Errno::INVAL)?;
    let internet = |address: Option<IpAddr>| {
        let port = rest.first_chunk().map(|it| u16::from_be_bytes(*it));
        address.zip(port).map(|it| Address::Internet(it.into())).ok_or(Errno::INVAL)
    };
    match (socket_domain(socket)?, AddressFamily::from_raw(u16::from_ne_bytes(*family))) {
        (AddressFamily::NETLINK, _) => Ok(Address::Inert),
        (_, AddressFamily::UNSPEC) if !binds => Ok(Address::Inert),
        (AddressFamily::UNIX, AddressFamily::UNIX) => Ok(match rest {
            [] => Address::Inert,
            [0, name @ ..] => Address::Abstract(name),
            _ => Address::Path(OsStr::from_bytes(
                rest.split(|it| *it == 0).next().unwrap_or_default(),
            )),
        }),
        (AddressFamily::INET, AddressFamily::INET) => {
            internet(rest.get(2..).and_then(<[u8]>::first_chunk::<4>).map(|it| (*it).into()))
        }
        (AddressFamily::INET6, AddressFamily::INET6) => {
            internet(rest.get(6..).and_then(<[u8]>::first_chunk::<16>).map(|it| (*it).into()))
        }
        _ => Err(Errno::AFNOSUPPORT),
    }
}

fn is_local(address: IpAddr) -> bool {
    address.to_canonical().is_loopback() || address.to_canonical().is_unspecified()
}

fn done(result: Result<(), Errno>) -> Outcome {
    result.map(|()| Reply::Done)
}

/// Names a socket file for the peers. Its birth time tells it from a later one on the same inode.
fn file_key(path: &Path) -> Result<String, Errno> {
    let found = fs::metadata(path).map_err(errno)?;
    Ok(format!("file {} {} {:?}", found.dev(), found.ino(), found.created().ok()))
}

/// Programs replace a socket file on being told that nobody listens. A datagram socket finds that
/// out without reaching a listener.
fn is_stale(path: &Path) -> bool {
    let probe = || {
        let socket = rustix::net::socket_with(
            AddressFamily::UNIX,
            SocketType::DGRAM,
            SocketFlags::CLOEXEC,
            None,
        )?;
        rustix::net::connect(socket, &SocketAddrUnix::new(path)?)
    };
    probe() == Err(Errno::CONNREFUSED)
}

/// The inodes of the sockets that may take a loopback connection to `port`.
fn listeners_on(port: u16) -> Vec<String> {
    let suffix = format!(":{port:04X}");
    let tables =
        ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().filter_map(|it| File::open(it).ok());
    let rows = tables.flat_map(|table| {
        let rows = BufReader::new(table).lines().skip(1).map_while(Result::ok);
        // Listeners come first.
        rows.map(|it| it.split_whitespace().map(String::from).collect::<Vec<_>>())
            .take_while(|it| it.get(3).is_some_and(|state| state == "0A"))
    });
    // Addresses are in hex, as little-endian words: all zero, 127.x.y.z, or ::1.
    let is_loopback = |address: &str| {
        address.bytes().all(|it| it == b'0')
            || address.ends_with("7F")
            || address == "00000000000000000000000001000000"
    };
    rows.filter(|it| it[1].strip_suffix(&suffix).is_some_and(is_loopback))
        .filter_map(|it| Some(format!("tcp {}", it.get(9)?)))
        .collect()
}

impl Broker {
    pub(super) fn connect(&'static self, caller: &Caller, socket: i32, address: Span) -> Outcome {
        let (socket, bytes) = (caller.duplicate(socket)?, caller.bytes(address, ADDRESS_BYTES)?);
        let blocks = !rustix::fs::fcntl_getfl(&socket)?.contains(rustix::fs::OFlags::NONBLOCK);
        let mut internet = None;
        match parse(&socket, &bytes, false)? {
            Address::Inert => {}
            Address::Internet(address) if socket_type(&socket)? == SocketType::STREAM => {
                internet = Some(address)
            }
            Address::Internet(address) => self.refuse_datagrams(address)?,
            Address::Abstract(name)
                if self.office.peers().started(&format!("abstract {name:?}")) => {}
            Address::Abstract(_) if self.terms.profile.monitor => {}
            Address::Abstract(_) => return Err(Errno::CONNREFUSED),
            Address::Path(path) => {
                let file = self.permitted_socket(caller, path)?;
                let connect = move || {
                    done(rustix::net::connect(socket, &SocketAddrUnix::new(through(&file))?))
                };
                return self.later(caller, blocks, connect);
            }
        }
        self.later(caller, blocks, move || {
            internet.map_or(Ok(()), |it| self.require_connection(it))?;
            done(sys::with_raw_address(libc::SYS_connect, socket.as_fd(), &bytes).map_err(errno))
        })
    }

    fn refuse_datagrams(&self, address: SocketAddr) -> Result<(), Errno> {
        if self.terms.profile.monitor {
            return Ok(());
        }
        // Programs also connect such a socket only to learn their own address, which is no news.
        if address.port() == 53 {
            let reason = "Names are looked up by Palisade's proxy. The program must use HTTPS_PROXY or ALL_PROXY.";
            let ruling = Ruling::denied_by(Rule::fail_closed("proxy-only", reason));
            // Servers look up their own address, and do well without an answer.
            ruling
                .findings(Access::Connect, "a name server")
                .into_iter()
                .for_each(|it| self.office.note_on_failure(it));
        }
        Err(Errno::ACCESS)
    }

    fn require_connection(&self, address: SocketAddr) -> Result<(), Errno> {
        let (profile, port) = (self.terms.profile, address.port());
        if !is_local(address.ip()) {
            return if self.office.may_connect(address) { Ok(()) } else { Err(Errno::ACCESS) };
        }
        if self.terms.network == Network::Proxy(port)
            && address.ip().to_canonical() == Ipv4Addr::LOCALHOST
        {
            return Ok(());
        }
        let listeners = listeners_on(port);
        // Waiting for a server to come up is nothing to refuse.
        if listeners.is_empty() {
            return Err(Errno::CONNREFUSED);
        }
        let own = listeners.iter().all(|it| self.office.peers().started(it));
        let ruling =
            profile.ruling(if own { &profile.connect_own } else { &profile.connect }.find(port));
        self.enforce_on(Access::Connect, &format!("localhost:{port}"), ruling, "")
    }

    fn permitted_socket(&self, caller: &Caller, path: &OsStr) -> Result<OwnedFd, Errno> {
        let target = Target::named(caller, libc::AT_FDCWD, path, true)?;
        let key = file_key(&through(target.existing()?))?;
        if !target.is(FileType::Socket) {
            return Err(Errno::CONNREFUSED);
        }
        let profile = self.terms.profile;
        let table =
            if self.office.peers().started(&key) { &profile.own_sockets } else { &profile.sockets };
        let ruling = profile.ruling(table.find(target.path(), Kind::File, &profile.rulings));
        if !self.terms.accepts(ruling) && is_stale(&through(target.existing()?)) {
            return Err(Errno::CONNREFUSED);
        }
        self.enforce(caller, Access::ConnectSocket, (target.path(), ruling))?;
        target.node.map(|(fd, _)| fd).ok_or(Errno::NOENT)
    }

    pub(super) fn bind(&self, caller: &Caller, socket: i32, address: Span) -> Outcome {
        let (socket, bytes) = (caller.duplicate(socket)?, caller.bytes(address, ADDRESS_BYTES)?);
        let as_asked =
            || sys::with_raw_address(libc::SYS_bind, socket.as_fd(), &bytes).map_err(errno);
        done(match parse(&socket, &bytes, true)? {
            Address::Inert => as_asked(),
            Address::Abstract(name) => {
                as_asked().map(|()| self.office.peers().announce(format!("abstract {name:?}")))
            }
            Address::Path(path) => self.bind_file(caller, &socket, path),
            Address::Internet(address) if socket_type(&socket)? == SocketType::STREAM => {
                self.bind_port(&socket, address)
            }
            Address::Internet(_) if self.terms.profile.monitor => as_asked(),
            Address::Internet(_) => Err(Errno::ACCESS),
        })
    }

    /// Unless policy opens the port to the network, "any address" becomes loopback: the server
    /// runs unchanged, and the LAN cannot reach it.
    fn bind_port(&self, socket: &OwnedFd, mut address: SocketAddr) -> Result<(), Errno> {
        let (profile, port) = (self.terms.profile, address.port());
        let anywhere = profile.ruling(profile.listen_anywhere.find(port));
        if !is_local(address.ip()) {
            self.enforce_on(Access::Listen, &address.to_string(), anywhere, "")?;
        } else if address.ip().to_canonical().is_loopback() || !self.terms.accepts(anywhere) {
            self.enforce_on(
                Access::Listen,
                &format!("localhost:{port}"),
                profile.ruling(profile.listen.find(port)),
                "",
            )?;
            address.set_ip(match address.ip() {
                ip if ip.to_canonical().is_loopback() => ip,
                IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
                IpAddr::V6(_) if ipv6_v6only(socket)? => Ipv6Addr::LOCALHOST.into(),
                IpAddr::V6(_) => Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
            });
        }
        rustix::net::bind(socket, &address)
    }

    /// The socket keeps the name as the caller wrote it, so the kernel must walk that name again.
    /// A thread that can make a socket only in the checked folder does so.
    fn bind_file(&self, caller: &Caller, socket: &OwnedFd, written: &OsStr) -> Result<(), Errno> {
        let target = Target::named(caller, libc::AT_FDCWD, written, false)?;
        if target.found.exists {
            return Err(Errno::ADDRINUSE);
        }
        self.require(caller, Access::Write, &target)?;
        self.adopt_umask(caller)?;
        let (folder, name) = target.entry()?;
        let (start, name) =
            match target.found.links.iter().any(|(link, _)| link.starts_with("/proc")) {
                true => (through(&folder), name.as_os_str()),
                false => (caller.link_to(libc::AT_FDCWD), written),
            };
        let address = SocketAddrUnix::new(name)?;
        let bind = || {
            ruleset::bind_only_under(folder.as_fd()).map_err(|_| Errno::ACCESS)?;
            rustix::net::bind(socket, &address)
        };
        rustix::process::chdir(start)?;
        let bound = std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, bind).ok()?.join().ok()
        });
        rustix::process::chdir("/")?;
        bound.unwrap_or(Err(Errno::AGAIN))?;
        // Only a file with no other name, so that a link to another's socket is not taken for it.
        let made = Target::named(caller, libc::AT_FDCWD, target.path().as_os_str(), false)?;
        if let Some((file, _)) =
            made.node.as_ref().filter(|(_, it)| it.st_nlink == 1 && is_fresh(it))
        {
            self.office.peers().announce(file_key(&through(file))?);
        }
        Ok(())
    }

    pub(super) fn listen(&self, caller: &Caller, socket: i32, backlog: i32) -> Outcome {
        let socket = caller.duplicate(socket)?;
        if let Ok(mut address) = SocketAddr::try_from(rustix::net::getsockname(&socket)?) {
            // Unbound, or left so by a failed connection, it would listen on every address.
            if address.ip().is_unspecified() || address.port() == 0 {
                address.set_port(0);
                match self.bind_port(&socket, address) {
                    Ok(()) | Err(Errno::INVAL) => {}
                    Err(error) => return Err(error),
                }
            }
            self.office.peers().announce(format!("tcp {}", rustix::fs::fstat(&socket)?.st_ino));
        }
        done(rustix::net::listen(socket, backlog))
    }
}

/// Whether a file was made just now, and not moved here from elsewhere. A move keeps this time.
fn is_fresh(stat: &rustix::fs::Stat) -> bool {
    let now = std::time::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs().cast_signed());
    (now - stat.st_mtime).abs() <= 2
}
