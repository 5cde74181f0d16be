//! What every back end asks of the system that it runs on.

use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::thread::{Builder, Scope};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Resource, Rlimit};

use crate::Error;

/// Sleeps until one of `fds` is readable, a signal comes, or `limit` passes.
pub fn poll<'a>(fds: impl IntoIterator<Item = BorrowedFd<'a>>, limit: Duration) {
    let mut fds: Vec<_> =
        fds.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    let _ = rustix::event::poll(&mut fds, Timespec::try_from(limit).ok().as_ref());
}

/// Takes what sampling needs, once there is no command left to inherit it: a descriptor for each
/// thread and file, and a CPU in time to answer a miss.
pub(crate) fn make_room() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let nice = rustix::process::getpriority_process(None).unwrap_or(0);
    let _ = rustix::process::setpriority_process(None, nice.min(-10));
}

/// Grows the table of descriptors. Once a process has a second thread, each growth waits until
/// every CPU has passed through the scheduler, which can take tens of milliseconds.
pub(crate) fn reserve_descriptors() {
    const USUAL_LIMIT: i32 = 1024;
    let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), USUAL_LIMIT - 1);
}

/// Starts `work` on another thread, and returns a call that waits for its result. If a limit allows
/// no more threads, that call does the work.
pub(crate) fn meanwhile<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl Fn() -> T + Copy + Send + 'scope,
) -> impl FnOnce() -> T {
    let thread = Builder::new().spawn_scoped(scope, work);
    move || match thread {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(_) => work(),
    }
}

/// The process that `id` names, which can be the ID of any of its threads.
pub(crate) fn process_of(id: u32) -> Result<u32, Error> {
    let status = procfs::process::Process::new(id as i32).and_then(|process| process.status());
    match status {
        Ok(status) => Ok(status.tgid as u32),
        Err(procfs::ProcError::NotFound(_)) => Err(Error::NoProcess(id)),
        Err(_) => Ok(id),
    }
}

/// The inode of unspool's PID namespace, unless that is the machine's own.
pub(crate) fn inner_pid_namespace() -> Option<u32> {
    /// `PROC_PID_INIT_INO` in the kernel's linux/proc_ns.h.
    const FIRST: u64 = 0xefff_fffc;
    let inode = std::fs::metadata("/proc/self/ns/pid").ok()?.ino();
    (inode != FIRST).then_some(inode as u32)
}

/// A C string's bytes.
pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Gives the system back the memory that `malloc` is holding for later.
#[expect(unsafe_code, reason = "the standard library has no such call")]
pub fn return_free_memory() {
    // SAFETY: it takes the allocator's own locks, and touches no block that is in use.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}
