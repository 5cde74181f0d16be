//! The few ptrace requests that unspool makes. All must come from the thread that seized.
#![allow(unsafe_code)]

use std::io;

use unspool_binary::Arch;

use crate::register_set::{self, NT_ARM_PAC_MASK, NT_ARM_TLS, NT_PRSTATUS};
use crate::{Registers, SystemCall};

/// From the kernel's `linux/elf.h` and `linux/ptrace.h`.
const NT_ARM_SYSTEM_CALL: u32 = 0x404;
const PTRACE_GETSIGMASK: u32 = 0x420a;
const PTRACE_SETSIGMASK: u32 = 0x420b;

/// Why a traced thread has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It was asked to, with [`interrupt`].
    Asked,
    /// Job control has stopped its process.
    JobControl,
    /// It is about to take this signal.
    Signal(i32),
    /// It is entering or leaving a system call, after [`run_to_system_call`].
    SystemCall,
}

impl Stop {
    /// The signal that must be passed on when the thread resumes, or zero.
    fn signal(self) -> usize {
        if let Self::Signal(number) = self { number as usize } else { 0 }
    }
}

/// Becomes the tracer of `tid`, which runs on and is sent no signal.
pub fn seize(tid: u32) -> io::Result<()> {
    let options = libc::PTRACE_O_TRACESYSGOOD as usize;
    // SAFETY: this request takes no pointer.
    check(unsafe { libc::ptrace(libc::PTRACE_SEIZE, tid, 0usize, options) })
}

/// Asks `tid` to stop before it next runs its own code. A system call that it is in sees a signal.
pub fn interrupt(tid: u32) -> io::Result<()> {
    // SAFETY: this request takes no pointer.
    check(unsafe { libc::ptrace(libc::PTRACE_INTERRUPT, tid, 0usize, 0usize) })
}

/// Resumes `tid` from `stop`, until it next enters or leaves a system call.
pub fn run_to_system_call(tid: u32, stop: Stop) -> io::Result<()> {
    // SAFETY: this request takes no pointer.
    check(unsafe { libc::ptrace(libc::PTRACE_SYSCALL, tid, 0usize, stop.signal()) })
}

/// Resumes `tid` from `stop`, and ceases to be its tracer.
pub fn detach(tid: u32, stop: Stop) -> io::Result<()> {
    // SAFETY: this request takes no pointer.
    check(unsafe { libc::ptrace(libc::PTRACE_DETACH, tid, 0usize, stop.signal()) })
}

/// Why `tid` has stopped, or `None` until it has. Unlike `wait`, this leaves a signal in place, so
/// the thread still gets it if unspool is killed.
pub fn stop(tid: u32) -> Option<Stop> {
    // SAFETY: all zeros is a valid `siginfo_t`, and the kernel writes only that one.
    let info = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        check(libc::ptrace(libc::PTRACE_GETSIGINFO, tid, 0usize, &raw mut info)).ok()?;
        info
    };
    Some(match (info.si_signo, info.si_code >> 8 == libc::PTRACE_EVENT_STOP) {
        (libc::SIGTRAP, true) => Stop::Asked,
        (_, true) => Stop::JobControl,
        (libc::SIGTRAP, _) if info.si_code == libc::SIGTRAP | 0x80 => Stop::SystemCall,
        (number, _) => Stop::Signal(number),
    })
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

/// Sets the PC and the general registers of `tid`.
pub fn set_registers(tid: u32, registers: &Registers) -> Option<()> {
    let mut buffer = [0; 512];
    let general = register_set(tid, NT_PRSTATUS, &mut buffer)?;
    set_register_set(tid, NT_PRSTATUS, &register_set::replace(Arch::HOST, general, registers)?)
}

/// On arm64, sets the number of the system call that `tid` counts as being in. For none, it is -1.
pub fn set_system_call_number(tid: u32, number: i32) -> Option<()> {
    set_register_set(tid, NT_ARM_SYSTEM_CALL, &number.to_le_bytes())
}

/// The signals that `tid` blocks, leaving aside a mask that a call has set for its own length.
pub fn signal_mask(tid: u32) -> Option<u64> {
    let mut mask = 0u64;
    // SAFETY: the kernel writes the eight bytes that it is told of.
    check(unsafe { libc::ptrace(PTRACE_GETSIGMASK as _, tid, 8usize, &raw mut mask) }).ok()?;
    Some(mask)
}

/// Sets the signals that `tid` blocks.
pub fn set_signal_mask(tid: u32, mask: u64) -> Option<()> {
    // SAFETY: the kernel reads the eight bytes that it is told of.
    check(unsafe { libc::ptrace(PTRACE_SETSIGMASK as _, tid, 8usize, &raw const mask) }).ok()
}

/// Writes one word of the memory of `tid`.
pub fn write_word(tid: u32, address: u64, word: u64) -> Option<()> {
    // SAFETY: the address is the other process's, and the kernel checks it.
    check(unsafe { libc::ptrace(libc::PTRACE_POKEDATA, tid, address, word) }).ok()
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

fn set_register_set(tid: u32, set: u32, bytes: &[u8]) -> Option<()> {
    let mut space =
        libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel reads at most `iov_len` bytes, and writes only their count.
    check(unsafe { libc::ptrace(libc::PTRACE_SETREGSET, tid, set as usize, &raw mut space) }).ok()
}

fn check(result: libc::c_long) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
