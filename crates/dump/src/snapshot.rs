//! The named stacks of all of a process's threads, at one moment.

use std::sync::Arc;
use std::time::Duration;

use unspool_binary::{Arch, ProcessAddress};
use unspool_profile::Kind;
use unspool_profile::text::Variable;
use unspool_symbols::SourceFrame;
use unspool_target::{Error, State, Target, Thread};
use unspool_unwind::Reason;

use crate::capture::{self, Captured, Stopping};
use crate::examine::{Details, NativeVariables};
use crate::names::Names;
use crate::parked::Walked;
use crate::waits::{self, Parties};
use crate::{Crash, Module, Modules, ParkedStack, Wait, exceptions};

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
    /// The IDs of the threads in each cycle of waits. Each waits for the next.
    pub deadlocks: Vec<Vec<u32>>,
    /// Its stacks that are not on a thread.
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
    /// The lock or the thread that it waits for.
    pub waits_for: Option<Wait>,
    /// Whether it holds Python's GIL.
    pub holds_gil: bool,
    /// If values were asked for, the variables of its innermost frames.
    pub variables: Vec<Vec<Variable>>,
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
    /// Variables are read only if it `wants_values`.
    pub fn take(
        target: &mut Target,
        stopping: Stopping,
        wants_values: bool,
    ) -> Result<Self, Error> {
        let Captured { stacks, mut details, parked, code, hold, .. } =
            capture::capture(target, stopping, wants_values)?;
        details.retain(|tid, _| stacks.contains_key(tid));
        let target = &*target;
        let modules = Modules::of(target);
        let mut names = Names::new(target, &code.space, &modules);
        let first = target.threads().first().map(|first| first.tid).unwrap_or_default();
        let crash = Crash::of(target, &code.space, stacks.get(&first)).map(|crash| {
            let native = stacks.get(&first).and_then(|it| exceptions::find(target, it, &mut names));
            Crash {
                exception: native.or_else(|| details.get(&first)?.inspection.exception.clone()),
                ..crash
            }
        });

        let locks =
            details.iter().filter_map(|(&tid, it)| Some((tid, it.inspection.lock.as_ref()?)));
        let parties = Parties::new(target, locks);
        let name_thread = |thread: &Thread| {
            let Details { name, futex, inspection, variables } =
                details.remove(&thread.tid).unwrap_or_default();
            let (stack, locals) = (stacks.get(&thread.tid), inspection.locals.unwrap_or_default());
            let (frames, variables) =
                stack.map(|it| names.frames(it, &variables, &locals)).unwrap_or_default();
            let incomplete = match stack {
                Some(stack) => stack.end.reason().map(Incomplete::Walk),
                None if thread.state == Some(State::Exited) => Some(Incomplete::Exited),
                None => Some(Incomplete::NotStopped),
            };
            let mut thread = thread.clone();
            thread.name = name.or(thread.name);
            let holds_gil = parties.holds_gil(thread.tid);
            let mut stack =
                ThreadStack { thread, frames, incomplete, waits_for: None, holds_gil, variables };
            stack.waits_for =
                futex.and_then(|it| parties.wait(&stack, &it)).map(|it| names.with_name(it));
            stack
        };
        let threads: Vec<_> = target.threads().iter().map(name_thread).collect();
        let name_parked = |Walked { parked, awaited_by, stack, locals }| {
            let named = stack.as_ref().map(|it| names.frames(it, &NativeVariables::new(), &locals));
            let (frames, variables) = named.unwrap_or_default();
            let incomplete =
                stack.map_or(Some(Incomplete::Moving), |it| it.end.reason().map(Incomplete::Walk));
            ParkedStack { parked, awaited_by, frames, incomplete, variables }
        };
        let parked = parked.into_iter().map(name_parked).collect();
        Ok(Self {
            pid: target.pid,
            name: target.name.clone(),
            command_line: target.command_line.clone(),
            arch: target.arch,
            hold: target.process().map(|_| hold),
            crash,
            deadlocks: waits::deadlocks(&threads),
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
