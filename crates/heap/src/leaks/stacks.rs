//! The parts of stacks that no call uses any more.
//!
//! Not all that lies below a stack pointer is dead. A fiber or a signal handler can run on a local
//! array, above calls that wait for it. Only a walk to the thread's own root rules that out.

use unspool_binary::{Arch, ProcessAddress};
use unspool_runtimes::{Process, TargetFiles};
use unspool_target::{Backing, Registers, Target};
use unspool_unwind::End;

use crate::ranges::{Span, span};
use crate::reader::Reader;

/// A leaf function on x86-64 may keep this much below the stack pointer.
const RED_ZONE: u64 = 128;
/// `_start` makes its call within this many bytes.
const ENTRY_SIZE: u64 = 128;

/// `in_libc` is any address in the file that holds the C library.
pub fn dead(target: &Target, in_libc: u64) -> Vec<Span> {
    let reader = Reader::new(target);
    let mut process = Process::new(TargetFiles::default().space_of(target));
    let threads = target.threads().iter().filter_map(|thread| thread.registers.as_ref());
    threads.filter_map(|registers| below_calls(&reader, &mut process, registers, in_libc)).collect()
}

fn below_calls(
    reader: &Reader,
    process: &mut Process,
    registers: &Registers,
    in_libc: u64,
) -> Option<Span> {
    let target = reader.target;
    let walk = process.walk_native(registers, reader.memory());
    let root = walk.frames.last().filter(|_| walk.end == End::Complete)?;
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
        && is_in_clone(reader, pc, in_libc);
    let pointers = walk.frames.iter().filter_map(|frame| frame.sp()).map(|ProcessAddress(sp)| sp);
    let lowest = pointers.filter(|sp| stack.contains(sp)).min()?;
    let kept = if target.arch == Arch::X86_64 { RED_ZONE } else { 0 };
    (is_main || is_thread).then(|| stack.start..lowest.saturating_sub(kept))
}

/// `clone` calls a thread's function through a register. The C library's other root, that of
/// `makecontext`, is a return address that no call precedes.
fn is_in_clone(reader: &Reader, pc: u64, in_libc: u64) -> bool {
    let follows_call = match (reader.target.arch, reader.bytes(pc.wrapping_sub(4))) {
        (Arch::X86_64, Some([_, _, 0xff, 0xd0..=0xd7])) => true,
        (Arch::Arm64, Some(code)) => u32::from_le_bytes(code) & 0xffff_fc1f == 0xd63f_0000,
        _ => false,
    };
    let file = |at| reader.file(at).map(|file| file.index);
    follows_call && file(pc) == file(in_libc)
}
