//! The few uses of `ptrace` that watching for `exec` takes.

#![expect(unsafe_code, reason = "no library in use wraps these calls")]

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

/// Why a watched thread needs attention.
pub enum Stop {
    Ended(ExitStatus),
    /// It has loaded a new program, and run none of it.
    Exec,
    /// Job control has stopped it.
    Suspended,
    /// It goes on with this signal, or with none if that is zero.
    Passing(i32),
}

/// `libc` gives the type of a request differently for each C library.
macro_rules! ptrace {
    ($request:ident, $pid:expr, $address:expr, $data:expr) => {
        match libc::ptrace(libc::$request, $pid, $address as usize, $data as usize) {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    };
}

/// Makes the child of `command` write its process ID, and wait for a byte before it executes.
pub fn hold_before_exec(command: &mut Command, pid: PipeWriter, go: PipeReader) {
    let hold = move || {
        (&pid).write_all(&std::process::id().to_ne_bytes())?;
        let mut allowed = [0];
        (&go).read_exact(&mut allowed)?;
        if allowed == [1] { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EPERM)) }
    };
    // SAFETY: it makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(hold) };
}

/// Watches `pid` and all that it starts, until the calling thread ends.
pub fn seize(pid: u32) -> io::Result<()> {
    let options = libc::PTRACE_O_TRACEEXEC
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACECLONE;
    // SAFETY: no pointer is passed.
    unsafe { ptrace!(PTRACE_SEIZE, pid, 0, options) }
}

/// Waits for any watched thread.
pub fn wait() -> io::Result<(u32, Stop)> {
    let mut status = 0;
    let pid = rustix::io::retry_on_intr(|| {
        // SAFETY: the pointer is to a live integer.
        let pid = unsafe { libc::waitpid(-1, &raw mut status, libc::__WALL) };
        let error = || rustix::io::Errno::from_io_error(&io::Error::last_os_error());
        u32::try_from(pid).map_err(|_| error().unwrap_or(rustix::io::Errno::CHILD))
    })?;
    let stop = match (status >> 16, libc::WSTOPSIG(status)) {
        _ if !libc::WIFSTOPPED(status) => Stop::Ended(ExitStatus::from_raw(status)),
        (0, signal) => Stop::Passing(signal),
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Exec,
        (libc::PTRACE_EVENT_STOP, signal) if signal != libc::SIGTRAP => Stop::Suspended,
        _ => Stop::Passing(0),
    };
    Ok((pid, stop))
}

/// Lets a thread go on from `stop`. One that was killed meanwhile needs nothing.
pub fn release(pid: u32, stop: &Stop) {
    // SAFETY: no pointer is passed.
    let _ = unsafe {
        match *stop {
            Stop::Ended(_) => Ok(()),
            Stop::Exec => ptrace!(PTRACE_CONT, pid, 0, 0),
            Stop::Suspended => ptrace!(PTRACE_LISTEN, pid, 0, 0),
            Stop::Passing(signal) => ptrace!(PTRACE_CONT, pid, 0, signal),
        }
    };
}

/// The instruction and stack pointers of a stopped thread.
pub fn pc_and_sp(pid: u32) -> io::Result<(u64, u64)> {
    // SAFETY: the structure holds only integers, and the kernel writes no more than its size.
    let registers = unsafe {
        let mut registers: libc::user_regs_struct = std::mem::zeroed();
        let iov_len = size_of_val(&registers);
        let mut vector = libc::iovec { iov_base: (&raw mut registers).cast(), iov_len };
        ptrace!(PTRACE_GETREGSET, pid, libc::NT_PRSTATUS, &raw mut vector)?;
        registers
    };
    #[cfg(target_arch = "x86_64")]
    return Ok((registers.rip, registers.rsp));
    #[cfg(target_arch = "aarch64")]
    return Ok((registers.pc, registers.sp));
}
