//! A signal and its cause. The numbers and `siginfo_t` are the same on both architectures.

use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
use unspool_binary::ProcessAddress;

use crate::bytes::{u32_at, u64_at};

/// A signal that was delivered to a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Signal {
    /// Its number.
    pub number: i32,
    /// Its `si_code`: positive if the kernel raised it.
    pub code: Option<i32>,
    /// The address that a fault is about.
    pub address: Option<ProcessAddress>,
    /// The process that sent it, if one did.
    pub sender: Option<u32>,
}

impl Signal {
    /// Reads a `siginfo_t`.
    pub fn from_siginfo(bytes: &[u8]) -> Option<Self> {
        let (number, code) = (u32_at(bytes, 0)? as i32, u32_at(bytes, 8)? as i32);
        let mut signal = Self { number, code: Some(code), ..Self::default() };
        if matches!(code, libc::SI_USER | libc::SI_QUEUE | libc::SI_TKILL) {
            signal.sender = u32_at(bytes, 16);
        } else if signal.is_fault() && code != libc::SI_KERNEL {
            signal.address = u64_at(bytes, 16).map(ProcessAddress);
        }
        Some(signal)
    }

    /// Whether one of the thread's own instructions caused it.
    pub fn is_fault(&self) -> bool {
        matches!(self.number, SIGILL | SIGTRAP | SIGBUS | SIGFPE | SIGSEGV | SIGSYS)
            && self.code.is_some_and(|code| code > 0)
    }

    /// Its name, if it is one of the signals that dump core.
    pub fn name(&self) -> Option<&'static str> {
        Some(match self.number {
            libc::SIGQUIT => "SIGQUIT",
            SIGILL => "SIGILL",
            SIGTRAP => "SIGTRAP",
            libc::SIGABRT => "SIGABRT",
            SIGBUS => "SIGBUS",
            SIGFPE => "SIGFPE",
            SIGSEGV => "SIGSEGV",
            libc::SIGXCPU => "SIGXCPU",
            libc::SIGXFSZ => "SIGXFSZ",
            SIGSYS => "SIGSYS",
            _ => return None,
        })
    }

    /// What its code means, as in the kernel's `asm-generic/siginfo.h`.
    pub fn cause(&self) -> Option<&'static str> {
        Some(match (self.number, self.code?) {
            (SIGSEGV, 1) => "address not mapped",
            (SIGSEGV, 2) => "access not permitted",
            (SIGSEGV, 4) => "protection key fault",
            (SIGSEGV, 8 | 9) => "memory tag mismatch",
            (SIGSEGV, 10) => "control flow protection fault",
            (SIGSEGV | SIGBUS, libc::SI_KERNEL) => "protection fault, such as a wild pointer",
            (SIGBUS, 1) => "misaligned address",
            (SIGBUS, 2) => "nothing backs the address",
            (SIGBUS, 3..=5) => "hardware memory error",
            (SIGFPE, 1) => "integer division by zero or overflow",
            (SIGFPE, 2) => "integer overflow",
            (SIGFPE, 3..=8) => "floating-point exception",
            (SIGILL, 1..=8) => "illegal instruction",
            (SIGTRAP, 1 | libc::SI_KERNEL) => "breakpoint or trap instruction",
            (SIGSYS, 1) => "system call refused by seccomp",
            _ => return None,
        })
    }
}
