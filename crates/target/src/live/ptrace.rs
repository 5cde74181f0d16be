//! The few ptrace requests that unspool makes. All must come from the thread that seized.
#![allow(unsafe_code)]

use std::io;

use unspool_binary::Arch;

use crate::register_set::{self, NT_ARM_PAC_MASK, NT_ARM_TLS, NT_PRSTATUS};
use crate::{Registers, SystemCall};

/// Becomes the tracer of `tid`, which runs on and is sent no signal.
pub fn seize(tid: u32) -> io::Result<()> {
    // SAFETY: this request takes no pointer.
    check(unsafe { libc::ptrace(libc::PTRACE_SEIZE, tid, 0usize, 0usize) })
}

/// Asks `tid` to stop before it next runs its own code.
pub fn interrupt(tid: u32) -> io::Result<()> {
    // SAFETY: this request takes no pointer.
    check(unsafe { libc::ptrace(libc::PTRACE_INTERRUPT, tid, 0usize, 0usize) })
}

/// The registers of `tid`, or `None` until it has stopped.
pub fn registers(tid: u32) -> Option<(Registers, Option<SystemCall>)> {
    let mut buffer = [0; 512];
    let general = register_set(tid, NT_PRSTATUS, &mut buffer)?;
    let (mut registers, call) = register_set::general(Arch::HOST, general)?;
    if Arch::HOST == Arch::Arm64 {
        for set in [NT_ARM_TLS, NT_ARM_PAC_MASK] {
            if let Some(bytes) = register_set(tid, set, &mut buffer) {
                register_set::extend(&mut registers, set, bytes);
            }
        }
    }
    Some((registers, call))
}

/// The registers of a thread that the calling thread traces, and that has stopped.
pub fn traced_registers(tid: u32) -> Option<Registers> {
    registers(tid).map(|(registers, _)| registers)
}

/// A stop makes a few system calls fail with `EINTR`. This has the kernel repeat such a call,
/// unless a signal handler runs first. One with a time limit is left, as its clock would restart.
pub fn resume_interrupted_wait(tid: u32, registers: &Registers, call: &SystemCall) {
    /// The offset of `rax` in x86-64's `struct user`.
    const RAX: usize = 80;
    /// From the kernel's `linux/errno.h`.
    const ERESTARTNOHAND: i64 = 514;
    let waits_forever = match call.name(Arch::HOST) {
        Some("epoll_wait" | "epoll_pwait") => (call.arguments[3] as i32) < 0,
        Some("epoll_pwait2" | "semtimedop") => call.arguments[3] == 0,
        Some("rt_sigtimedwait") => call.arguments[2] == 0,
        Some("io_getevents") => call.arguments[4] == 0,
        name => name == Some("semop"),
    };
    let has_failed = registers.get(0) == Some(-i64::from(libc::EINTR) as u64);
    if Arch::HOST == Arch::X86_64 && waits_forever && has_failed {
        // SAFETY: this request takes an offset and a value, and no pointer.
        unsafe { libc::ptrace(libc::PTRACE_POKEUSER, tid, RAX, -ERESTARTNOHAND) };
    }
}

/// Collects a traced thread that has ended. Any thread of ours may do this.
pub fn reap(tid: u32) {
    // SAFETY: a null status is allowed.
    unsafe { libc::waitpid(tid as i32, std::ptr::null_mut(), libc::WNOHANG | libc::__WALL) };
}

fn register_set(tid: u32, set: u32, buffer: &mut [u8]) -> Option<&[u8]> {
    let mut space = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: the kernel writes at most `iov_len` bytes to `buffer`, and then their count.
    let result = unsafe { libc::ptrace(libc::PTRACE_GETREGSET, tid, set as usize, &raw mut space) };
    check(result).ok()?;
    buffer.get(..space.iov_len)
}

fn check(result: libc::c_long) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
