//! Telling which other allocator a process has.

use memchr::memmem;
use unspool_target::Target;

use crate::reader::file_name;

struct Allocator {
    name: &'static str,
    /// How the names of its libraries start.
    libraries: &'static [&'static str],
    /// Text that it leaves in a stripped program that links it statically.
    marks: &'static [&'static str],
}

/// musl comes last.
const ALLOCATORS: [Allocator; 4] = [
    Allocator { name: "jemalloc", libraries: &["libjemalloc"], marks: &["<jemalloc>: "] },
    Allocator {
        name: "tcmalloc",
        libraries: &["libtcmalloc"],
        marks: &["TCMALLOC_", "tcmalloc: "],
    },
    Allocator { name: "mimalloc", libraries: &["libmimalloc"], marks: &["mimalloc: "] },
    Allocator {
        name: "musl's malloc",
        libraries: &["ld-musl-", "libc.musl-"],
        marks: &["No error information", "MUSL_LOCPATH", "/lib/ld-musl-"],
    },
];

/// The allocator of a process that does not use glibc's.
pub fn instead(target: &Target) -> Option<&'static str> {
    find(target, &ALLOCATORS)
}

/// An allocator that a process has as well as glibc's, which cannot be another C library's.
pub fn beside(target: &Target) -> Option<&'static str> {
    find(target, &ALLOCATORS[..ALLOCATORS.len() - 1])
}

fn find(target: &Target, among: &[Allocator]) -> Option<&'static str> {
    let is_loaded = |start: &&str| target.programs().any(|file| file_name(file).starts_with(start));
    let loaded = among.iter().find(|allocator| allocator.libraries.iter().any(is_loaded));
    let linked = || {
        let bytes = target.binary(target.executable()?).ok()?.elf.bytes();
        let is_there = |mark: &&str| memmem::find(bytes, mark.as_bytes()).is_some();
        among.iter().find(|allocator| allocator.marks.iter().any(is_there))
    };
    loaded.or_else(linked).map(|allocator| allocator.name)
}
