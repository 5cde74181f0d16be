//! Where a program keeps pointers, other than in its heap.

use unspool_binary::{Arch, ProcessAddress};
use unspool_target::{Backing, Mapping, Registers, Target};

use crate::glibc::Heap;
use crate::ranges::{Ranges, Span, span, touched};

/// A leaf function on x86-64 may keep this much below the stack pointer.
const RED_ZONE: u64 = 128;

pub fn registers(target: &Target) -> impl Iterator<Item = u64> {
    let all = target.threads().iter().filter_map(|thread| thread.registers.as_ref());
    all.flat_map(|own| (0..32).filter_map(|number| own.get(number)).chain([own.thread_pointer.0]))
}

/// All data but malloc's own, and the dead parts of stacks. Thread-local storage is among it.
pub fn memory(target: &Target, heap: &Heap) -> Vec<Span> {
    let threads = target.threads().iter().filter_map(|thread| thread.registers.as_ref());
    let own = heap.arena_spans.iter().chain(&heap.mmapped_spans).chain([&heap.main_arena]);
    let excluded: Ranges =
        own.cloned().chain(threads.filter_map(|r| dead_stack(target, r))).collect();
    let data = target.mappings().iter().filter(|mapping| holds_data(target, mapping));
    let parts = data.flat_map(|mapping| excluded.outside(&span(mapping)));
    parts.flat_map(|part| touched(target, &part)).collect()
}

fn holds_data(target: &Target, mapping: &Mapping) -> bool {
    match &mapping.backing {
        Backing::Vdso => false,
        Backing::Anonymous => mapping.readable,
        // Reading a device's memory can disturb it.
        Backing::File { path, .. } if path.starts_with("/dev") && !path.starts_with("/dev/shm") => {
            false
        }
        // What the loader writes and then protects comes just before a file's writable data.
        Backing::File { .. } => {
            let precedes_data = target.mapping_at(mapping.range.end).is_some_and(|m| m.writable);
            mapping.readable && (mapping.writable || (precedes_data && !mapping.executable))
        }
    }
}

/// What lies below a thread's stack pointer, if its mapping is surely that stack's alone. A fiber's
/// stack can share one with other fibers'.
fn dead_stack(target: &Target, registers: &Registers) -> Option<Span> {
    let pointer = registers.get(target.arch.stack_pointer())?;
    let mapping = target.mapping_at(ProcessAddress(pointer))?;
    let stack = span(mapping);
    let is_main = target.auxiliary_value(libc::AT_RANDOM).is_some_and(|at| stack.contains(&at));
    let below = target.mapping_at(ProcessAddress(stack.start.wrapping_sub(1)));
    let is_own = (pointer..stack.end).contains(&registers.thread_pointer.0)
        && below.is_some_and(|guard| !guard.writable && guard.backing == Backing::Anonymous);
    let kept = if target.arch == Arch::X86_64 { RED_ZONE } else { 0 };
    (is_main || is_own).then(|| stack.start..pointer.saturating_sub(kept))
}
