//! The interpreters of the processes being sampled.

use std::cell::OnceCell;

use rustc_hash::FxHashMap;
use unspool_binary::ProcessAddress;
use unspool_target::{LiveMemory, Memory, Registers};
use unspool_unwind::Stack;
use unspool_unwind::runtimes::{Descriptors, Interpreters, Reading};

use crate::processes::Process;

/// By process ID.
#[derive(Default)]
pub struct Scripts(FxHashMap<u32, Known>);

struct Known {
    /// The serial of its program.
    program: u64,
    interpreters: Interpreters,
    memory: LazyMemory,
}

impl Scripts {
    /// What a walker needs to read the script frames of `process`.
    pub fn descriptors(&mut self, process: &Process) -> Option<&Descriptors> {
        self.of(process).interpreters.descriptors()
    }

    /// Checks a sample's generated frames, and adds its script frames. Returns whether the
    /// descriptors have changed.
    pub fn add(&mut self, process: &Process, stack: &mut Stack, reading: &Reading) -> bool {
        let Known { interpreters, memory, .. } = self.of(process);
        if interpreters.finish(&process.space, stack, reading, memory) {
            return false;
        }
        let before = interpreters.descriptors().cloned();
        interpreters.describe(&process.space, memory);
        before.as_ref() != interpreters.descriptors()
    }

    /// Walks a thread that stands still, with its script frames.
    pub fn walk(&mut self, process: &Process, registers: &Registers, memory: &dyn Memory) -> Stack {
        let interpreters = &mut self.of(process).interpreters;
        interpreters.describe(&process.space, memory);
        interpreters.walk(&process.space, registers, memory)
    }

    pub fn forget(&mut self, pid: u32) {
        self.0.remove(&pid);
    }

    fn of(&mut self, process: &Process) -> &mut Known {
        let (pid, program) = (process.program.pid, process.program.serial);
        let new = || Known {
            program,
            interpreters: Interpreters::default(),
            memory: LazyMemory::new(pid),
        };
        let known = self.0.entry(pid).or_insert_with(new);
        if known.program != program {
            *known = new();
        }
        known.interpreters.update(&process.space, &known.memory);
        known
    }
}

/// A process's memory, which is opened only if it is read.
pub struct LazyMemory {
    pid: u32,
    opened: OnceCell<Option<LiveMemory>>,
}

impl LazyMemory {
    pub fn new(pid: u32) -> Self {
        Self { pid, opened: OnceCell::new() }
    }
}

impl Memory for LazyMemory {
    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> Option<()> {
        let open = || unspool_target::Process::new(self.pid).memory().ok();
        self.opened.get_or_init(open).as_ref()?.read(address, buffer)
    }
}
