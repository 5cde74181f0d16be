//! Each thread's calls, and the part of its stack that no call uses any more.
//!
//! Not all that lies below a stack pointer is dead. A fiber or a signal handler can run on a local
//! array, above calls that wait for it. Only a walk to the thread's own root rules that out.

use unspool_binary::Arch;
use unspool_runtimes::{Process, TargetFiles};
use unspool_target::{Backing, Registers};
use unspool_unwind::{End, Frame};

use crate::ranges::{Span, span};
use crate::reader::{ADDRESS_BITS, Reader, file_name};
use crate::tls::Variables;

/// A leaf function on x86-64 may keep this much below the stack pointer.
const RED_ZONE: u64 = 128;
/// `_start` makes its call within this many bytes.
const ENTRY_SIZE: u64 = 128;

#[derive(Debug)]
pub struct ThreadStack {
    pub tid: u32,
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// The mapping that is its stack. Empty if that is not certain.
    pub mapping: Span,
    pub dead: Span,
    /// Where it has the thread-local variables of each file, by the file's index.
    pub variables: Vec<(usize, Span)>,
}

pub fn all(reader: &Reader) -> Vec<ThreadStack> {
    let target = reader.target;
    let mut process = Process::new(TargetFiles::default().space_of(target));
    let files =
        target.programs().filter_map(|file| Some((file.index, Variables::of(reader, file)?)));
    let files: Vec<_> = files.collect();
    let mut stack = |tid, registers: &Registers| {
        let walk = process.walk_native(registers, reader.memory());
        let root = walk.frames.last().filter(|_| walk.end == End::Complete);
        let mapping = root.and_then(|root| own_stack(reader, registers, *root)).unwrap_or_default();
        let pointers = walk.frames.iter().filter_map(|frame| Some(frame.sp()?.0));
        let lowest = pointers.filter(|sp| mapping.contains(sp)).min().unwrap_or(0);
        let kept = if target.arch == Arch::X86_64 { RED_ZONE } else { 0 };
        let (dead, pointer) =
            (mapping.start..lowest.saturating_sub(kept), registers.thread_pointer.0);
        let known = files.iter().filter(|_| (1..=ADDRESS_BITS).contains(&pointer));
        let variables =
            known.filter_map(|(file, own)| Some((*file, own.of_thread(reader, pointer)?)));
        ThreadStack { tid, frames: walk.frames, mapping, dead, variables: variables.collect() }
    };
    let threads = target.threads().iter();
    threads.filter_map(|thread| Some(stack(thread.tid, thread.registers.as_ref()?))).collect()
}

/// The mapping in which a walk has reached `root`, if it is nothing but the thread's stack.
fn own_stack(reader: &Reader, registers: &Registers, root: Frame) -> Option<Span> {
    let target = reader.target;
    let (pc, top) = (root.address().raw().0, root.sp()?.0);
    let stack = span(reader.mapping(top)?);
    let is_main = target.auxiliary_value(libc::AT_RANDOM).is_some_and(|at| stack.contains(&at))
        && target
            .auxiliary_value(libc::AT_ENTRY)
            .is_some_and(|at| pc.wrapping_sub(at) < ENTRY_SIZE);
    // A stack that the program supplied can share its mapping with other data.
    let below = reader.mapping(stack.start.wrapping_sub(1));
    let is_thread = (top..stack.end).contains(&registers.thread_pointer.0)
        && below.is_some_and(|guard| !guard.writable && guard.backing == Backing::Anonymous)
        && is_in_clone(reader, pc);
    (is_main || is_thread).then_some(stack)
}

/// `clone` calls a thread's function through a register. The C library's other root, that of
/// `makecontext`, is a return address that no call precedes.
fn is_in_clone(reader: &Reader, pc: u64) -> bool {
    let follows_call = match (reader.target.arch, reader.bytes(pc.wrapping_sub(4))) {
        (Arch::X86_64, Some([_, _, 0xff, 0xd0..=0xd7])) => true,
        (Arch::Arm64, Some(code)) => u32::from_le_bytes(code) & 0xffff_fc1f == 0xd63f_0000,
        _ => false,
    };
    let is_static = reader.target.auxiliary_value(libc::AT_BASE) == Some(0);
    follows_call && (is_static || reader.file(pc).is_some_and(|file| is_c_library(file_name(file))))
}

/// Whether a file of this name is glibc or musl, or a part of one.
pub fn is_c_library(name: &str) -> bool {
    ["libc.", "libc-2.", "libpthread", "ld-"].iter().any(|start| name.starts_with(start))
}
