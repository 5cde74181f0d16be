//! Where a program keeps pointers, other than in its heap.

use std::fs;
use std::path::{Path, PathBuf};

use unspool_target::{Backing, Mapping, Target};

use super::stacks;
use crate::glibc::Heap;
use crate::ranges::{Ranges, Span, span, touched};

pub fn registers(target: &Target) -> impl Iterator<Item = u64> {
    let all = target.threads().iter().filter_map(|thread| thread.registers.as_ref());
    all.flat_map(|own| (0..32).filter_map(|number| own.get(number)).chain([own.thread_pointer.0]))
}

/// The words that a live process has given to `epoll`, which hands them back with each event.
pub fn in_kernel(target: &Target) -> Vec<u64> {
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

/// All data but malloc's own, and the dead parts of stacks. Thread-local storage is among it.
pub fn memory(target: &Target, heap: &Heap) -> Vec<Span> {
    let own = heap.arena_spans.iter().chain(&heap.mmapped_spans).chain([&heap.main_arena]);
    let excluded: Ranges =
        own.cloned().chain(stacks::dead(target, heap.main_arena.start)).collect();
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
