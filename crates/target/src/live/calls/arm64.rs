//! Finding and repeating a system call on arm64, where the kernel forgets it before a stop.

use unspool_binary::{Arch, ProcessAddress};

use super::{OpenFile, about_to_make, follows_system_call};
use crate::live::Process;
use crate::live::ptrace::{self, Stop};
use crate::{Memory, Registers, SystemCall};

/// A signal's frame takes less than this much of the stack.
const SIGNAL_FRAME: u64 = 8192;

/// The system call that a stopped thread has just made.
///
/// The result has overwritten the first argument. The kernel has a copy of that, which `/proc`
/// shows for as long as the thread counts as being in a call.
pub fn ended_call(process: Process, tid: u32, registers: &Registers) -> Option<SystemCall> {
    if Arch::HOST != Arch::Arm64 || !follows_system_call(process, registers) {
        return None;
    }
    ptrace::set_system_call_number(tid, registers.get(8)?.try_into().ok()?)?;
    let place = process.resting_place(tid);
    ptrace::set_system_call_number(tid, -1)?;
    place?.1
}

/// Whether `call` is really what the thread has just made.
///
/// A signal handler returns with `rt_sigreturn`, which restores the registers of the call that the
/// signal interrupted. That looks the same, but the kernel's copy of the first argument is then
/// wrong. Such a return unblocks the signal, and leaves its frame on the stack.
pub fn is_genuine(
    process: Process,
    tid: u32,
    registers: &Registers,
    call: &SystemCall,
    blocked_before: u64,
) -> bool {
    let is_epoll = call.name(Arch::HOST).is_some_and(|name| name.starts_with("epoll_"));
    ptrace::signal_mask(tid).is_some_and(|blocked| blocked_before & !blocked == 0)
        && process.memory().is_ok_and(|memory| !has_signal_frame(&memory, registers))
        && (!is_epoll || OpenFile::is_epoll(process, tid, call.arguments[0]))
}

/// Whether a copy of `registers` lies just below the stack pointer, as in `struct sigcontext`.
fn has_signal_frame(memory: &dyn Memory, registers: &Registers) -> bool {
    const PIECE: u64 = 1024;
    let saved: Vec<u64> = registers.general.into_iter().chain([registers.pc.0]).collect();
    let top = registers.general[31].next_multiple_of(PIECE);
    let mut below = Vec::new();
    for start in (top.saturating_sub(SIGNAL_FRAME)..top).step_by(PIECE as usize) {
        let mut piece = [0; PIECE as usize];
        if memory.read(ProcessAddress(start), &mut piece).is_some() {
            below.extend(crate::bytes::words(&piece));
        }
    }
    below.windows(saved.len()).any(|words| words == saved)
}

/// Puts the thread back to just before `call`, unless a signal of its own has ended that call.
pub fn repeat(
    process: Process,
    tid: u32,
    stop: Stop,
    registers: &Registers,
    call: &SystemCall,
) -> Option<()> {
    let status = process.status(tid).ok()?;
    let arrived = if let Stop::Signal(number) = stop { 1 << (number - 1) } else { 0 };
    if (status.deliverable_signals() | arrived) & status.signals("SigCgt") != 0 {
        return None;
    }
    // `epoll_pwait` has left its own mask in force. A signal that only this mask lets through must
    // wait for the call, and end it.
    ptrace::set_signal_mask(tid, ptrace::signal_mask(tid)?)?;
    ptrace::set_registers(tid, &about_to_make(registers, call))
}
