//! The walker compiled natively, and the operations that it calls.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use unspool_binary::{Arch, ProcessAddress};
use unspool_target::{Memory, Registers};

use crate::slots::{Descriptors, ReadingHead, ScriptFrame};
use crate::{
    AddressSpace, Code, CodeAddress, Cursor, End, Frame, GeneratedCode, Reading, Reason, Region,
    Rule, Stack,
};

/// Enough for an overflowed 8 MiB stack of the smallest frames.
const MAX_SNAPSHOT_FRAMES: usize = 1 << 20;

/// Walks a thread that is stopped, in a process that has no runtime.
pub fn walk(space: &AddressSpace, registers: &Registers, memory: &dyn Memory) -> Stack {
    let walker = Walker { space, steps: None, descriptors: None };
    let (mut stack, _) = walker.snapshot(&Cursor::new(space.arch(), registers), memory);
    GeneratedCode::default().cut(&mut stack, space, memory);
    stack
}

type StepRuntime = unsafe extern "C" fn(walker: *mut c_void, step: c_int) -> c_int;

/// The runtimes' steps, compiled natively.
#[derive(Clone, Copy)]
pub struct Steps(StepRuntime);

impl Steps {
    /// # Safety
    ///
    /// `step_runtime` must be sound for any `struct walker` of `walker/native.h`.
    pub const unsafe fn new(step_runtime: StepRuntime) -> Self {
        Self(step_runtime)
    }
}

/// The walker for one process. Like the kernel's, its stacks must go through [`GeneratedCode::cut`].
#[derive(Clone, Copy)]
pub struct Walker<'a> {
    /// The process's code.
    pub space: &'a AddressSpace,
    /// Without them, a rule that needs a runtime ends the walk.
    pub steps: Option<Steps>,
    /// The runtimes whose frames are read.
    pub descriptors: Option<&'a Descriptors>,
}

/// A sample's walk, as the kernel has left it.
pub struct Handover<'a> {
    /// The frame that comes next.
    pub cursor: &'a Cursor,
    /// Those before it.
    pub frames: Vec<Frame>,
    /// What the runtimes have read so far, which they add to.
    pub reading: &'a mut Reading,
    /// The most frames that it may have in all.
    pub limit: usize,
    /// When it was taken. Mappings made later are not used.
    pub time: u64,
    /// What was copied at that time.
    pub copy: &'a dyn Memory,
    /// The process as it is now, where runtimes may read their metadata.
    pub live: &'a dyn Memory,
}

impl Walker<'_> {
    /// Walks a stack that holds still.
    pub fn snapshot(self, cursor: &Cursor, memory: &dyn Memory) -> (Stack, Reading) {
        let mut reading = Reading::of(self.descriptors);
        let host = Host {
            space: self.space,
            memory,
            metadata: memory,
            frames: Vec::new(),
            scripts: &mut reading.frames,
            limit: MAX_SNAPSHOT_FRAMES,
            time: None,
            cursors: None,
        };
        (self.run(host, cursor, &mut reading.head), reading)
    }

    /// The innermost `limit` frames of a stack that holds still, each with the registers that it has.
    pub fn registers(
        self,
        cursor: &Cursor,
        memory: &dyn Memory,
        limit: usize,
    ) -> Vec<(Frame, Registers)> {
        let (mut reading, mut cursors) = (Reading::of(self.descriptors), Vec::new());
        let host = Host {
            space: self.space,
            memory,
            metadata: memory,
            frames: Vec::new(),
            scripts: &mut reading.frames,
            limit,
            time: None,
            cursors: Some(&mut cursors),
        };
        let (frames, arch) = (self.run(host, cursor, &mut reading.head).frames, self.space.arch());
        frames
            .into_iter()
            .zip(cursors)
            .map(|(frame, at)| (frame, at.loaded(arch, memory)))
            .collect()
    }

    /// Carries on a sample's walk.
    pub fn resume(self, sample: Handover<'_>) -> Stack {
        let Handover { cursor, frames, reading, limit, time, copy, live } = sample;
        reading.resume(self.descriptors);
        let host = Host {
            space: self.space,
            memory: copy,
            metadata: live,
            frames,
            scripts: &mut reading.frames,
            limit,
            time: Some(time),
            cursors: None,
        };
        self.run(host, cursor, &mut reading.head)
    }

    fn run(self, mut host: Host<'_>, cursor: &Cursor, reading: &mut ReadingHead) -> Stack {
        let step_runtime = self.steps.map(|steps| steps.0);
        let callbacks =
            Callbacks { read, read_metadata, find_rule, emit, emit_script, step_runtime };
        let (is_arm64, context) =
            ((self.space.arch() == Arch::Arm64).into(), (&raw mut host).cast());
        // SAFETY: the callbacks take the context as this `Host`, which nothing else uses meanwhile.
        let code = unsafe {
            unspool_walk(is_arm64, cursor, self.descriptors, reading, &callbacks, context)
        };
        Stack::new(host.frames, End::from_code(code).expect("a native walk never misses"))
    }
}

