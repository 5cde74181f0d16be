//! Where a program keeps pointers, other than in its heap.

use std::fs;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;
use unspool_runtimes::{Inspection, Process, TargetFiles};
use unspool_target::{Backing, Mapping, Target};

use super::stacks::ThreadStack;
use crate::allocators::Heap;
use crate::python::Runtime;
use crate::ranges::{Ranges, Span, span, touched};
use crate::reader::Reader;

/// What has a pointer that is not just a word in the program's data.
#[derive(Debug)]
pub enum Holder {
    /// The variable of a script that has this name.
    Script(String),
    /// The variable of a script's function that has this name, in the thread that has this ID.
    Local(u32, String),
    /// A register of the thread that has this ID.
    Register(u32),
    /// That thread's pointer to its own variables.
    ThreadPointer(u32),
    Kernel,
    Allocator,
}

/// The words in Python's frames, in registers, in the kernel, and those that stand for an allocator's own blocks.
pub fn outside_memory(target: &Target, heap: &Heap) -> Vec<(Holder, u64)> {
    let mut words = in_python_frames(target);
    for thread in target.threads() {
        let Some(registers) = &thread.registers else { continue };
        let general = (0..32).filter_map(|number| registers.get(number));
        words.extend(general.map(|word| (Holder::Register(thread.tid), word)));
        words.push((Holder::ThreadPointer(thread.tid), registers.thread_pointer.0));
    }
    words.extend(in_kernel(target).into_iter().map(|word| (Holder::Kernel, word)));
    let own = heap.usages.iter().flat_map(|usage| &usage.own_blocks);
    words.extend(own.map(|&block| (Holder::Allocator, block)));
    words
}

/// The variables of the Python functions that each thread is in.
fn in_python_frames(target: &Target) -> Vec<(Holder, u64)> {
    let mut words = Vec::new();
    if Runtime::find(target).is_none() {
        return words;
    }
    let reader = Reader::new(target);
    let mut process = Process::new(TargetFiles::default().space_of(target));
    for thread in target.threads() {
        let Some(registers) = &thread.registers else { continue };
        let stack = process.walk(registers, reader.memory());
        let mut found = Inspection { references: Some(Vec::new()), ..Inspection::default() };
        process.inspect(&stack, reader.memory(), &mut found);
        // What a function has passed down stays its own.
        let mut seen = FxHashSet::default();
        for (frame, name, object) in found.references.into_iter().flatten().rev() {
            if seen.insert(object) {
                let name = format!("{name} in {}", frame.function);
                words.push((Holder::Local(thread.tid, name), object));
            }
        }
    }
    words
}

/// The words that a live process has given to `epoll`, which hands them back with each event.
fn in_kernel(target: &Target) -> Vec<u64> {
    let Some(tid) = target.process().and_then(|process| process.live_thread().ok()) else {
        return Vec::new();
    };
    let is_epoll = |file: &fs::DirEntry| {
        fs::read_link(file.path()).is_ok_and(|link| link == Path::new("anon_inode:[eventpoll]"))
    };
    let files = fs::read_dir(format!("/proc/{tid}/fd")).into_iter().flatten().flatten();
    let folder = PathBuf::from(format!("/proc/{tid}/fdinfo"));
    let about = |file: fs::DirEntry| fs::read_to_string(folder.join(file.file_name())).ok();
    let text: String = files.filter(is_epoll).filter_map(about).collect();
    let words = text.split(" data:").skip(1).filter_map(|rest| rest.split_whitespace().next());
    words.filter_map(|word| u64::from_str_radix(word, 16).ok()).collect()
}

/// All data but the allocators' own, and the dead parts of stacks. Thread-local storage is among it.
pub fn memory(target: &Target, heap: &Heap, stacks: &[ThreadStack]) -> Vec<Span> {
    let own = heap.usages.iter().flat_map(|it| it.spans().chain(it.variables.iter().cloned()));
    let excluded: Ranges = own.chain(stacks.iter().map(|stack| stack.dead.clone())).collect();
    let parts = data(target).flat_map(|whole| excluded.outside(&whole));
    parts.flat_map(|part| touched(target, &part)).collect()
}

/// The mappings in which a program can have pointers.
pub fn data(target: &Target) -> impl Iterator<Item = Span> {
    target.mappings().iter().filter(|mapping| holds_data(target, mapping)).map(span)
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
