//! The walker compiled natively, and the operations that it calls.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use unspool_binary::ProcessAddress;
use unspool_target::{Memory, Registers};

use crate::generated::GeneratedCode;
use crate::runtimes::{Descriptors, RawScriptFrame, Reading, ReadingHead};
use crate::{
    AddressSpace, ArchData, Code, CodeAddress, Cursor, End, Frame, Reason, Region, Rule, Stack,
};

/// Enough for an overflowed 8 MiB stack of the smallest frames.
const MAX_SNAPSHOT_FRAMES: usize = 1 << 20;

/// Walks a thread that is stopped, in a process whose mappings are all known.
pub fn walk(space: &AddressSpace, registers: &Registers, memory: &dyn Memory) -> Stack {
    checked(space, &Cursor::new(space.arch(), registers), memory)
}

fn checked(space: &AddressSpace, cursor: &Cursor, memory: &dyn Memory) -> Stack {
    let (mut stack, _) = snapshot(space, cursor, memory, None);
    GeneratedCode::default().cut(&mut stack, space, memory, |_| false);
    stack
}

pub(crate) fn snapshot(
    space: &AddressSpace,
    cursor: &Cursor,
    memory: &dyn Memory,
    descriptors: Option<&Descriptors>,
) -> (Stack, Reading) {
    let (frames, mut reading) = (Vec::new(), Reading::default());
    let scripts = &mut reading.frames;
    let host = Host { space, memory, frames, scripts, limit: MAX_SNAPSHOT_FRAMES, time: None };
    (host.run(cursor, descriptors, &mut reading.head), reading)
}

/// Walks a goroutine or a fiber from the registers that it saved. Their PC is a return address.
pub fn walk_suspended(space: &AddressSpace, registers: &Registers, memory: &dyn Memory) -> Stack {
    checked(space, &Cursor::new(space.arch(), registers).in_call(), memory)
}

/// Carries on a sample's walk, which has `frames` so far, up to `limit` frames in all. Mappings
/// made after the sample's `time` are not used. The runtimes carry on with their `reading`.
///
/// Like the kernel's, its result must go through [`crate::runtimes::Interpreters::finish`].
pub fn resume(
    space: &AddressSpace,
    cursor: &Cursor,
    memory: &dyn Memory,
    frames: Vec<Frame>,
    limit: usize,
    time: u64,
    (descriptors, reading): (Option<&Descriptors>, &mut Reading),
) -> Stack {
    let Reading { head, frames: scripts } = reading;
    head.resumed = 1;
    Host { space, memory, frames, scripts, limit, time: Some(time) }.run(cursor, descriptors, head)
}

struct Host<'a> {
    space: &'a AddressSpace,
    memory: &'a dyn Memory,
    frames: Vec<Frame>,
    scripts: &'a mut Vec<RawScriptFrame>,
    limit: usize,
    /// When the sample was taken. A snapshot has no time.
    time: Option<u64>,
}

impl Host<'_> {
    fn run(
        mut self,
        cursor: &Cursor,
        descriptors: Option<&Descriptors>,
        reading: &mut ReadingHead,
    ) -> Stack {
        let callbacks = Callbacks { read, find_rule, emit, emit_script };
        let arch = ArchData::of(self.space.arch());
        // SAFETY: the callbacks take the context as this `Host`, which nothing else uses meanwhile.
        let code = unsafe {
            unspool_walk(&arch, cursor, descriptors, reading, &callbacks, (&raw mut self).cast())
        };
        let end = End::from_code(code).expect("a native walk never misses");
        Stack::new(self.frames, end)
    }

    fn read(&self, address: ProcessAddress) -> Option<u64> {
        // A copy of a stack holds no code, but the files do.
        self.memory.read_u64(address).or_else(|| {
            let (module, address) = self.space.region(address)?.in_module(address)?;
            Some(u64::from_le_bytes(*module.elf().bytes_at(address)?.first_chunk()?))
        })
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

/// The twin of `struct callbacks` in `walker/native.c`.
#[repr(C)]
struct Callbacks {
    read: extern "C" fn(&mut Host<'_>, u64, *mut u64) -> c_int,
    find_rule: extern "C" fn(&mut Host<'_>, &Cursor, &mut Rule) -> u8,
    emit: extern "C" fn(&mut Host<'_>, u64, u64) -> c_int,
    emit_script: extern "C" fn(&mut Host<'_>, &RawScriptFrame) -> c_int,
}

unsafe extern "C" {
    fn unspool_walk(
        arch: &ArchData,
        start: &Cursor,
        descriptors: Option<&Descriptors>,
        reading: &mut ReadingHead,
        callbacks: &Callbacks,
        host: *mut c_void,
    ) -> u8;
}

extern "C" fn read(host: &mut Host<'_>, address: u64, word: *mut u64) -> c_int {
    let Some(value) = host.read(ProcessAddress(address)) else { return 0 };
    // SAFETY: the walker passes the address of one of its own words.
    unsafe { word.write(value) };
    1
}

extern "C" fn find_rule(host: &mut Host<'_>, cursor: &Cursor, rule: &mut Rule) -> u8 {
    match host.find_rule(cursor) {
        Ok(found) => *rule = found,
        Err(reason) => return reason as u8,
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

extern "C" fn emit_script(host: &mut Host<'_>, frame: &RawScriptFrame) -> c_int {
    let has_room = host.scripts.len() < host.limit;
    if has_room {
        host.scripts.push(*frame);
    }
    has_room.into()
}
