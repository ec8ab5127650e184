//! Passing bytes between two sockets.

use std::io::{self, Cursor};

use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, Chain, Interest, copy_buf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

use super::Stream;

const BUFFER_BYTES: usize = 16 << 10;
/// Only a large transfer gets a pipe: all of a user's pipes share one allowance.
const COPIED_BYTES: u64 = 1 << 20;
const PIPE_BYTES: i32 = 1 << 19;

/// What had been read ahead, then the socket.
pub(super) type Source = BufReader<Chain<Cursor<Vec<u8>>, OwnedReadHalf>>;

pub(super) fn halves(stream: Stream) -> (Source, OwnedWriteHalf) {
    let ahead = Cursor::new(stream.buffer().to_vec());
    let (reading, writing) = stream.into_inner().into_split();
    (BufReader::with_capacity(BUFFER_BYTES, ahead.chain(reading)), writing)
}

pub(super) async fn relay(client: Stream, server: Stream) -> io::Result<()> {
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (halves(client), halves(server));
    tokio::try_join!(pump(&mut from_client, &mut to_server), pump(&mut from_server, &mut to_client))
        .map(drop)
}

/// Passes on all that is left of `from`, and then its end.
pub(super) async fn pump(from: &mut Source, to: &mut OwnedWriteHalf) -> io::Result<()> {
    if copy_buf(&mut (&mut *from).take(COPIED_BYTES), to).await? == COPIED_BYTES {
        to.write_all(from.buffer()).await?;
        inside_the_kernel(from.get_ref().get_ref().1.as_ref(), to.as_ref()).await?;
    }
    to.shutdown().await
}

async fn inside_the_kernel(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    let (outlet, inlet) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
    // A smaller pipe only takes more turns.
    let _ = fcntl(&inlet, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES));
    let flags = SpliceFFlags::SPLICE_F_NONBLOCK;
    loop {
        let fill = || Ok(splice(from, None, &inlet, None, PIPE_BYTES as usize, flags)?);
        let mut held @ 1.. = from.async_io(Interest::READABLE, fill).await? else { return Ok(()) };
        while held > 0 {
            let drain = || Ok(splice(&outlet, None, to, None, held, flags)?);
            held -= to.async_io(Interest::WRITABLE, drain).await?;
        }
        // A new mark of the session has to be able to stop this.
        tokio::task::yield_now().await;
    }
}
