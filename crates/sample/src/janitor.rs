//! A process that tidies up after unspool, even after SIGKILL.
#![allow(unsafe_code)]

use std::io::{self, PipeWriter, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, WaitOptions};
use rustix::termios::{OptionalActions, Termios, tcsetattr};

/// The room for its orders.
const ORDER_BYTES: usize = 1 << 20;
/// What a killed process had open is closed a moment after its pipe, so a write can be too early.
const TRIES: u32 = 6000;
const PAUSE: Duration = Duration::from_millis(10);

/// When this is dropped or unspool dies, it writes what it has been told to one file.
pub struct Janitor {
    orders: Option<PipeWriter>,
    pid: Option<Pid>,
}

impl Janitor {
    /// Starts one for `file`. If that is a terminal, it also gets its `settings` back.
    pub fn start(file: BorrowedFd<'_>, settings: Option<&Termios>) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let mut buffer = vec![0; ORDER_BYTES];
        // SAFETY: the child only makes system calls, and then exits.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: this is the new child. Its first two descriptors stay open until it exits.
            0 => unsafe {
                // Whatever ends unspool's group or its service must not end this.
                libc::setsid();
                let mut all = std::mem::zeroed();
                libc::sigfillset(&mut all);
                libc::sigprocmask(libc::SIG_SETMASK, &all, std::ptr::null_mut());
                libc::dup2(file.as_raw_fd(), 1);
                libc::dup2(reader.as_raw_fd(), 0);
                libc::close(writer.as_raw_fd());
                libc::syscall(libc::SYS_close_range, 2usize, u32::MAX as usize, 0usize);
                work(BorrowedFd::borrow_raw(0), BorrowedFd::borrow_raw(1), settings, &mut buffer);
                libc::_exit(0)
            },
            pid => Ok(Self { orders: Some(writer), pid: Pid::from_raw(pid) }),
        }
    }

    /// Has it write this at the end. Each line is one write.
    pub fn remember(&mut self, text: &str) -> io::Result<()> {
        self.orders.as_mut().expect("it is open until the end").write_all(text.as_bytes())
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        self.orders = None;
        let _ = retry_on_intr(|| rustix::process::waitpid(self.pid, WaitOptions::empty()));
    }
}

/// It must not allocate, since another thread may have held the allocator's lock at the fork.
fn work(
    orders: BorrowedFd<'_>,
    file: BorrowedFd<'_>,
    settings: Option<&Termios>,
    buffer: &mut [u8],
) {
    let mut length = 0;
    while let Ok(count @ 1..) = rustix::io::read(orders, &mut buffer[length..]) {
        length += count;
    }
    let _ = settings.map(|settings| tcsetattr(file, OptionalActions::Now, settings));
    let mut tries = 0..TRIES;
    for line in buffer[..length].split_inclusive(|&byte| byte == b'\n') {
        while rustix::io::write(file, line) == Err(Errno::BUSY) && tries.next().is_some() {
            std::thread::sleep(PAUSE);
        }
    }
}
