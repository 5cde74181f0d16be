//! What a stop does to a system call, and how to make up for it.
//!
//! To a call that is under way, a stop looks like a signal. The call ends in one of three ways:
//!
//! | it returns | for example | what unspool does |
//! | --- | --- | --- |
//! | a code that has the kernel repeat it | `futex`, `nanosleep` | nothing |
//! | `EINTR` | `epoll_wait`, a socket with a timeout | has it repeated, with [`mend`] |
//! | a count that is too small | `write` to a pipe | has the thread make the [`Rest`] of it |
//!
//! A repeated call starts its timeout again, and the rest of a call can take for ever. So a thread
//! that sleeps in a call is stopped only if [`Process::can_be_woken`] says so.

mod arm64;
mod open_file;
mod rest;

use unspool_binary::Arch;

use self::open_file::OpenFile;
pub use self::rest::{Rest, Step};
use super::Process;
use super::ptrace::{self, Stop};
use crate::register_set::RESULT;
use crate::{Registers, SystemCall};

/// The kernel repeats a call that returns this, unless a signal handler runs first. Then the call
/// fails with `EINTR`. From the kernel's `linux/errno.h`.
const ERESTARTNOHAND: i64 = 514;

/// Whether a call with this result saw a signal before it had done anything.
pub fn is_interruption(result: i64) -> bool {
    // The range is from `ERESTART_RESTARTBLOCK` to `ERESTARTSYS`.
    result == -i64::from(libc::EINTR) || (-516..=-512).contains(&result)
}

impl Process {
    /// Whether a thread that sleeps in `call` can be stopped, and then sleeps on as it would have.
    pub(crate) fn can_be_woken(self, tid: u32, call: &SystemCall) -> bool {
        let [first, second, third, fourth, fifth, _] = call.arguments;
        match call.name(Arch::HOST).unwrap_or_default() {
            // The kernel keeps their deadlines.
            "futex" | "nanosleep" | "clock_nanosleep" | "poll" | "restart_syscall" => true,
            // It writes the time that is left over their timeouts.
            "select" | "pselect6" | "ppoll" => true,
            // These have no timeout, and do all their work or none.
            "flock" | "pause" | "rt_sigsuspend" | "wait4" | "waitid" | "semop" => true,
            // These are safe if they have no timeout.
            "epoll_wait" | "epoll_pwait" => (fourth as i32) < 0,
            "epoll_pwait2" | "semtimedop" => fourth == 0,
            "rt_sigtimedwait" => third == 0,
            "io_getevents" => fifth == 0 && second <= 1,
            "read" | "readv" => OpenFile::blocking(self, tid, first) == Some(OpenFile::Pipe),
            _ => false,
        }
    }
}

/// Undoes what the stop of `tid` did to its system call, or returns the part of that call which
/// is still to be made. `blocked` is the thread's signal mask from just before the stop.
pub fn mend(process: Process, tid: u32, stop: Stop, blocked: u64) -> Option<Rest> {
    // Job control has ended the call, as it would have without unspool.
    if stop == Stop::JobControl {
        return None;
    }
    let (registers, call) = ptrace::registers(tid)?;
    let result = registers.get(RESULT)? as i64;
    let has_failed = result == -i64::from(libc::EINTR);
    if result <= 0 && !has_failed {
        return None;
    }
    let call = call.or_else(|| arm64::ended_call(process, tid, &registers))?;
    let is_genuine = || match Arch::HOST {
        Arch::X86_64 => follows_system_call(process, &registers),
        Arch::Arm64 => arm64::is_genuine(process, tid, &registers, &call, blocked),
    };
    if !has_failed {
        return Rest::of(process, tid, call, result as u64).filter(|_| is_genuine());
    }
    // The descriptor is closed even when `close` fails.
    if call.name(Arch::HOST) != Some("close") && is_genuine() {
        match Arch::HOST {
            Arch::X86_64 => ptrace::set_registers(tid, &returning(&registers, -ERESTARTNOHAND)),
            Arch::Arm64 => arm64::repeat(process, tid, stop, &registers, &call),
        };
    }
    None
}

/// The `registers` of a thread that has just made a system call, with another result.
pub fn returning(registers: &Registers, result: i64) -> Registers {
    let mut changed = registers.clone();
    changed.set(RESULT, result as u64);
    changed
}

/// The `registers` of a thread that has just made a system call, set back so that it makes `call`.
pub fn about_to_make(registers: &Registers, call: &SystemCall) -> Registers {
    let mut changed = registers.clone();
    changed.pc.0 -= instruction().len() as u64;
    changed.set(if Arch::HOST == Arch::X86_64 { 0 } else { 8 }, call.number.into());
    let numbers = crate::register_set::argument_registers(Arch::HOST);
    numbers.into_iter().zip(call.arguments).for_each(|(number, value)| changed.set(number, value));
    changed
}

/// `syscall`, or `svc #0`.
fn instruction() -> &'static [u8] {
    match Arch::HOST {
        Arch::X86_64 => &[0x0f, 0x05],
        Arch::Arm64 => &[0x01, 0x00, 0x00, 0xd4],
    }
}

/// On x86-64, a call made with `int 0x80` has other numbers and registers, and fails this test.
fn follows_system_call(process: Process, registers: &Registers) -> bool {
    use crate::Memory;
    let code = &mut [0; 4][..instruction().len()];
    let start = registers.pc.plus((code.len() as u64).wrapping_neg());
    process.memory().is_ok_and(|memory| memory.read(start, code).is_some()) && code == instruction()
}