struct Host<'a> {
    space: &'a AddressSpace,
    memory: &'a dyn Memory,
    metadata: &'a dyn Memory,
    frames: Vec<Frame>,
    scripts: &'a mut Vec<ScriptFrame>,
    limit: usize,
    /// When the sample was taken. A snapshot has no time.
    time: Option<u64>,
    /// If present, it gets the cursor of each frame.
    cursors: Option<&'a mut Vec<Cursor>>,
}

impl Host<'_> {
    fn read(&self, memory: &dyn Memory, address: u64, buffer: *mut u8, size: u32) -> c_int {
        // SAFETY: the walker passes `size` bytes of its own, which it may not have initialized.
        let buffer = unsafe {
            buffer.write_bytes(0, size as usize);
            std::slice::from_raw_parts_mut(buffer, size as usize)
        };
        // A copy of a stack holds no code, but the files do.
        let address = ProcessAddress(address);
        let result = memory.read(address, buffer).or_else(|| {
            let (module, address) = self.space.region(address)?.in_module(address)?;
            buffer.copy_from_slice(module.elf().bytes_at(address)?.get(..buffer.len())?);
            Some(())
        });
        if result.is_none() {
            // As in the kernel, a read that fails leaves zeros.
            buffer.fill(0);
        }
        result.is_some().into()
    }

    fn find_rule(&self, cursor: &Cursor) -> Result<Rule, Reason> {
        let address = cursor.address();
        let in_call = matches!(address, CodeAddress::Return(_));
        match self.space.region(address.lookup()) {
            Some(region) if self.time.is_some_and(|time| time < region.since) => {
                Err(Reason::UnknownMapping)
            }
            Some(Region { code: Code::Generated, .. }) => Ok(Rule::FRAME_POINTER),
            Some(region) => Ok(match region.in_module(address.lookup()) {
                Some((module, address)) => module.rule(address, in_call),
                None => Rule::ending(End::Incomplete(Reason::MissingFile)),
            }),
            None if cursor.is_guess() => Err(Reason::NoUnwindInfo),
            None if in_call => Err(Reason::BadReturnAddress),
            None if self.time.is_some() && self.frames.is_empty() => Err(Reason::UnknownMapping),
            // The thread has just called through a bad pointer, so its caller is at hand.
            None => Ok(Rule::at_entry(self.space.arch()).inferred()),
        }
    }
}

/// `struct callbacks` in `walker/native.h`, with the context's real type.
#[repr(C)]
struct Callbacks {
    read: extern "C" fn(&mut Host<'_>, u64, *mut u8, u32) -> c_int,
    read_metadata: extern "C" fn(&mut Host<'_>, u64, *mut u8, u32) -> c_int,
    find_rule: extern "C" fn(&mut Host<'_>, &Cursor, &mut Rule) -> u8,
    emit: extern "C" fn(&mut Host<'_>, u64, u64) -> c_int,
    emit_script: extern "C" fn(&mut Host<'_>, &ScriptFrame) -> c_int,
    step_runtime: Option<StepRuntime>,
}

unsafe extern "C" {
    fn unspool_walk(
        is_arm64: c_int,
        start: &Cursor,
        descriptors: Option<&Descriptors>,
        reading: &mut ReadingHead,
        callbacks: &Callbacks,
        host: *mut c_void,
    ) -> u8;
}

extern "C" fn read(host: &mut Host<'_>, address: u64, buffer: *mut u8, size: u32) -> c_int {
    host.read(host.memory, address, buffer, size)
}

extern "C" fn read_metadata(
    host: &mut Host<'_>,
    address: u64,
    buffer: *mut u8,
    size: u32,
) -> c_int {
    host.read(host.metadata, address, buffer, size)
}

extern "C" fn find_rule(host: &mut Host<'_>, cursor: &Cursor, rule: &mut Rule) -> u8 {
    host.cursors.iter_mut().for_each(|cursors| cursors.push(*cursor));
    match host.find_rule(cursor) {
        Ok(found) => *rule = found,
        Err(reason) => return End::Incomplete(reason).code(),
    }
    0
}

extern "C" fn emit(host: &mut Host<'_>, address: u64, sp: u64) -> c_int {
    let has_room = host.frames.len() < host.limit;
    if has_room {
        host.frames.push(Frame { address, sp });
    }
    has_room.into()
}

extern "C" fn emit_script(host: &mut Host<'_>, frame: &ScriptFrame) -> c_int {
    let has_room = host.scripts.len() < host.limit;
    if has_room {
        host.scripts.push(*frame);
    }
    has_room.into()
}
