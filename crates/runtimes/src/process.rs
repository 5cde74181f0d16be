//! One model of a process, for samples, snapshots and cores alike.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use unspool_binary::ProcessAddress;
use unspool_target::{Memory, Registers};
use unspool_unwind::slots::Descriptors;
use unspool_unwind::{
    AddressSpace, Cursor, End, Frame, GeneratedCode, Handover, Reading, Reason, Sleepers, Stack,
    Steps, Walker,
};

use crate::interpreters::Interpreters;
use crate::{Inspection, Sampled, Scheduler, files};

unsafe extern "C" {
    fn unspool_step_runtime(walker: *mut c_void, step: c_int) -> c_int;
}

// SAFETY: `native.c` defines it for that very structure.
const STEPS: Steps = unsafe { Steps::new(unspool_step_runtime) };

/// A process's code and its runtimes, with what has been read from it.
pub struct Process {
    /// Its owner keeps this up to date, and the rest follows.
    pub space: AddressSpace,
    interpreters: Interpreters,
    generated: GeneratedCode,
    sleepers: Sleepers,
}

impl Process {
    /// One of which nothing has been read.
    pub fn new(space: AddressSpace) -> Self {
        let (interpreters, generated, sleepers) = Default::default();
        Self { space, interpreters, generated, sleepers }
    }

    /// Finds the runtimes in code that has been mapped. Cheap if there is none.
    pub fn follow_mappings(&mut self, memory: &dyn Memory) {
        self.interpreters.update(&self.space, memory);
    }

    /// What the kernel's walker needs to read script frames, if there are any to read.
    pub fn descriptors(&self) -> Option<&Descriptors> {
        self.interpreters.descriptors()
    }

    /// Walks a thread that holds still. If it sleeps, some of its registers may be unknown.
    pub fn walk(&mut self, registers: &Registers, memory: &dyn Memory) -> Stack {
        self.sample(Sampled::IN_SNAPSHOT, registers, memory)
    }

    /// The same, in a process that runs between one walk and the next.
    pub fn sample(&mut self, thread: Sampled, registers: &Registers, memory: &dyn Memory) -> Stack {
        let stack = self.walk_thread(thread, registers, memory);
        if stack.end == End::Complete || registers.is_whole(self.space.arch()) {
            return stack;
        }
        let Self { space, interpreters, generated, sleepers } = self;
        let walker = walker(space, interpreters);
        let mut walk = |registers: &_| native(walker, generated, registers, memory);
        match sleepers.complete(space, registers, &mut walk) {
            Some(more) => self.walk_thread(thread, &more, memory),
            None => stack,
        }
    }

    /// Walks a goroutine or a fiber from the registers that it saved. Their PC is a return address.
    pub fn walk_suspended(&mut self, registers: &Registers, memory: &dyn Memory) -> Stack {
        self.follow_mappings(memory);
        let cursor = Cursor::new(self.space.arch(), registers).in_call();
        let (mut stack, reading) = self.walker().snapshot(&cursor, memory);
        self.add_scripts(&mut stack, &reading, Sampled::IN_SNAPSHOT, memory);
        stack
    }

    /// Every frame on a thread's machine stack, and no script frame.
    pub fn walk_native(&mut self, registers: &Registers, memory: &dyn Memory) -> Stack {
        self.follow_mappings(memory);
        native(walker(&self.space, &self.interpreters), &mut self.generated, registers, memory)
    }

    /// Carries on a walk that the kernel has begun. It must then go through [`Self::finish`].
    pub fn resume(&self, sample: Handover<'_>) -> Stack {
        self.walker().resume(sample)
    }

    /// See [`GeneratedCode::read`].
    pub fn read_generated(
        &self,
        address: ProcessAddress,
        buffer: &mut [u8],
        live: &dyn Memory,
    ) -> Option<()> {
        self.generated.read(address, buffer, &self.space, live)
    }

