//! One thread of a target, and what it was doing.

use std::fmt;

use unspool_binary::Arch;

use crate::Registers;

/// A thread of a live process or of a core.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Thread {
    /// Its ID.
    pub tid: u32,
    /// Its ID as its own process knows it, which differs in a container.
    pub inner_tid: u32,
    /// Its name. A core does not say.
    pub name: Option<String>,
    /// What the scheduler was doing with it before any stop of ours. A core does not say.
    pub state: Option<State>,
    /// All its registers, if it is in a core, was stopped, or sleeps and was examined with BPF.
    /// Otherwise the kernel shows only the PC, the SP and the system call's arguments, and none for
    /// a thread that is running.
    pub registers: Option<Registers>,
    /// The system call that it is in.
    pub system_call: Option<SystemCall>,
    /// The kernel functions in which it sleeps, innermost first. Only root sees more than one.
    pub kernel_stack: Vec<String>,
    /// How often it had left the processor when it was seen.
    pub(crate) switches: u64,
    /// If it was in `write`, how many writes it had made before that one.
    pub(crate) write: Option<u64>,
}

/// A thread's scheduling state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    /// On a processor, or waiting for one.
    Running,
    /// Waiting for an event or a signal.
    Sleeping,
    /// Waiting in a way that no signal ends, so it cannot be stopped.
    Uninterruptible,
    /// Stopped by job control.
    Stopped,
    /// Stopped by a debugger.
    Traced,
    /// Ended, but still listed.
    Exited,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Running => "running",
            Self::Sleeping => "sleeping",
            Self::Uninterruptible => "uninterruptible",
            Self::Stopped => "stopped",
            Self::Traced => "traced",
            Self::Exited => "exited",
        })
    }
}

/// A system call that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemCall {
    /// Its number on the target's architecture.
    pub number: u32,
    /// The six argument registers, however many it uses.
    pub arguments: [u64; 6],
}

impl SystemCall {
    /// Its name, unless it is newer than unspool.
    pub fn name(&self, arch: Arch) -> Option<&'static str> {
        let number = self.number as usize;
        match arch {
            Arch::X86_64 => syscalls::x86_64::Sysno::new(number).map(|call| call.name()),
            Arch::Arm64 => syscalls::aarch64::Sysno::new(number).map(|call| call.name()),
        }
    }
}
