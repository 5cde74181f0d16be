//! What kind of file another process has open.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use rustix::fs::{AtFlags, CWD, FileType, OFlags, StatxFlags};

use crate::live::Process;

/// The kinds of file that differ in what a short count means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenFile {
    Pipe,
    Terminal,
    /// A socket that is known to carry a stream of bytes.
    Stream,
    /// A UDP socket.
    Datagrams,
    OtherSocket,
    /// A device that never runs dry, such as `/dev/zero` or `/dev/urandom`.
    Endless,
    Regular,
    /// With `CAP_SYS_PTRACE` alone, another user's descriptors cannot be looked at.
    Hidden,
}

impl OpenFile {
    /// The kind of a descriptor of thread `tid`, if it is one of these and calls on it may wait.
    pub fn blocking(process: Process, tid: u32, descriptor: u64) -> Option<Self> {
        let link = path(process, tid, "fd", descriptor);
        if fs::read_link(&link).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
            return Some(Self::Hidden);
        }
        let facts = fs::read_to_string(path(process, tid, "fdinfo", descriptor)).ok()?;
        let flags = facts.lines().find_map(|line| line.strip_prefix("flags:"))?;
        if u32::from_str_radix(flags.trim(), 8).ok()? & OFlags::NONBLOCK.bits() != 0 {
            return None;
        }
        // No file server is asked, since one of the threads that are held could be that server.
        let file =
            rustix::fs::statx(CWD, &link, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE).ok()?;
        // The numbers are those of the kernel's admin-guide/devices.txt.
        Some(match (FileType::from_raw_mode(file.stx_mode.into()), file.stx_rdev_major) {
            (FileType::Fifo, _) => Self::Pipe,
            (FileType::RegularFile, _) => Self::Regular,
            (FileType::CharacterDevice, 1) if matches!(file.stx_rdev_minor, 5 | 7..=9) => {
                Self::Endless
            }
            (FileType::CharacterDevice, 4 | 5 | 136..=143 | 166 | 188 | 204) => Self::Terminal,
            (FileType::Socket, _) => {
                let mut name = [0; 32];
                let _ = rustix::fs::getxattr(&link, "system.sockprotoname", &mut name[..]);
                match crate::bytes::until_nul(&name) {
                    b"TCP" | b"TCPv6" | b"MPTCP" | b"MPTCPv6" | b"UNIX-STREAM" => Self::Stream,
                    b"UDP" | b"UDPv6" => Self::Datagrams,
                    _ => Self::OtherSocket,
                }
            }
            _ => return None,
        })
    }

    /// Whether a descriptor of thread `tid` is one that `epoll_create` has made.
    pub fn is_epoll(process: Process, tid: u32, descriptor: u64) -> bool {
        let target = fs::read_link(path(process, tid, "fd", descriptor));
        target.is_ok_and(|target| target.as_os_str() == "anon_inode:[eventpoll]")
    }
}

fn path(process: Process, tid: u32, folder: &str, descriptor: u64) -> PathBuf {
    // The kernel ignores the upper half of the register.
    process.thread_file(tid, &format!("{folder}/{}", descriptor as u32))
}
