//! The socket that counted processes connect to. A thread for each turns messages into events.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Sender};
use std::thread;

use tempfile::TempDir;
use unspool_count_protocol::{Reply, Request, decode, encode};

/// A socket's address holds 108 bytes.
const LONGEST_FOLDER: usize = 70;

pub enum Event {
    /// A process asks, and waits for the reply.
    Request { pid: u32, request: Request, reply: Sender<Reply> },
    /// A connection has closed.
    Closed { pid: u32 },
    /// A program that `--only` may have matched runs natively, for the reason given.
    Uncounted(String),
    /// The command has ended. Only its parent learns how.
    Ended(io::Result<ExitStatus>),
}

/// A private folder, with the socket and the log of Valgrind's own messages.
pub struct Server {
    folder: TempDir,
    listener: UnixListener,
}

impl Server {
    /// A process can connect from now on, and waits until [`Self::serve`] is called.
    pub fn bind() -> io::Result<Self> {
        let usable =
            |folder: &PathBuf| folder.is_absolute() && folder.as_os_str().len() <= LONGEST_FOLDER;
        let parent = Some(std::env::temp_dir()).filter(usable).unwrap_or_else(|| "/tmp".into());
        let mut builder = tempfile::Builder::new();
        builder.prefix("unspool-").permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.tempdir_in(parent)?;
        let server = Self { listener: UnixListener::bind(folder.path().join("socket"))?, folder };
        File::create(server.log())?;
        Ok(server)
    }

    pub fn serve(&self, events: Sender<Event>) -> io::Result<()> {
        let listener = self.listener.try_clone()?;
        thread::spawn(move || {
            while let Ok((stream, _)) = listener.accept() {
                let events = events.clone();
                thread::spawn(move || serve(stream, &events));
            }
            // A process that cannot be served must not wait for ever.
            stop_listening(&listener);
        });
        Ok(())
    }

    /// Removes the folder early, when no other process is to come.
    pub fn close(&self) {
        let _ = std::fs::remove_dir_all(self.folder.path());
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    pub fn log(&self) -> PathBuf {
        self.folder.path().join("log")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        stop_listening(&self.listener);
    }
}

fn serve(mut stream: UnixStream, events: &Sender<Event>) -> Option<()> {
    let pid = peer(&stream)?;
    let mut exchange = || {
        let request = decode(|buffer| stream.read_exact(buffer).ok())?;
        let (reply, replies) = mpsc::channel();
        events.send(Event::Request { pid, request, reply }).ok()?;
        stream.write_all(&encode(&replies.recv().ok()?)).ok()
    };
    while exchange().is_some() {}
    events.send(Event::Closed { pid }).ok()
}

/// The process at the other end, by its ID in unspool's own namespace.
#[expect(unsafe_code, reason = "the standard library has this only on nightly")]
fn peer(stream: &UnixStream) -> Option<u32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (fd, mut size) = (stream.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the pointer is to a live value of that size.
    let result = unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size)
    };
    (result == 0).then_some(peer.pid.cast_unsigned())
}

/// Refuses connections from now on, and wakes the thread that waits for one.
fn stop_listening(listener: &UnixListener) {
    if let Ok(same) = listener.try_clone() {
        let _ = UnixStream::from(OwnedFd::from(same)).shutdown(Shutdown::Both);
    }
}
