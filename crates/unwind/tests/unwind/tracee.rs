//! A child process that runs one instruction at a time.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

pub struct Tracee(Child);

impl Tracee {
    /// Starts `command`, stopped at its first instruction.
    pub fn start(mut command: Command) -> Self {
        let ask_for_tracing = || {
            // SAFETY: this request takes no pointer.
            unsafe { libc::ptrace(libc::PTRACE_TRACEME, 0, 0usize, 0usize) };
            Ok(())
        };
        // SAFETY: the closure makes one system call.
        let tracee = Self(unsafe { command.pre_exec(ask_for_tracing) }.spawn().unwrap());
        assert_eq!(tracee.wait(), Some(libc::SIGTRAP));
        tracee
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Runs to the next signal, and returns it.
    pub fn run(&self) -> Option<i32> {
        // SAFETY: this request takes no pointer.
        unsafe { libc::ptrace(libc::PTRACE_CONT, self.pid(), 0usize, 0usize) };
        self.wait()
    }

    /// Runs one instruction, or enters the handler of `signal`. `None` once it has exited.
    pub fn step(&self, signal: i32) -> Option<i32> {
        // SAFETY: this request takes no pointer.
        unsafe { libc::ptrace(libc::PTRACE_SINGLESTEP, self.pid(), 0usize, signal as usize) };
        self.wait()
    }

    fn wait(&self) -> Option<i32> {
        let mut status = 0;
        // SAFETY: the status is ours to write.
        unsafe { libc::waitpid(self.pid() as i32, &mut status, 0) };
        assert!(libc::WIFSTOPPED(status) || status == 0, "the program failed: {status:#x}");
        libc::WIFSTOPPED(status).then(|| libc::WSTOPSIG(status))
    }
}
