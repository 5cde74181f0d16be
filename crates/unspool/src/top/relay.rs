//! A process that holds back what would draw over the table, and passes it on afterwards.
//!
//! It lives as long as anything can write to it, since a command's descendants can outlast unspool.
#![allow(unsafe_code)]

use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::io::retry_on_intr;

/// How much of what was written meanwhile is shown at the end.
const KEPT_BYTES: usize = 1 << 20;
/// If unspool is killed, the janitor needs a moment to leave the other screen.
const RESTORING: Duration = Duration::from_millis(200);

pub struct Relay {
    /// Each byte asks for a flush, and is answered after that.
    control: UnixStream,
}

impl Relay {
    /// Starts one for `terminal`, and returns the pipe that leads to it.
    pub fn start(terminal: BorrowedFd<'_>) -> io::Result<(Self, PipeWriter)> {
        let ((reader, writer), (control, theirs)) = (io::pipe()?, UnixStream::pair()?);
        // A command that runs as another user can then open /dev/stdout.
        rustix::fs::fchmod(&writer, rustix::fs::Mode::from_raw_mode(0o622))?;
        let mut ring = vec![0; KEPT_BYTES];
        // SAFETY: the child only makes system calls, and then exits.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: this is the new child. Its first three descriptors stay open until it exits.
            0 => unsafe {
                // The keys that end unspool and the command must not end this.
                libc::setsid();
                libc::dup2(reader.as_raw_fd(), 0);
                libc::dup2(terminal.as_raw_fd(), 1);
                libc::dup2(theirs.as_raw_fd(), 2);
                libc::close(writer.as_raw_fd());
                libc::close(control.as_raw_fd());
                libc::syscall(libc::SYS_close_range, 3usize, u32::MAX as usize, 0usize);
                work([0, 1, 2].map(|fd| BorrowedFd::borrow_raw(fd)), &mut ring);
                libc::_exit(0)
            },
            _ => Ok((Self { control }, writer)),
        }
    }

    /// Waits until all that has been written is on the terminal. Nothing is held back after that.
    pub fn flush(&self) {
        let mut control = &self.control;
        let _ = control.write_all(&[0]).and_then(|()| control.read_exact(&mut [0]));
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.flush();
    }
}

/// It must not allocate, since another thread may have held the allocator's lock at the fork.
fn work([input, terminal, control]: [BorrowedFd<'_>; 3], ring: &mut [u8]) {
    let (mut is_open, mut has_owner, mut is_holding) = (true, true, true);
    // The bytes that have been read and not shown.
    let mut total = 0;
    let read = |ring: &mut [u8], total: &mut usize| {
        let count = retry_on_intr(|| rustix::io::read(input, &mut ring[*total % KEPT_BYTES..]));
        *total += count.unwrap_or(0);
        count.unwrap_or(0)
    };
    while is_open || has_owner {
        let mut fds = [input, control].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let watched = usize::from(!is_open)..1 + usize::from(has_owner);
        let _ = rustix::event::poll(&mut fds[watched], None);
        let [has_input, is_asked] = fds.map(|fd| !fd.revents().is_empty());
        if has_input {
            is_open = read(ring, &mut total) > 0;
        }
        if is_asked {
            has_owner = retry_on_intr(|| rustix::io::read(control, &mut [0])) == Ok(1);
            if std::mem::take(&mut is_holding) && !has_owner {
                std::thread::sleep(RESTORING);
            }
            let end = total + rustix::io::ioctl_fionread(input).unwrap_or(0) as usize;
            while total < end && read(ring, &mut total) > 0 {}
        }
        if !is_holding {
            show(terminal, ring, std::mem::take(&mut total));
        }
        if is_asked && has_owner {
            let _ = rustix::io::write(control, &[0]);
        }
    }
}

/// Writes the last of the `total` bytes that went into `ring`. If the terminal has gone, they are dropped.
fn show(terminal: BorrowedFd<'_>, ring: &[u8], total: usize) {
    let (newer, older) = ring.split_at(total % KEPT_BYTES);
    let remark = b"unspool: only the last MiB of the output was kept\n";
    let parts = [(&remark[..], total > KEPT_BYTES), (older, total >= KEPT_BYTES), (newer, true)];
    for (mut rest, _) in parts.into_iter().filter(|part| part.1) {
        while let Ok(count @ 1..) = retry_on_intr(|| rustix::io::write(terminal, rest)) {
            rest = &rest[count..];
        }
    }
}
