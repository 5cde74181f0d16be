//! Moves the launcher into a process of its own, so that unspool's can become the program.

#![expect(unsafe_code, reason = "no library in use wraps these calls")]

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, child_subreaper, getpid, setsid, waitpid};

/// Forks, and returns whether this is the new process. There must be no other thread.
///
/// It is a grandchild, so that the program does not find a child that it never started. It has a
/// session of its own and ignores requests to stop, so that it is left to write the profile when
/// those end the program.
pub fn detach() -> io::Result<bool> {
    // A container's first process would inherit it. There, the process in between stays.
    let adopts_orphans = getpid().is_init() || child_subreaper()?.is_some();
    let Some(child) = fork_unseen()? else {
        let _ = setsid();
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
            // SAFETY: no handler is installed.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        // SAFETY: the process has one thread, so the child may do all that its parent may.
        let status = match forked(unsafe { libc::fork() }) {
            Ok(None) => return Ok(true),
            Ok(Some(launcher)) if adopts_orphans => {
                let _ = release_descriptors().and_then(|()| wait_for(launcher));
                0
            }
            Ok(Some(_)) => 0,
            Err(error) => error.raw_os_error().unwrap_or(libc::EAGAIN),
        };
        // SAFETY: it only ends the process, without the destructors that the others will run.
        unsafe { libc::_exit(status) }
    };
    match if adopts_orphans { 0 } else { wait_for(child)? } {
        0 => Ok(false),
        error => Err(io::Error::from_raw_os_error(error)),
    }
}

/// A child whose end raises no signal, and which a plain `wait` therefore passes over.
fn fork_unseen() -> io::Result<Option<Pid>> {
    // SAFETY: with no flags it copies the process, which has one thread and so holds no lock.
    forked(unsafe { libc::syscall(libc::SYS_clone, 0_usize, 0_usize, 0_usize, 0_usize, 0_usize) }
        as i32)
}

fn forked(result: i32) -> io::Result<Option<Pid>> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(Pid::from_raw(result)) }
}

fn wait_for(child: Pid) -> io::Result<i32> {
    let any_kind = WaitOptions::from_bits_retain(libc::__WALL.cast_unsigned());
    let waited = retry_on_intr(|| waitpid(Some(child), any_kind))?;
    Ok(waited.and_then(|(_, status)| status.exit_status()).unwrap_or(libc::EINTR))
}

/// A copy of an inherited descriptor, which the program does not get.
pub fn duplicate(fd: RawFd) -> io::Result<File> {
    // SAFETY: the kernel checks the number, and nothing else has the new descriptor.
    unsafe {
        match libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3) {
            -1 => Err(io::Error::last_os_error()),
            copy => Ok(File::from_raw_fd(copy)),
        }
    }
}

/// Lets go of the descriptors that unspool inherited, which are the program's. A reader of its
/// output then sees the end as soon as the program closes it.
pub fn release_descriptors() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let names = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    for fd in names.filter_map(|name| name.to_str()?.parse().ok()) {
        // SAFETY: all that this process has opened itself closes on exec, and so is left alone.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == 0 {
                libc::dup2(null.as_raw_fd(), fd);
            }
        }
    }
    Ok(())
}
