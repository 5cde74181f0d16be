//! The named stacks of all of a process's threads, at one moment.

use std::sync::Arc;
use std::time::Duration;

use unspool_binary::{Arch, ProcessAddress};
use unspool_profile::Kind;
use unspool_symbols::SourceFrame;
use unspool_target::{Error, State, Target, Thread};
use unspool_unwind::Reason;

use crate::capture::{self, Stopping};
use crate::names::Names;
use crate::parked::Walked;
use crate::{Crash, Module, Modules, ParkedStack};

/// What every thread of a process was doing.
#[derive(Debug)]
pub struct Snapshot {
    /// The process's ID.
    pub pid: u32,
    /// Its name.
    pub name: String,
    /// Its arguments, joined by spaces.
    pub command_line: String,
    /// Its architecture.
    pub arch: Arch,
    /// What taking the snapshot cost a live process.
    pub hold: Option<Hold>,
    /// What ended it. The thread that crashed is the first.
    pub crash: Option<Crash>,
    /// Its threads.
    pub threads: Vec<ThreadStack>,
    /// Its goroutines and fibers that are not on a thread.
    pub parked: Vec<ParkedStack>,
    /// Its programs and libraries.
    pub modules: Modules,
}

/// How many threads were stopped, and for how long.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hold {
    /// The number that were stopped. The others slept throughout.
    pub threads: usize,
    /// From the first one's stop to the last one's release.
    pub time: Duration,
}

/// A thread and its frames.
#[derive(Debug)]
pub struct ThreadStack {
    /// The thread.
    pub thread: Thread,
    /// Its frames in user space, leaf first, with inlined calls expanded.
    pub frames: Vec<Arc<Frame>>,
    /// Why they do not reach the thread's root.
    pub incomplete: Option<Incomplete>,
}

/// One call on a stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The PC, or the address that the call returns to. Zero in a script.
    pub address: ProcessAddress,
    /// What sort of code it runs.
    pub kind: Kind,
    /// Its function, file and line.
    pub source: SourceFrame,
    /// The file that holds the code.
    pub module: Option<Arc<Module>>,
    /// The ELF address that was looked up; or the file offset, if the module was not found.
    pub module_address: Option<u64>,
    /// If the function has no name, the ELF address at which it starts.
    pub function_address: Option<u64>,
    /// Whether a signal arrived here, so that the frames before it are the handler's.
    pub interrupted: bool,
}

/// Why a thread's frames do not reach its root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Incomplete {
    /// The walk ended early.
    Walk(Reason),
    /// There was nothing to start a walk from.
    NotStopped,
    /// The thread has no stack any more.
    Exited,
    /// A parked stack changed while it was read.
    Moving,
}

impl Incomplete {
    /// The name in JSON and in profiles.
    pub fn name(self) -> &'static str {
        match self {
            Self::Walk(reason) => reason.name(),
            Self::NotStopped => "not-stopped",
            Self::Exited => "exited",
            Self::Moving => "moving",
        }
    }

    /// What happened, as a clause.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Walk(reason) => reason.explanation(),
            Self::NotStopped => "the kernel does not show this thread's registers without a stop",
            Self::Exited => "the thread has exited",
            Self::Moving => "it ran while its stack was being read",
        }
    }
}

impl Snapshot {
    /// Walks every thread of `target`, and names the frames once all of them run again.
    pub fn take(target: &mut Target, stopping: Stopping) -> Result<Self, Error> {
        let mut captured = capture::capture(target, stopping)?;
        let target = &*target;
        let modules = Modules::of(target);
        let first_stack =
            target.threads().first().and_then(|first| captured.stacks.get(&first.tid));
        let crash = Crash::of(target, &captured.code.space, first_stack);
        let mut threads = target.threads().to_vec();
        for thread in &mut threads {
            let stack = captured.stacks.get(&thread.tid);
            let given = stack.and_then(|stack| captured.code.thread_name(stack, target));
            thread.name = given.or(thread.name.take());
        }
        let mut names = Names::new(target, &captured.code.space, &modules);
        let name_thread = |thread: Thread| {
            let (frames, incomplete) = match captured.stacks.remove(&thread.tid) {
                Some(stack) => (names.frames(&stack), stack.end.reason().map(Incomplete::Walk)),
                None if thread.state == Some(State::Exited) => (vec![], Some(Incomplete::Exited)),
                None => (vec![], Some(Incomplete::NotStopped)),
            };
            ThreadStack { thread, frames, incomplete }
        };
        let threads = threads.into_iter().map(name_thread).collect();
        let name_parked = |(parked, stack): Walked| match stack {
            Some(stack) => {
                let incomplete = stack.end.reason().map(Incomplete::Walk);
                ParkedStack { parked, frames: names.frames(&stack), incomplete }
            }
            None => ParkedStack { parked, frames: vec![], incomplete: Some(Incomplete::Moving) },
        };
        let parked = captured.parked.into_iter().map(name_parked).collect();
        Ok(Self {
            pid: target.pid,
            name: target.name.clone(),
            command_line: target.command_line.clone(),
            arch: target.arch,
            hold: target.process().map(|_| captured.hold),
            crash,
            threads,
            parked,
            modules,
        })
    }
}

impl ThreadStack {
    /// Whether it is incomplete for want of the registers that only a stop gives.
    pub fn needs_a_stop(&self) -> bool {
        matches!(
            self.incomplete,
            Some(Incomplete::NotStopped | Incomplete::Walk(Reason::UnknownRegister))
        )
    }

    /// The name of the system call that it is in, or its number if that is unknown.
    pub fn system_call(&self, arch: Arch) -> Option<String> {
        let call = self.thread.system_call?;
        Some(call.name(arch).map_or_else(|| format!("syscall_{}", call.number), str::to_owned))
    }
}
