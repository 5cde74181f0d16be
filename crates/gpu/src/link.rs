//! unspool's end of the shim's socket. Nothing here blocks.

use std::fs::{self, File};
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags,
    SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use unspool_target::Process;
use zerocopy::FromBytes;

/// More than the names of all calls, which is the longest packet.
const MAX_PACKET_BYTES: usize = 40 << 10;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

fn bound(address: &SocketAddrUnix) -> io::Result<OwnedFd> {
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
    net::bind(&socket, address)?;
    Ok(socket)
}

pub struct Listener(OwnedFd);

impl Listener {
    /// Any user may call, since a command can change its own. Each caller is checked.
    pub fn at(path: &Path) -> io::Result<Self> {
        let socket = unspool_caller::as_caller(|| {
            let socket = bound(&SocketAddrUnix::new(path)?)?;
            fs::set_permissions(path, fs::Permissions::from_mode(0o666)).map(|()| socket)
        })?;
        // The shim sees who listens, and trusts root whichever user it runs as itself.
        Self::on(socket)
    }

    /// Listens where a running process and its descendants call: see `link_open` in the shim.
    pub fn for_process(process: Process) -> io::Result<Self> {
        let namespace = |kind| format!("/proc/{}/ns/{kind}", process.pid);
        let space = fs::read_link(namespace("pid"))?;
        let name = format!("unspool-gpu/{}/{}", space.display(), process.namespace_pid()?);
        let address = SocketAddrUnix::new_abstract_name(name.as_bytes())?;
        if fs::read_link(namespace("net"))? == fs::read_link("/proc/self/ns/net")? {
            return Self::on(bound(&address)?);
        }
        // An abstract name belongs to a network namespace, and a socket stays in its own.
        let network = File::open(namespace("net"))?;
        let bind = || {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
            Self::on(bound(&address)?)
        };
        std::thread::scope(|scope| scope.spawn(bind).join()).expect("binding does not panic")
    }

    fn on(socket: OwnedFd) -> io::Result<Self> {
        net::listen(&socket, 1024)?;
        Ok(Self(socket))
    }

    pub fn accept(&self) -> Option<Link> {
        net::accept_with(&self.0, FLAGS).ok().map(Link)
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub struct Packet {
    pub kind: u64,
    pub number: u64,
    pub body: Vec<u8>,
    pub file: Option<OwnedFd>,
}

pub enum Received {
    Packet(Packet),
    Nothing,
    Closed,
}

pub struct Link(OwnedFd);

impl Link {
    /// The process that called, as the kernel vouches. One outside unspool's namespace has no ID.
    #[expect(unsafe_code, reason = "rustix's type for this cannot hold a PID of zero")]
    pub fn peer(&self) -> Option<u32> {
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let (socket, mut size) = (self.0.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
        let value = (&raw mut peer).cast();
        // SAFETY: the kernel writes at most `size` bytes, which is the size of `peer`.
        unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut size) };
        (peer.pid > 0).then_some(peer.pid.cast_unsigned())
    }

    pub fn send(&self, orders: u8) {
        let _ = net::send(&self.0, &[orders], SendFlags::NOSIGNAL);
    }

    /// Asks the shim to report what it still has, and to close.
    pub fn hang_up(&self) {
        let _ = net::shutdown(&self.0, net::Shutdown::Write);
    }

    pub fn receive(&self) -> Received {
        let mut bytes = vec![0; MAX_PACKET_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let parts = &mut [IoSliceMut::new(&mut bytes)];
        let length = match net::recvmsg(&self.0, parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
            Ok(message) => message.bytes,
            // A reset says that orders went unread. It comes once, ahead of the last packets.
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNRESET) => return Received::Nothing,
            Err(_) => return Received::Closed,
        };
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        match <[u64; 2]>::read_from_prefix(&bytes[..length]) {
            Ok(([kind, number], body)) => {
                Received::Packet(Packet { kind, number, body: body.to_vec(), file })
            }
            Err(_) => Received::Closed,
        }
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