    /// Completes a sample's walk. It cuts `stack` where generated code leaves its caller in doubt,
    /// and adds the frames of `reading`, with names from the `live` process. If any of those are
    /// missing, it marks the stack as incomplete. Returns whether the descriptors have changed.
    pub fn finish(
        &mut self,
        stack: &mut Stack,
        reading: &Reading,
        thread: Sampled,
        live: &dyn Memory,
    ) -> bool {
        !self.add_scripts(stack, reading, thread, live)
            && self.interpreters.describe(&self.space, live)
    }

    /// The name that a runtime has for the thread with this `stack`.
    pub fn thread_name(&mut self, stack: &Stack, memory: &dyn Memory) -> Option<String> {
        self.interpreters.thread_name(stack.frames.iter().rev().find_map(|it| it.sp())?, memory)
    }

    /// Finds what has stacks that are not on a thread. The process may run meanwhile. Each error is
    /// a sentence about stacks that cannot be found.
    pub fn schedulers(&mut self, memory: &dyn Memory) -> Vec<Result<Box<dyn Scheduler>, String>> {
        self.follow_mappings(memory);
        let loaded = files::loaded(&self.space).into_iter();
        let of_files =
            loaded.filter_map(|it| it.build.scheduler(it.module, it.bias, memory).transpose());
        let of_scripts =
            self.interpreters.in_use().flat_map(|it| it.schedulers(&self.space, memory));
        of_files.chain(of_scripts.map(Ok)).collect()
    }

    /// Has the runtimes add what they know of the thread with this `stack`, which holds still.
    pub fn inspect(&mut self, stack: &Stack, memory: &dyn Memory, out: &mut Inspection) {
        if let Some(sp) = stack.frames.iter().rev().find_map(|frame| frame.sp()) {
            self.interpreters.in_use().for_each(|it| it.inspect(sp, memory, out));
        }
    }

    /// The registers that each of a thread's innermost `count` native frames has, as far as known.
    pub fn registers(
        &self,
        registers: &Registers,
        memory: &dyn Memory,
        count: usize,
    ) -> Vec<(Frame, Registers)> {
        self.walker().registers(&Cursor::new(self.space.arch(), registers), memory, count)
    }

    fn walk_thread(
        &mut self,
        thread: Sampled,
        registers: &Registers,
        memory: &dyn Memory,
    ) -> Stack {
        self.follow_mappings(memory);
        self.interpreters.describe(&self.space, memory);
        let snapshot = |registers: &_| {
            self.walker().snapshot(&Cursor::new(self.space.arch(), registers), memory)
        };
        let (mut stack, mut reading) = snapshot(registers);
        if registers.thread_pointer.0 == 0
            && let Some(thread_pointer) = self.interpreters.thread_pointer(&stack.frames, memory)
        {
            (stack, reading) = snapshot(&Registers { thread_pointer, ..registers.clone() });
        }
        self.add_scripts(&mut stack, &reading, thread, memory);
        stack
    }

    /// Returns whether no script frame is missing.
    fn add_scripts(
        &mut self,
        stack: &mut Stack,
        reading: &Reading,
        thread: Sampled,
        memory: &dyn Memory,
    ) -> bool {
        self.generated.cut(stack, &self.space, memory);
        let missing = self.interpreters.resolve(stack, reading, thread, memory);
        // Nothing but its runtime can step out of some generated code.
        let was_left_to_it = stack.end == End::Incomplete(Reason::NoUnwindInfo)
            && missing == Some(Reason::UnsupportedRuntime);
        if let Some(reason) = missing.filter(|_| stack.end == End::Complete || was_left_to_it) {
            stack.end = End::Incomplete(reason);
        }
        missing.is_none()
    }

    fn walker(&self) -> Walker<'_> {
        walker(&self.space, &self.interpreters)
    }
}

fn walker<'a>(space: &'a AddressSpace, interpreters: &'a Interpreters) -> Walker<'a> {
    Walker { space, steps: Some(STEPS), descriptors: interpreters.descriptors() }
}

fn native(
    walker: Walker<'_>,
    generated: &mut GeneratedCode,
    registers: &Registers,
    memory: &dyn Memory,
) -> Stack {
    let (mut stack, _) = walker.snapshot(&Cursor::new(walker.space.arch(), registers), memory);
    generated.cut(&mut stack, walker.space, memory);
    stack
}
